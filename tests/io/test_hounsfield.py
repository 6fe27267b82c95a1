import numpy as np
import pytest

from monaict.io import find_series
from monaict.io.hounsfield import find_hu_violation
from monaict.utils.errors import MonaictError
from tests.io.builders import create_scan, write_volume

NOT_HU = {
    "HU - 1024": (lambda hu: hu - 1024, "negative offset"),
    "HU x 10": (lambda hu: hu * 10, "multiplied"),
    "HU x 9.7": (lambda hu: hu * 9.7, "multiplied"),
    "(HU - 80) / 60": (lambda hu: (hu - 80) / 60, "normalised"),
    "HU / 1000": (lambda hu: hu / 1000, "normalised"),
    "z-score": (lambda hu: (hu - hu.mean()) / hu.std(), "normalised"),
    "HU + 1024": (lambda hu: hu + 1024, "offset"),
    "HU + 32768": (lambda hu: (hu + 32768).astype("u2"), "offset"),
    "window": (lambda hu: np.clip(hu + 160, 0, 400) / 400 * 255, "windowed"),
}
SYNTHETIC_NOT_HU = {
    "unit range": (lambda hu: (hu + 1024) / 4096, "normalised"),
    "z-score with metal": (lambda hu: np.where(hu == hu.max(), 40, hu / 500), "normalised"),
    "HU x 2": (lambda hu: hu * 2, "multiplied"),
    "HU / 10": (lambda hu: hu / 10, "divided"),
    "HU + 1000": (lambda hu: hu + 1000, "offset"),
    "8-bit window": (lambda hu: (np.clip(hu + 160, 0, 400) / 400 * 255).astype("u1"), "8 bits"),
    "MR": (lambda hu: np.abs(hu + 1000) / 3, "MR"),
    "labels": (lambda hu: (hu > -500) * 40.0 + (hu > 400) * 50, "mask"),
    "NaN": (lambda hu: np.where(hu == hu.max(), np.nan, hu), "NaN"),
    "infinity": (lambda hu: np.where(hu == hu.max(), -np.inf, hu), "infinite"),
}
STILL_HU = {
    "unchanged": lambda hu: hu,
    "central crop": lambda hu: hu[:, 3 * hu.shape[1] // 8 : 5 * hu.shape[1] // 8, 3 * hu.shape[2] // 8 :],
    "air crop": lambda hu: hu[:, :16, hu.shape[2] // 2 :],
    "abdomen window": lambda hu: hu.clip(-160, 240),
    "lung window": lambda hu: hu.clip(-1350, 150),
    "lung on zero": lambda hu: np.where((hu > -950) & (hu < -500), hu, 0),
    "lung on padding": lambda hu: np.where((hu > -950) & (hu < -500), hu, -3024),
    "body on padding": lambda hu: np.where(hu > -500, hu, -2048),
    "1200 HU of noise": lambda hu: hu + np.random.default_rng(0).normal(0, 1200, hu.shape),
}


@pytest.mark.parametrize("case", NOT_HU | SYNTHETIC_NOT_HU)
def test_a_volume_that_is_not_in_hu_is_refused_with_the_cause(case, tmp_path):
    transform, cause = (NOT_HU | SYNTHETIC_NOT_HU)[case]
    path = write_volume(tmp_path / "ct.nii", transform(create_scan(3, 64, 64).T))
    with pytest.raises(MonaictError, match=rf"ct\.nii .*{cause}"):
        find_series(path).require_series(path)[0].read()


@pytest.mark.parametrize("case", STILL_HU)
@pytest.mark.parametrize("noise_sd_hu", [0, 10, 100])
def test_cropped_clipped_masked_and_noisy_hu_are_accepted(case, noise_sd_hu):
    assert find_hu_violation(STILL_HU[case](create_scan(3, 64, 64, noise_sd_hu=noise_sd_hu))) is None


@pytest.mark.parametrize(
    ("mean_hu", "sd_hu"), [(0, 2), (0, 5), (40, 10), (300, 20), (-800, 100), (-1000, 300), (0, 1200), (0, 0)]
)
def test_a_uniform_crop_is_accepted(mean_hu, sd_hu):
    assert find_hu_violation(np.random.default_rng(0).normal(mean_hu, sd_hu, (3, 24, 32))) is None


def test_a_noise_free_phantom_with_a_large_insert_of_1000_hu_is_accepted():
    hu = create_scan(1, 64, 64, noise_sd_hu=0)
    hu[:, 22:42, 22:42] = 1000
    assert find_hu_violation(hu) is None


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (3, 3), (2, 1, 5, 7)])
def test_tiny_arrays_are_accepted(shape):
    assert find_hu_violation(np.resize([-1000, 40], shape)) is None


@pytest.mark.parametrize(
    "relative_path",
    ["routine/train/ge-head", "routine/validation/cptac-pda-c3l-00189", "mayo/pairs/L143-3mm-D45/quarter"],
)
def test_real_scans_are_accepted_in_hu_and_refused_in_other_units(relative_path, real_data):
    hu = find_series(real_data / relative_path).series[0].read(2, 3).hu
    assert [case for case, transform in STILL_HU.items() if find_hu_violation(transform(hu))] == []
    assert [case for case, (transform, _) in NOT_HU.items() if not find_hu_violation(transform(hu))] == []


@pytest.mark.parametrize("relative_path", ["routine/test/hcc-015", "mayo/pairs/L192-3mm-D45/quarter"])
def test_enhanced_scans_clipped_at_zero_are_accepted_unless_they_have_an_offset(relative_path, real_data):
    hu = find_series(real_data / relative_path).series[0].read(2, 3).hu
    assert find_hu_violation(hu.clip(0)) is None
    assert find_hu_violation(hu.clip(0, 80)) is None
    assert find_hu_violation((hu + 1000).clip(0))
    assert find_hu_violation(np.where(hu > -200, hu + 200, 0))  # like MR with a masked background
