import numpy as np
import pytest

from monaict.evaluation.comparison.pairing import pair_series
from monaict.io import find_series
from monaict.io.matching import PairingError
from tests.io.builders import create_scan, find_only_series, rewrite_series, write_dicom, write_volume

TRUTH, LOW = create_scan(3, 64, 64, noise_sd_hu=0), create_scan(3, 64, 64, seed=1, noise_sd_hu=24)
DENOISED, FULL = np.rint(TRUTH + (LOW - TRUTH) / 3), create_scan(3, 64, 64, seed=2)
ENHANCEMENT = (np.hypot(*(np.indices((64, 64)) - np.reshape([40, 26], (2, 1, 1)))) < 9).astype(np.float32)


def pair_directories(root, *names):
    return pair_series(*(find_series(root / name).series for name in names))


def write_volumes(root, volumes):
    for name, hu in volumes.items():
        write_volume(root / f"{name}.nii", hu.T)


def test_swapped_arguments_are_refused_by_the_derivation_tag(tmp_path):
    rewrite_series(find_only_series(write_dicom(tmp_path / "low", LOW)), tmp_path / "out")
    assert len(pair_directories(tmp_path, "low", "out")) == 1
    with pytest.raises(PairingError, match=r"denoised by monaict.*swapped"):
        pair_directories(tmp_path, "out", "low")


def test_swapped_arguments_without_a_tag_are_refused_by_their_noise(tmp_path):
    write_volumes(tmp_path, {"low/a": LOW, "out/a": DENOISED})
    with pytest.raises(PairingError, match="swapped"):
        pair_directories(tmp_path, "out", "low")


def test_a_denoiser_that_changes_ct_numbers_is_paired_so_that_the_report_can_judge_it(tmp_path):
    write_volumes(tmp_path, {"low/a": LOW, "out/a": DENOISED + 50 + 100 * ENHANCEMENT})
    assert len(pair_directories(tmp_path, "low", "out")) == 1


@pytest.mark.parametrize("name", ["out/a", "full/a"])
def test_a_shifted_denoised_series_or_reference_is_refused(name, tmp_path):
    volumes = {"low/a": LOW, "out/a": DENOISED, "full/a": FULL}
    write_volumes(tmp_path, volumes | {name: np.roll(volumes[name], 2, 2)})
    with pytest.raises(PairingError, match=rf"{name}\.nii do not match.*shifted by 0 rows and 2 columns"):
        pair_directories(tmp_path, "low", "out", "full")


@pytest.mark.parametrize(
    ("reference_name", "enhancement_hu", "reason"),
    [("portal", 5, r"arterial\.nii has no reference.*belongs to.*portal"), ("scan", 100, "other CT numbers")],
)
def test_a_missing_reference_is_not_replaced_by_another_phase(reference_name, enhancement_hu, reason, tmp_path):
    enhancement = enhancement_hu * ENHANCEMENT
    write_volumes(tmp_path, {"low/portal": LOW, "out/portal": DENOISED, f"full/{reference_name}": FULL})
    write_volumes(tmp_path, {"low/arterial": LOW + enhancement, "out/arterial": DENOISED + enhancement})
    with pytest.raises(PairingError, match=reason):
        pair_directories(tmp_path, "low", "out", "full")
    write_volumes(tmp_path, {"full/arterial": FULL + enhancement})
    pairs = pair_directories(tmp_path, "low", "out", "full")
    assert [pair.reference.series.name for pair in pairs] == ["arterial.nii", f"{reference_name}.nii"]


def test_several_doses_can_have_one_reference(tmp_path):
    write_volumes(tmp_path, {"low/25": LOW, "low/50": DENOISED, "out/25": DENOISED, "out/50": TRUTH, "full/100": TRUTH})
    pairs = pair_directories(tmp_path, "low", "out", "full")
    assert [pair.reference.series.name for pair in pairs] == ["100.nii"] * 2
