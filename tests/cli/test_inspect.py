import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from monaict.cli import app
from tests.io.builders import create_scan, write_dicom, write_volume


def test_inspect_lists_series_and_skips_with_no_torch_no_itk_and_no_patient_detail(tmp_path):
    write_dicom(tmp_path / "ct", ConvolutionKernel="B30f", SeriesDescription="Jane Doe", SpecificCharacterSet="")
    write_volume(tmp_path / "b.nii.gz", create_scan().T)
    for index in range(30):
        (tmp_path / f"note\x1b[2J{index}.txt").write_text("x")
    command = [sys.executable, "-X", "importtime", "-m", "monaict", "inspect", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "DICOM series 2, 3 slices of 24x32, 0.7x0.7 mm pixels, 2 mm thick, axial, kernel B30f" in run.stdout
    assert "30 skipped" in run.stdout and "20 more" in run.stdout
    assert not any(text in run.stdout for text in ("Doe", "P4711", "19551105", "ACC90210", "\x1b"))
    assert not {"torch", "itk", "monai"} & {line.split("|")[-1].strip() for line in run.stderr.splitlines()}


def test_inspect_fails_when_some_ct_cannot_be_used(tmp_path):
    write_dicom(tmp_path / "good")
    (write_dicom(tmp_path / "bad", series="b") / "001.dcm").write_bytes(b"")
    result = CliRunner().invoke(app, ["inspect", str(tmp_path), "--json"])
    report = json.loads(result.stdout)
    assert [series["shape"] for series in report["series"]] == [[3, 24, 32]]
    assert report["failed"][0]["path"].endswith("001.dcm") and "001.dcm is cut off" in str(result.exception)


@pytest.mark.parametrize("command", ["inspect", "datalist"])
@pytest.mark.parametrize(("directory_name", "cause"), [("nowhere", "does not exist"), ("", "holds no CT")])
def test_no_input_is_one_sentence_and_nothing_is_written(command, directory_name, cause, tmp_path):
    output = [str(tmp_path / "list.json")] * (command == "datalist")
    result = CliRunner().invoke(app, [command, str(tmp_path / directory_name), *output])
    assert cause in str(result.exception) and not list(tmp_path.iterdir())


def test_datalist_writes_a_list_and_its_folds(tmp_path):
    for patient in "abc":
        write_dicom(tmp_path / "data" / patient, study=patient, PatientID=f"id-{patient}")
    arguments = ["datalist", str(tmp_path / "data"), str(tmp_path / "list.json"), "--folds", "3"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    tests = [json.loads((tmp_path / f"list-fold{fold}.json").read_text())["test"] for fold in range(3)]
    assert sorted(entry["image"] for (entry,) in tests) == ["data/a", "data/b", "data/c"]
    (tmp_path / "data" / "c" / "001.dcm").write_bytes(b"")
    result = CliRunner().invoke(app, [*arguments[:3], "--overwrite"])
    assert "001.dcm is cut off" in str(result.exception) and "data/c" not in (tmp_path / "list.json").read_text()
