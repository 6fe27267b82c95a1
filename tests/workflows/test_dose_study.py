import csv
import json

import numpy as np
import pytest
from scipy import ndimage

import monaict
from monaict.cli import app
from monaict.evaluation.dose_study.patches import denoise_sites
from monaict.evaluation.dose_study.scene import create_noise_source
from monaict.evaluation.dose_study.sites import find_sites
from monaict.evaluation.nps import cut_squares
from monaict.io import find_series
from monaict.models import load_network
from monaict.simulation import FanBeam, Protocol, measure_noise, simulate_noise
from monaict.utils.errors import MonaictError
from monaict.workflows.dose_study import create_denoiser, run_dose_study
from tests.builders import (
    SliceMixingNetwork,
    create_offset_network,
    create_random_network,
    write_test_bundle,
    write_test_series,
)

SMALL_STUDY = {"doses": [0.25], "sites": 6, "repeats": 8}


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    """A water cylinder whose adjacent slices share half of their noise."""
    radius_px = np.hypot(*np.ogrid[-63.5:64, -63.5:64])
    truth = np.tile(ndimage.gaussian_filter(np.where(radius_px < 56, 0.0, -1000.0), 0.7), (4, 1, 1))
    noise = simulate_noise(truth, Protocol.clinical(FanBeam.clinical((128, 128), 1.0), 2e4), 0)
    directory = tmp_path_factory.mktemp("dose") / "scan"
    write_test_series(truth[1:] + (noise[1:] + noise[:-1]) / 2**0.5, directory, pixel_spacing_mm=1.0)
    return directory


@pytest.fixture(scope="module")
def study_directory(scan):
    model, output = write_test_bundle(create_offset_network(5), scan.with_name("model")), scan.with_name("study")
    options = "--dose 0.5 --dose 0.25 --lesion 6,-25 --sites 8 --repeats 8 --slice 2".split()  # noqa: SIM905
    app(["dose-study", str(scan), str(output), "--model", str(model), *options], standalone_mode=False)
    return output


@pytest.fixture(scope="module")
def metrics(study_directory):
    return json.loads((study_directory / "metrics.json").read_text())


def test_a_constant_offset_gives_no_dose_reduction(metrics):
    assert metrics["supported_dose"] == pytest.approx(1, abs=1e-3)
    for interval in (metrics["noise_sd_matched_dose"], *(task["denoised"] for task in metrics["matched_doses"])):
        assert list(interval.values()) == pytest.approx([1, 1, 1], abs=1e-3)
    assert "supports no dose reduction" in metrics["summary"]


@pytest.mark.parametrize("observer", ["npwe", "cho"])
def test_unprocessed_d_prime_follows_the_square_root_of_dose(metrics, observer):
    rows = [row for row in metrics["results"] if (row["method"], row["observer"]) == ("unprocessed", observer)]
    assert [row["dose"] for row in rows] == [1, 0.5, 0.25]
    assert [row["d_prime"] / rows[0]["d_prime"] for row in rows] == pytest.approx([1, 0.5**0.5, 0.5], rel=0.05)


def test_the_simulated_noise_has_the_level_and_slice_correlation_of_the_scan(metrics):
    assert metrics["simulated_over_measured_noise"] == pytest.approx(1, abs=0.07)
    assert metrics["slice_correlation"] == pytest.approx([1, 0.5, 0], abs=0.06)
    assert [site["slice"] for site in metrics["sites"]] == [2] * 8


