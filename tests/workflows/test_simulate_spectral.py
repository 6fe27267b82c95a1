import shutil
import tracemalloc

import numpy as np
import pydicom
import pytest

from monaict.data.datalist import find_inputs, read_splits
from monaict.data.prior import PriorSelector
from monaict.simulation.phantoms import cardiac_phantom
from monaict.simulation.spectral import simulate_vmi
from monaict.utils.errors import MonaictError
from monaict.workflows.simulate_spectral import simulate_spectral
from tests.io.builders import create_scan, find_only_series, get_dciodvfy_errors, write_dicom, write_volume

NAMES = ["50keV", "50keV-ir", "70keV", "70keV-ir"]


def read_hu(path):
    return find_only_series(path).read().hu


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*.dcm")}


@pytest.fixture(scope="module")
def exam(tmp_path_factory):
    output = tmp_path_factory.mktemp("spectral")
    (directory,) = simulate_spectral("phantom:cardiac", output, energies_kev=[50, 70], seed=3, slices=6, size=128)
    assert directory == output / "cardiac-3"
    return directory


def test_the_files_hold_the_simulated_images_unclipped(exam):
    expected = simulate_vmi(cardiac_phantom(3, slices=6, size=128, pixel_spacing_mm=0.8).materials, 0.8, seed=3)[50]
    assert expected.fbp.min() < -3000
    for name, hu in zip(["50keV", "50keV-ir", "truth/50keV"], expected, strict=True):
        np.testing.assert_allclose(read_hu(exam / name), hu, atol=0.7)
    series = find_only_series(exam / "50keV")
    assert series.slice_thickness_mm == 0.6 and np.diff(series.positions_mm) == pytest.approx(0.3)


def test_the_energy_is_in_the_standard_tags(exam):
    header = pydicom.dcmread(exam / "50keV" / "00001.dcm")
    assert header.ImageType[3] == "VMI" and header.MultienergyCTAcquisition == "YES"
    assert header.MultienergyCTCharacteristicsSequence[0].MonoenergeticEnergyEquivalent == 50


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
@pytest.mark.parametrize("name", ["50keV", "70keV-ir", "truth/50keV"])
def test_dciodvfy_finds_no_error(exam, name):
    assert get_dciodvfy_errors(exam / name / "00001.dcm") == set()


def test_the_truth_is_no_input_even_under_another_name(exam, tmp_path):
    moved = shutil.copytree(exam, tmp_path / "exam")
    (moved / "truth").rename(moved / "other")
    inputs = find_inputs(moved)
    assert [series.path.name for series in inputs.series] == NAMES and not inputs.skipped
    assert PriorSelector(inputs).select(inputs.series[0]).series.path.name == "70keV"
    assert len(find_inputs(moved / "other").series) == 2
    assert [case.label.path for case in read_splits(moved).training] == sorted((moved / "other").iterdir())


@pytest.mark.parametrize("source", ["phantom", "dicom", "nifti"])
def test_exams_are_paired_for_training(source, tmp_path):
    for seed in (1, 2):
        hu = create_scan(3, 48, 48, seed)
        if source == "dicom":
            write_dicom(tmp_path / "in" / f"p{seed}", hu, study=f"s{seed}", PatientID=f"{seed}234")
        elif source == "nifti":
            write_volume(tmp_path / "in" / f"p{seed}.nii.gz", hu.T)
        else:
            simulate_spectral("phantom:body", tmp_path / "out", energies_kev=[50, 70], seed=seed, slices=2, size=64)
    if source != "phantom":
        simulate_spectral(tmp_path / "in", tmp_path / "out", energies_kev=[50, 70])
    cases = read_splits(tmp_path / "out").training
    assert len(cases) == 4 and len({case.patient for case in cases}) == 2
    for case in cases:
        exam, name = case.image.path.parent, case.image.path.name
        assert case.signal.path == exam / name.replace("keV", "keV-ir")
        assert case.label.path == exam / "truth" / name
        assert (case.prior and case.prior.path) == (exam / name.replace("50", "70") if "50" in name else None)


