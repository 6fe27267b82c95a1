import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monaict.transforms import RandInsertsd


def apply_inserts(seed, **probabilities):
    transform = RandInsertsd("signal", probability=0, **probabilities).set_random_state(seed)
    return transform({"signal": np.zeros((1, 200, 200), np.float32)})["signal"][0]


@given(st.integers(0, 1000))
def test_inserts_change_a_copy_and_never_go_below_air(seed):
    lung = np.full((1, 40, 50), -800, np.float32)
    lung.flags.writeable = False
    changed = RandInsertsd("signal", probability=1).set_random_state(seed)({"signal": lung})["signal"]
    assert (changed != lung).any()
    assert changed.min() >= -1000.001


@given(st.integers(0, 1000))
def test_a_sharp_object_is_wide_and_dense(seed):
    change = np.abs(apply_inserts(seed, edge_probability=1))
    assert (change > 190).sum() > 15
    assert np.abs(np.diff(change)).max() > 0.3 * change.max()  # the steepest step of a Gaussian edge of SD 1.2


@given(st.integers(0, 1000))
def test_a_texture_is_fine_detail(seed):
    power = np.abs(np.fft.fft2(apply_inserts(seed, texture_probability=1))) ** 2
    frequencies = np.fft.fftfreq(200)
    assert power[np.hypot(frequencies[:, None], frequencies) > 0.05].sum() > 0.25 * power.sum()
