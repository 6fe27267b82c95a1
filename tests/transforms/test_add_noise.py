import numpy as np
import pytest

from monaict.transforms import RandAddNoised


def create_sample(signal_hu=40.0, **metadata):
    return {"signal": np.full((1, 2, 2), signal_hu), "noise": np.array([[[50.0, -50.0], [50.0, -50.0]]]), **metadata}


def test_the_label_keeps_its_fraction_of_the_noise():
    pair = RandAddNoised(keep=0.25)(create_sample())
    assert pair["image"][0, 0].tolist() == [90, -10]
    assert pair["label"][0, 0].tolist() == [52.5, 27.5]


def test_a_real_pair_is_neither_clipped_nor_given_more_noise():
    pair = RandAddNoised(keep=0.25, clip_probability=1)(create_sample(-1024.0, paired=True, clean=False))
    assert pair["image"][0, 0].tolist() == [-974, -1074]
    assert (pair["label"] == -1024).all()


def test_air_is_clipped_as_scanners_store_it():
    assert RandAddNoised(clip_probability=1)(create_sample(-1000.0))["image"].min() == pytest.approx(-1024)