def test_a_scan_keeps_its_grid_and_padding_and_shares_noise_only_where_slices_overlap(tmp_path):
    hu = create_scan(6, 64, 64, noise_sd_hu=0)
    hu[:, :6, :6] = -3024
    z = [0, 1, 2, 40, 41, 42]
    write_dicom(tmp_path / "in" / "a", hu, z=z, SliceThickness=2)
    (directory,) = simulate_spectral(
        tmp_path / "in", tmp_path / "out", energies_kev=[50], noise_sd_hu=80, iterative=False
    )
    assert sorted(path.name for path in directory.iterdir()) == ["50keV", "truth"]
    noisy, truth = read_hu(directory / "50keV"), read_hu(directory / "truth" / "50keV")
    assert find_only_series(directory / "50keV").positions_mm == pytest.approx(z)
    assert (noisy[:, :6, :6] == -3024).all()
    noise = (noisy - truth)[:, 16:48, 16:48].reshape(6, -1)
    assert noise.std() == pytest.approx(80, rel=0.1)
    assert np.diag(np.corrcoef(noise), 1) == pytest.approx([0.5, 0.5, 0, 0.5, 0.5], abs=0.13)


@pytest.mark.parametrize("phantom", [True, False])
def test_a_second_run_adds_an_energy_to_the_same_scan_and_replaces_only_with_overwrite(phantom, tmp_path):
    write_dicom(tmp_path / "in" / "a")
    source, options = ("phantom:body", {"slices": 2, "size": 32}) if phantom else (tmp_path / "in", {})
    (directory,) = simulate_spectral(source, tmp_path / "out", energies_kev=[50], **options)
    before = get_modification_times(directory)
    simulate_spectral(source, tmp_path / "out", energies_kev=[70, 50, 50], **options)
    (combined_directory,) = simulate_spectral(source, tmp_path / "both", energies_kev=[50, 70], **options)
    np.testing.assert_array_equal(read_hu(directory / "70keV"), read_hu(combined_directory / "70keV"))
    with pytest.raises(MonaictError, match="overwrite"):
        simulate_spectral(source, tmp_path / "out", energies_kev=[40, 50], noise_sd_hu=20, **options)
    assert before.items() <= get_modification_times(directory).items()
    assert sorted(path.name for path in directory.iterdir()) == [*NAMES, "truth"]
    simulate_spectral(source, tmp_path / "out", energies_kev=[50], noise_sd_hu=0, overwrite=True, **options)
    np.testing.assert_array_equal(read_hu(directory / "50keV"), read_hu(directory / "truth" / "50keV"))


def test_a_series_that_cannot_be_scanned_fails_alone(tmp_path):
    write_dicom(tmp_path / "in" / "oblong", PixelSpacing=[0.5, 1.0])
    write_dicom(tmp_path / "in" / "square", series="b")
    with pytest.raises(MonaictError, match=r"oblong cannot be simulated.*square pixels"):
        simulate_spectral(tmp_path / "in", tmp_path / "out", energies_kev=[70])
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["square"]


def test_memory_does_not_grow_with_the_number_of_slices(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 1)
    peaks = []
    for slices in (1, 8, 24):
        write_dicom(tmp_path / f"in{slices}", create_scan(slices, 128, 128))
        tracemalloc.start()
        simulate_spectral(tmp_path / f"in{slices}", tmp_path / f"out{slices}", energies_kev=[70], iterative=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"energies_kev": [20]}, "40 to 150 keV"),
        ({"energies_kev": []}, "energies_kev is empty"),
        ({"noise_sd_hu": float("nan")}, "`noise_sd_hu` must be"),
        ({"seed": -1}, "`seed` must be"),
        ({"slices": 0}, "`slices` must be"),
    ],
)
def test_invalid_settings_are_rejected_with_nothing_written(options, message, tmp_path):
    with pytest.raises(MonaictError, match=message):
        simulate_spectral("phantom:cardiac", tmp_path / "out", **{"energies_kev": [50]} | options)
    assert not (tmp_path / "out").exists()
