import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from monaict.evaluation.image_metrics import WINDOWS, Window, compute_mean_and_sd, parse_window, slice_metrics
from monaict.utils.errors import MonaictError


@given(seed=st.integers(0, 2**32 - 1), name=st.sampled_from(list(WINDOWS)), rows=st.integers(11, 40))
def test_scores_equal_scikit_image_on_the_normalised_window(seed, name, rows):
    rng, window = np.random.default_rng(seed), WINDOWS[name]
    reference = rng.normal(0, 300, (2, rows, 24))
    image = reference + rng.normal(0, 40, reference.shape)
    scores = slice_metrics(image, reference, name)
    a, b = (np.clip((x - window.low_hu) / window.width_hu, 0, 1) for x in (image, reference))
    for i in range(2):
        assert scores["psnr_db"][i] == pytest.approx(peak_signal_noise_ratio(b[i], a[i], data_range=1))
        expected = structural_similarity(a[i], b[i], data_range=1, gaussian_weights=True, use_sample_covariance=False)
        assert scores["ssim"][i] == pytest.approx(expected)


def test_an_error_of_20_hu_is_40_db_in_the_default_window():
    scores = slice_metrics(np.full((16, 16), 20, np.int16), np.zeros((16, 16), np.int16))
    assert (scores["rmse_hu"], scores["psnr_db"]) == ([20], [40])


def test_padding_does_not_dilute_the_error():
    reference, image = np.zeros((2, 16, 16)), np.full((2, 16, 16), 20.0)
    padding = np.ones(reference.shape, bool)
    padding[0, :8] = False
    image[padding] = reference[padding] = -3024
    scores = slice_metrics(image, reference, where=~padding)
    assert scores["rmse_hu"][0] == 20
    assert np.isnan(scores["rmse_hu"][1])


def test_empty_and_perfect_slices_are_excluded_from_the_mean():
    assert compute_mean_and_sd([1, 3, np.inf, np.nan]) == pytest.approx((2, 2**0.5))
    assert compute_mean_and_sd([np.inf, np.nan])[0] == np.inf


def test_windows_are_parsed_from_names_and_numbers():
    assert parse_window("soft-tissue") == parse_window("-160, 240") == parse_window([-160, 240]) == Window(-160, 240)


@pytest.mark.parametrize("text", ["liver", "240,-160", "1,2,3", "0,inf", ""])
def test_an_invalid_window_is_rejected_with_the_choices(text):
    with pytest.raises(MonaictError, match="soft-tissue"):
        parse_window(text)
