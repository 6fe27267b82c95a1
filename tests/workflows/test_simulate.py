import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

from monaict.cli import app
from monaict.io import find_series
from monaict.simulation import FanBeam, Protocol, simulate_noise
from monaict.utils.errors import MonaictError
from monaict.workflows import simulation_inputs
from monaict.workflows.simulate import LowDose, simulate_low_dose
from tests.io.builders import find_only_series, write_dicom, write_volume
from tests.simulation.mayo_agreement import compare_pair
from tests.simulation.objects import create_water_ellipse

GEOMETRY = FanBeam.clinical((128, 128), 0.7)
WATER = create_water_ellipse(GEOMETRY, (40, 34), 6)
SCAN = np.rint(WATER + simulate_noise(WATER, Protocol.clinical(GEOMETRY, 5e4), 0))
WATER_MASK = WATER == 0


def run_simulate(*arguments):
    CliRunner().invoke(app, ["simulate", *map(str, arguments)], catch_exceptions=False)


def read_hu(path):
    return find_only_series(path).read().hu


@pytest.fixture
def scan(tmp_path):
    write_dicom(tmp_path / "in", SCAN)
    return tmp_path / "in"


def test_a_quarter_dose_doubles_the_noise_and_keeps_the_ct_number(scan, tmp_path):
    run_simulate(scan, tmp_path / "out", "--dose", 0.25)
    low_dose = read_hu(tmp_path / "out")
    assert low_dose[WATER_MASK].std() / SCAN[WATER_MASK].std() == pytest.approx(2, rel=0.06)
    assert abs((low_dose - SCAN)[WATER_MASK].mean()) < 0.5
    assert find_only_series(tmp_path / "out").derivation_type == "simulated"


def test_the_dose_attributes_are_scaled_by_the_dose_fraction(tmp_path):
    write_dicom(tmp_path / "in", SCAN, CTDIvol=12.0, Exposure=200, XRayTubeCurrent=400, KVP=120)
    (directory,) = simulate_low_dose(tmp_path / "in", tmp_path / "out", LowDose(dose=0.25))
    header = pydicom.dcmread(next(directory.glob("*.dcm")))
    assert (header.CTDIvol, header.Exposure, header.XRayTubeCurrent, header.KVP) == (3, 50, 100, 120)


def test_the_full_dose_is_the_scan_itself(scan, tmp_path):
    run_simulate(scan, tmp_path / "out", "--dose", 1)
    np.testing.assert_array_equal(read_hu(tmp_path / "out"), SCAN)


@pytest.mark.parametrize("low_dose", [LowDose(dose=0.3), LowDose(photons=1e4), LowDose(photons=1e5, preset="paper")])
def test_the_result_is_equal_for_any_slab_size_and_format(scan, tmp_path, monkeypatch, low_dose):
    monkeypatch.setattr(simulation_inputs, "get_thread_count", lambda: 2)
    (whole,) = simulate_low_dose(scan, tmp_path / "whole", low_dose)
    monkeypatch.setattr(simulation_inputs, "get_thread_count", lambda: 1)
    (slabs,) = simulate_low_dose(scan, tmp_path / "slabs", low_dose)
    np.testing.assert_array_equal(read_hu(whole), read_hu(slabs))
    write_volume(tmp_path / "scan.nii.gz", SCAN.T.astype(np.int16))
    (volume,) = simulate_low_dose(tmp_path / "scan.nii.gz", tmp_path / "volume", low_dose)
    np.testing.assert_allclose(read_hu(volume), read_hu(whole), atol=1)


def test_two_series_get_independent_noise_from_one_seed(scan, tmp_path):
    write_dicom(scan / "other", SCAN + 1, series="b")
    first, second = (read_hu(path) - SCAN for path in simulate_low_dose(scan, tmp_path / "out", LowDose(photons=1e4)))
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.05


def test_a_rerun_changes_nothing_and_other_settings_need_overwrite(scan, tmp_path):
    arguments = (scan, tmp_path / "out", "--photons", "1e4")
    run_simulate(*arguments)
    before, modification_times = (
        read_hu(tmp_path / "out"),
        [path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*.dcm")],
    )
    run_simulate(*arguments)
    with pytest.raises(MonaictError, match="overwrite"):
        run_simulate(*arguments, "--seed", 1)
    assert modification_times == [path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*.dcm")]
    run_simulate(*arguments, "--seed", 1, "--overwrite")
    assert (read_hu(tmp_path / "out") != before).mean() > 0.5


def test_a_series_that_cannot_be_simulated_fails_alone(scan, tmp_path):
    write_dicom(scan / "clean", np.rint(WATER), series="b", SeriesNumber=3)
    with pytest.raises(MonaictError, match=r"clean cannot be simulated.*photons"):
        run_simulate(scan, tmp_path / "out", "--dose", 0.5)
    assert find_only_series(tmp_path / "out").shape == SCAN.shape
    run_simulate(scan, tmp_path / "out", "--dose", 0.5, "--series", 2)


def test_a_reformat_is_rejected(tmp_path):
    write_dicom(tmp_path / "in", SCAN[:1], ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    with pytest.raises(MonaictError, match="not axial"):
        run_simulate(tmp_path / "in", tmp_path / "out", "--photons", 1e5)


@pytest.mark.parametrize("name", ["phantom:body", "phantom:cardiac"])
def test_a_phantom_is_written_with_its_ground_truth(tmp_path, name):
    for _ in range(2):
        run_simulate(name, tmp_path, "--dose", 0.25, "--slices", 5, "--size", 96)
    noise = read_hu(tmp_path / "low-dose") - read_hu(tmp_path / "noise-free")
    assert [series.derivation_type for series in find_series(tmp_path).series] == ["simulated", "truth"]
    assert noise.shape == (5, 96, 96)
    assert noise.std() > 1
    assert abs(noise.mean()) < 0.1 * noise.std()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("phantom:body", "exactly one"),
        ("phantom:body --dose 0.5 --photons 1e5", "exactly one"),
        ("phantom:body --dose 25", "0.25 for a quarter"),
        ("phantom:body --dose nan", "fraction"),
        ("phantom:body --photons 0", "100 to"),
        ("phantom:body --photons 1e5 --kernel B30", "soft, standard"),
        ("phantom:body --photons 1e5 --seed -1", "zero or more"),
        ("phantom:body --dose 0.5 --preset paper", "only with --photons"),
        ("phantom:body --dose 0.5 --slices 100000", "at most 512"),
        ("phantom:head --dose 0.5", "phantom:body or"),
        ("missing --dose 0.5", "does not exist"),
        ("missing --dose 0.5 --size 64", "only with a phantom"),
    ],
)
def test_an_invalid_request_is_named_and_writes_nothing(tmp_path, arguments, cause):
    source, *options = arguments.split()
    with pytest.raises(MonaictError, match=cause):
        run_simulate(source, tmp_path / "out", *options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("pair", ["L143-3mm-B30", "L143-3mm-D45", "L192-3mm-B30", "L192-3mm-D45", "L286-3mm-D45"])
def test_a_quarter_dose_matches_mayos_quarter_dose(real_data, pair):
    agreement = compare_pair(real_data / "mayo/pairs" / pair)
    assert agreement.sd_ratio == pytest.approx(1, abs=0.15)
    assert agreement.frequency_ratio == pytest.approx(1, abs=0.10)
    assert agreement.streak_error_degrees < 22.5  # half the error of a random direction
