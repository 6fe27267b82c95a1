import csv
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from monaict.cli import app
from monaict.evaluation.qa.protocols import CONVENTIONAL
from monaict.evaluation.qa.scans import QaScan
from monaict.evaluation.qa.suite import run_qa
from monaict.utils.errors import MonaictError
from monaict.workflows.qa import run_model_qa
from tests import builders
from tests.io.builders import write_dicom


def test_a_network_that_adds_7_hu_is_reported_as_such(tmp_path):
    run_model_qa(tmp_path, model=builders.create_offset_network(7), strength=0.5, repeats=2, size=256)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["verdict"] == "Flagged: CT numbers, Noise-free phantom"
    assert metrics["scans"]["quarter dose"]["ct_numbers"]["water"]["shift_hu"]["value"] == pytest.approx(3.5, abs=1e-3)
    assert "+3.50" in (tmp_path / "report.html").read_text()
    assert all(term in metrics["summary"] for term in ("TTF50 at 50 HU", "mean frequency", "calcification"))
    with (tmp_path / "results.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["scan"] for row in rows] == list(metrics["scans"])
    assert float(rows[1]["calcification_peak_ratio"]) == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_like_reproduces_the_noise_of_the_given_scan(tmp_path):
    scan = QaScan(CONVENTIONAL[3], repeats=2, size=256)
    expected = run_qa(lambda hu: hu, [scan]).measurements[0].noise["before"]
    directory = write_dicom(
        tmp_path / "scan", np.rint(scan.uniform_phantom + scan.noise)[:, 0], PixelSpacing=[0.7, 0.7]
    )
    metrics = run_model_qa(
        tmp_path / "qa", model=builders.create_offset_network(0), like=directory, repeats=2, size=256
    )
    assert list(metrics["scans"]) == ["your protocol"]
    for key in ("noise_sd_hu", "mean_frequency_per_mm"):
        assert metrics["scans"]["your protocol"]["noise"]["before"][key] == pytest.approx(expected[key], rel=0.1)


def test_like_needs_one_series_with_noise(tmp_path):
    water_in_air = np.pad(np.zeros((1, 252, 252)), ((0, 0), (2, 2), (2, 2)), constant_values=-1000)
    for number in (1, 2):
        write_dicom(
            tmp_path / "scans" / str(number),
            water_in_air,
            series=str(number),
            SeriesNumber=number,
        )
    settings = {"model": builders.create_offset_network(0), "like": tmp_path / "scans"}
    with pytest.raises(MonaictError, match="select a series number: 1, 2"):
        run_model_qa(tmp_path / "qa", **settings)
    with pytest.raises(MonaictError, match="no uniform region with measurable noise"):
        run_model_qa(tmp_path / "qa", series_number=2, **settings)


@pytest.mark.slow
def test_pkaid_net_gets_spectral_scans(tmp_path):
    metrics = run_model_qa(tmp_path, model=builders.create_random_network("pkaid_net"), strength=0, repeats=2, size=256)
    assert metrics["passed"]
    assert metrics["scans"]["100 keV, quarter dose"]["iodine_calcium"][0]["contrast_hu"] < -50
    assert "Iodine minus calcium" in (tmp_path / "report.html").read_text()


def test_too_many_repeats_are_rejected_before_any_work(tmp_path):
    bundle = builders.write_test_bundle(builders.create_offset_network(0), tmp_path / "model")
    result = CliRunner().invoke(app, ["qa", str(tmp_path / "qa"), "--model", str(bundle), "--repeats", "1000"])
    assert "`repeats` must be from 2 to 100" in str(result.exception)
