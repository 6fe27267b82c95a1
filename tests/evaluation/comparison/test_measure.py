import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monaict.evaluation.checks import Estimate
from monaict.evaluation.comparison.rois import SQUARE_PX, Roi, find_uniform_squares
from monaict.evaluation.nps import cut_squares
from monaict.io import find_series
from monaict.utils.errors import MonaictError
from tests.evaluation.scans import create_liver_scan, summarize_stacks


def test_noise_is_measured_without_the_anatomy():
    noisy, truth = create_liver_scan()
    noise = summarize_stacks(noisy, truth + 0.25 * (noisy - truth))["noise"]
    squares = [
        cut_squares(n - t, find_uniform_squares(n, n > -1e4), SQUARE_PX) for n, t in zip(noisy, truth, strict=True)
    ]
    assert noise["before"]["noise_sd_hu"] == pytest.approx(np.concatenate(squares).std(), rel=0.08)
    assert noise["after"]["noise_sd_hu"] < 0.35 * noise["before"]["noise_sd_hu"]


@pytest.mark.parametrize("name", ["ge-uniform", "ge-water"])
def test_the_nps_of_a_real_phantom_has_the_sd_of_its_center_and_the_shape_of_ct_noise(real_data, name):
    series = find_series(real_data / "phantoms" / name).series[-1]
    hu = series.read(series.shape[0] // 2, series.shape[0] // 2 + 1).hu
    noise = summarize_stacks(hu, hu, rois=[Roi("middle", 256, 256, 80)])["noise"]["before"]
    assert noise["noise_sd_hu"] == pytest.approx(hu[0, 216:296, 216:296].std(), rel=0.15)
    assert 0 < np.argmax(noise["power_hu2_mm2"]) < 10


def test_padding_is_neither_air_nor_an_edge():
    noisy, truth = create_liver_scan()
    padding = np.zeros(noisy.shape[1:], bool)
    padding[:, :64] = True
    summary = summarize_stacks(np.where(padding, -3024, noisy), np.where(padding, -1000, noisy), truth, padding=padding)
    assert [tissue["shift_hu"].value for tissue in summary["ct_numbers"].values()] == [0] * len(summary["ct_numbers"])
    assert summary["edge_detail_removed_percent"].value == 0
    assert summary["scores"][1]["region"] == "without padding"
    assert summary["scores"][1]["after"]["rmse_hu"]["mean"] == pytest.approx(20, abs=1)


def test_the_first_score_excludes_the_rim_of_the_scan_field():
    radius_mm = 0.7 * np.hypot(*np.indices((1, 720, 720))[1:] - 359.5)
    reference = np.where(radius_mm < 250, 0, -1024).astype(np.float32)
    original = np.where((radius_mm > 240) & (radius_mm < 250), 500, reference + 20 * (radius_mm < 250))
    scores = summarize_stacks(original, original, reference)["scores"]
    assert [score["region"] for score in scores] == ["without rim", "whole image"]
    assert scores[0]["after"]["rmse_hu"]["mean"] == pytest.approx(20)
    assert scores[1]["after"]["rmse_hu"]["mean"] > 100


def test_the_texture_of_a_simulated_truth_is_not_measured_as_reference_noise():
    texture, noise = np.random.default_rng(0).normal(0, 10, (2, 1, 64, 64))
    stacks = (texture + noise, texture, texture)
    assert "reference" in summarize_stacks(*stacks)["noise"]
    assert "reference" not in summarize_stacks(*stacks, reference_is_truth=True)["noise"]


def test_an_roi_gives_its_mean_sd_and_scores_on_its_own_slice():
    reference = np.zeros((2, 40, 40), np.float32)
    original = reference + np.array([10, 30], np.float32)[:, None, None]
    summary = summarize_stacks(original, original / 2, reference, rois=[Roi.parse("cyst: 20,20,5,2")])
    assert summary["rois"]["cyst"] == {"before": {"mean_hu": 30, "sd_hu": 0}, "after": {"mean_hu": 15, "sd_hu": 0}}
    assert summary["scores"][1]["after"]["rmse_hu"]["mean"] == 15


@given(
    rows=st.integers(1, 70), columns=st.integers(1, 70), level=st.sampled_from([-1000, 0]), sd=st.sampled_from([0, 9])
)
def test_any_slice_against_itself_shows_no_change(rows, columns, level, sd):
    hu = np.random.default_rng(rows).normal(level, sd, (1, rows, columns)).astype(np.float32)
    summary = summarize_stacks(hu, hu, hu)
    assert not summary["spots"]
    assert summary["edge_detail_removed_percent"] in (None, Estimate(0))
    assert all(tissue["shift_hu"].value == 0 for tissue in summary["ct_numbers"].values())


def test_an_roi_is_read_with_or_without_a_name():
    assert Roi.parse("left: lobe=10, 20.5, 4") == Roi("left: lobe", 10, 20.5, 4)
    assert Roi.parse("1,2,3,4") == Roi("1,2,3,4", 1, 2, 3, 4)


@pytest.mark.parametrize("text", ["liver", "a:1,2", "a:1,2,0", "a:-1,2,3", "a:1,2,3,4.5"])
def test_an_invalid_roi_is_rejected_with_the_syntax(text):
    with pytest.raises(MonaictError, match="NAME:X,Y,RADIUS"):
        Roi.parse(text)
