import numpy as np
import pytest

from monaict.io import match_slices
from monaict.io.matching import PairingError, verify_pair
from monaict.io.verification import LESS_NOISE
from tests.io.builders import create_scan, find_only_series, write_dicom, write_volume

LOW, FULL = create_scan(3, 48, 48, seed=1, noise_sd_hu=25), create_scan(3, 48, 48)


def write_series(directory, hu, origin_offset_mm=0, **attributes):
    def move_origin(dataset):
        dataset.ImagePositionPatient[0] += origin_offset_mm

    return find_only_series(write_dicom(directory, hu, edit=move_origin, **attributes))


@pytest.mark.parametrize(
    ("hu", "attributes", "reason"),
    [
        (FULL, {"z": [0, 2, 5]}, "no slice at 4 mm"),
        (FULL, {"PixelSpacing": [0.7, 0.8]}, "spacings differ"),
        (FULL[:, :40], {}, "sizes differ"),
        (FULL, {"ImageOrientationPatient": [1, 0, 0, 0, 0.96, 0.28]}, "orientations differ"),
        (np.roll(FULL, -4, 2), {"origin_offset_mm": 2.8}, r"2\.8 mm apart"),
    ],
)
def test_series_on_other_grids_are_refused_with_the_reason(hu, attributes, reason, tmp_path):
    with pytest.raises(PairingError, match=reason):
        match_slices(write_series(tmp_path / "a", LOW), write_series(tmp_path / "b", hu, **attributes))


def test_slices_are_matched_by_position_across_formats(tmp_path):
    subset = find_only_series(write_dicom(tmp_path / "subset", z=[6, 2]))
    volume = find_only_series(write_volume(tmp_path / "volume.nii", create_scan(5).T))
    assert match_slices(subset, volume).tolist() == [1, 3]


@pytest.mark.parametrize("offset_mm", [0.5, -28])
def test_pixels_that_prove_the_alignment_override_the_origins(offset_mm, tmp_path):
    low, full = write_series(tmp_path / "a", LOW, offset_mm), write_series(tmp_path / "b", FULL)
    assert verify_pair(low, full, LESS_NOISE).tolist() == [0, 1, 2]


def test_the_origins_decide_if_the_pixels_prove_nothing(tmp_path):
    first, second = np.rint(np.random.default_rng(0).normal(0, 20, (2, 3, 48, 48)))
    image = write_series(tmp_path / "a", first)
    assert verify_pair(image, write_series(tmp_path / "b", second), LESS_NOISE).tolist() == [0, 1, 2]
    with pytest.raises(PairingError, match="3 mm apart"):
        match_slices(image, write_series(tmp_path / "c", second, 3))


def test_another_tube_voltage_is_refused_although_the_pixels_agree(tmp_path):
    with pytest.raises(PairingError, match="80 and 120 kVp"):
        verify_pair(write_series(tmp_path / "a", LOW, KVP=80), write_series(tmp_path / "b", FULL), LESS_NOISE)


def test_a_verified_pair_is_not_read_again(tmp_path):
    low, full = write_series(tmp_path / "a", LOW), write_series(tmp_path / "b", FULL)
    verify_pair(low, full, LESS_NOISE)
    full.files[0].unlink()
    assert verify_pair(low, full, LESS_NOISE).tolist() == [0, 1, 2]
