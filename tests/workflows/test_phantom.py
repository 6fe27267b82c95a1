import csv
import json
import subprocess
import sys

import numpy as np
import pytest

from monaict.cli import app
from monaict.evaluation.phantom.volume import Volume
from monaict.utils.errors import MonaictError
from monaict.workflows.denoise import denoise_files
from monaict.workflows.phantom import analyze_phantom
from tests.builders import create_offset_network
from tests.evaluation.phantom.scans import Scan, create_small_scan, write_phantom_scan, write_volume


def write_air_scan(directory):
    return write_volume(Volume(np.full((1, 128, 128), -1000.0), 1.0, 3.0), directory, number=2)


def test_the_command_reports_each_roi_before_and_after_and_names_the_model(tmp_path):
    write_phantom_scan(tmp_path / "scan/Jane Doe")
    denoise_files(tmp_path / "scan", tmp_path / "denoised", model=create_offset_network(10), strength=0.5)
    arguments = ["phantom", tmp_path / "scan", tmp_path / "report", "--denoised", tmp_path / "denoised", "--strict"]
    with pytest.raises(MonaictError, match="flagged"):
        app(list(map(str, arguments)), standalone_mode=False)
    page, metrics = ((tmp_path / "report" / name).read_text("utf-8") for name in ("report.html", "metrics.json"))
    (series,) = json.loads(metrics)["series"]
    assert "Flagged: CT numbers" in page
    assert f"strength 0.5, weights {series['weights'][:12]}" in page
    assert "Jane" not in page + metrics
    rows = list(csv.DictReader((tmp_path / "report/results.csv").read_text("utf-8").splitlines()))
    assert [(row["roi"], row["stage"]) for row in rows] == [
        (x, y) for x in ("1", "2", "U1") for y in ("before", "after")
    ]
    assert [float(row["mean_hu"]) for row in rows] == pytest.approx([300, 305, -120, -115, 0, 5], abs=1)
    assert sorted(path.name for path in (tmp_path / "report").iterdir()) == [
        "metrics.json",
        "report.html",
        "results.csv",
    ]


def test_an_irregular_body_of_several_tissues_is_rejected_and_nothing_is_written(tmp_path):
    scan = Scan(1, 192, 1.5, 3.0)
    angle = np.arctan2(scan.y, scan.x)
    depth_mm = 115 + 5 * np.cos(3 * angle) + 4 * np.sin(5 * angle) - np.hypot(1.3 * scan.y, scan.x)
    scan.paint(depth_mm, -100, range(1))
    scan.paint(depth_mm - 30, 50, range(1))
    scan.paint_disc(40, 0, 35, 400, range(1))
    write_volume(scan.create_volume(10), tmp_path / "scan")
    with pytest.raises(MonaictError, match="does not look like a phantom"):
        analyze_phantom(tmp_path / "scan", tmp_path / "report")
    assert not (tmp_path / "report").exists()
    metrics = analyze_phantom(tmp_path / "scan", tmp_path / "report", assume_phantom=True)
    assert "assumed to show a phantom" in metrics["warnings"][0]


def test_a_series_without_a_phantom_fails_after_the_others_are_reported(tmp_path):
    write_phantom_scan(tmp_path / "scan/a")
    write_air_scan(tmp_path / "scan/b")
    with pytest.raises(MonaictError, match="shows no phantom"):
        analyze_phantom(tmp_path / "scan", tmp_path / "report")
    assert json.loads((tmp_path / "report/metrics.json").read_text())["verdict"].startswith("Incomplete")
    assert analyze_phantom(tmp_path / "scan", tmp_path / "report", series_number=1)["verdict"].startswith("Measured 2")


@pytest.mark.parametrize(
    ("header", "settings", "message"),
    [
        ({"pixel_spacing_mm": (0.7, 0.9)}, {}, "expected square pixels"),
        ({}, {"series_number": 9}, "no usable series 9"),
        ({}, {"task_diameter_mm": float("nan")}, "task_diameter_mm must be in"),
    ],
)
def test_invalid_input_names_the_cause(tmp_path, header, settings, message):
    write_volume(create_small_scan(1).create_volume(8), tmp_path / "scan", **header)
    with pytest.raises(MonaictError, match=message):
        analyze_phantom(tmp_path / "scan", tmp_path / "report", **settings)


def test_a_noise_free_phantom_has_ct_numbers_and_no_nps(tmp_path):
    write_volume(create_small_scan(1).create_volume(0), tmp_path / "scan")
    (series,) = analyze_phantom(tmp_path / "scan", tmp_path / "report")["series"]
    assert [insert["before"]["mean_hu"] for insert in series["inserts"]] == pytest.approx([300, -120], abs=0.1)
    assert series["regions"] == []


def test_a_real_catphan_has_its_eight_sensitometry_rods(real_data, tmp_path):
    (series,) = analyze_phantom(real_data / "phantoms/catphan/inserts", tmp_path)["series"]
    ct_numbers = sorted(insert["before"]["mean_hu"] for insert in series["inserts"] if insert["diameter_mm"] > 10)
    # Air twice, PMP, LDPE, polystyrene, acrylic, Delrin and Teflon, whose CT number depends most on the spectrum.
    assert ct_numbers[:-1] == pytest.approx([-1000, -1000, -200, -100, -35, 120, 340], abs=25)
    assert ct_numbers[-1] == pytest.approx(950, abs=50)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["routine/test/hcc-015", "routine/test/lidc-0003", "routine/train/ge-head"])
def test_a_real_patient_is_rejected(real_data, tmp_path, name):
    with pytest.raises(MonaictError, match="does not look like a phantom"):
        analyze_phantom(real_data / name, tmp_path)


@pytest.mark.slow
def test_the_command_imports_no_torch(tmp_path):
    scan = str(write_phantom_scan(tmp_path / "scan"))
    arguments = ["phantom", scan, str(tmp_path / "report"), "--denoised", scan]
    code = f"import sys; from monaict.cli import app; app({arguments}, standalone_mode=False); "
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)