def test_the_report_names_the_model_and_the_table_has_every_condition(study_directory, metrics):
    assert metrics["weights"][:12] in (study_directory / "report.html").read_text(encoding="utf-8")
    with (study_directory / "results.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len({(row["observer"], row["method"], row["dose"]) for row in rows}) == len(rows) == 2 * 4 * 3
    assert {(row["diameter_mm"], row["contrast_hu"], row["ctdi_vol_mgy"]) for row in rows} == {("6.0", "-25.0", "")}


def test_a_report_on_other_settings_is_not_replaced(scan, study_directory):
    with pytest.raises(MonaictError, match="already holds a report"):
        run_dose_study(scan, study_directory, model=create_offset_network(5), **SMALL_STUDY)


def test_a_model_that_reads_adjacent_slices_receives_them(scan, tmp_path):
    metrics = run_dose_study(scan, tmp_path, model=SliceMixingNetwork((1 / 3,) * 3), **SMALL_STUDY)
    denoised, averaged = (
        [row["d_prime"] for row in metrics["results"] if row["method"] == method]
        for method in ("denoised", "slice_average")
    )
    assert denoised == pytest.approx(averaged, rel=1e-3)


@pytest.mark.parametrize("model", ["redcnn", "pkaid_net", "redcnn-lite"])
def test_denoising_the_sites_equals_denoising_the_whole_slice(model):
    network = load_network(model) if model == "redcnn-lite" else create_random_network(model)
    hu = np.random.default_rng(0).normal(60, 30, (1, 1, 150, 170)).astype(np.float32)
    corners = np.array([[0, 3], [70, 81], [139, 150]])
    actual = denoise_sites(create_denoiser(network, 0.8, None), hu, corners, 11)[0]
    np.testing.assert_allclose(actual, cut_squares(monaict.denoise(hu, network, strength=0.8), corners, 11), atol=5e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"doses": [25]}, "fraction from 0.01 to 1, such as 0.25, got 25"),
        ({"doses": [float("nan")]}, "got nan"),
        ({"doses": [1]}, "number of doses below 1"),
        ({"lesions": []}, "number of lesions"),
        ({"repeats": 10**6}, "repeats must be from 8 to 64"),
        ({"sites": 1}, "sites must be from 4 to 100"),
        ({"strength": 3}, "strength must be from 0 to 2"),
        ({"slice_numbers": [0]}, "Slice numbers must be from 1 to 3"),
        ({"series_number": 77}, "0 matching series"),
    ],
)
def test_invalid_settings_are_rejected_before_anything_is_written(scan, tmp_path, settings, message):
    with pytest.raises(MonaictError, match=message):
        run_dose_study(scan, tmp_path / "study", **settings)
    assert not (tmp_path / "study").exists()


def test_a_malformed_lesion_option_is_rejected(scan, tmp_path):
    with pytest.raises(MonaictError, match="--lesion must be a diameter in mm and a contrast in HU"):
        app(["dose-study", str(scan), str(tmp_path), "--lesion", "8mm"], standalone_mode=False)


@pytest.mark.parametrize(("mean_hu", "sd_hu", "message"), [(-100, 15, "has 0 uniform regions"), (40, 0, "measurable")])
def test_a_scan_without_uniform_tissue_or_noise_is_rejected(tmp_path, mean_hu, sd_hu, message):
    write_test_series(np.random.default_rng(0).normal(mean_hu, sd_hu, (1, 64, 64)), tmp_path / "scan")
    with pytest.raises(MonaictError, match=message):
        run_dose_study(tmp_path / "scan", tmp_path / "study", model=create_offset_network(0))


@pytest.mark.slow
def test_the_simulated_quarter_dose_adds_the_noise_of_the_real_one(real_data):
    full, quarter = (find_series(real_data / "ldct-pairs/test/L134" / name).series[0] for name in ("full", "quarter"))
    model = measure_noise(full.read().filled, full.pixel_spacing_mm, slice_thickness_mm=full.slice_thickness_mm)
    real_variances, simulated_variances = [], []
    for index in (2, 7, 12):
        slab = full.take([index])
        corners = find_sites(
            slab.filled[0], 27, pixel_spacing_mm=full.pixel_spacing_mm[0], noise_sd_hu=model.noise_sd_hu
        )
        draw_noise = create_noise_source(slab, model, (index,))
        low, high = (cut_squares(draw_noise(dose, 4), corners, 27).var() for dose in (0.25, 1.0))
        simulated_variances.append(low - high)
        real_variances.append(cut_squares(quarter.take([index]).filled - slab.filled, corners, 27).var())
    assert np.sqrt(sum(simulated_variances) / sum(real_variances)) == pytest.approx(1, abs=0.15)
