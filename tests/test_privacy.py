"""Patient details stay in the DICOM files, whatever command is run."""

import os
import shlex
from pathlib import Path

import pydicom
import pytest
from typer.testing import CliRunner

from monaict.cli import app
from tests.builders import create_random_network, snapshot_directory, write_noisy_body, write_test_bundle

PATIENT_DETAILS = {
    "PatientName": "Quillfeather^Ottoline",
    "PatientID": "MRN77113355",
    "PatientBirthDate": "19370914",
    "AccessionNumber": "ACC24681012",
}
INPUT_DIRECTORY = "Thistlewood"
COMMANDS = f"""
inspect {INPUT_DIRECTORY}
inspect {INPUT_DIRECTORY} --json
datalist {INPUT_DIRECTORY} list.json
denoise {INPUT_DIRECTORY} denoised --model redcnn-model
denoise {INPUT_DIRECTORY} guided --model pkaid-net
simulate {INPUT_DIRECTORY} simulated --photons 1e5
simulate {INPUT_DIRECTORY} spectral --kev 50 --kev 70 --no-ir
evaluate {INPUT_DIRECTORY} denoised report
train redcnn {INPUT_DIRECTORY} shared/redcnn --steps 2 --start-from redcnn-model
train pkaid-net {INPUT_DIRECTORY} shared/pkaid --steps 2
qa qa --model shared/redcnn --repeats 2
export shared/redcnn shared/zoo --format zoo
export shared/pkaid shared --format torchscript
export shared/redcnn shared --format onnx
"""


def write_identified_scan(directory):
    for path in write_noisy_body(directory).iterdir():
        image = pydicom.dcmread(path)
        image.update(PATIENT_DETAILS)
        image.save_as(path)


@pytest.mark.slow
def test_patient_details_reach_only_dicom_and_the_input_path_reaches_nothing_shared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_identified_scan(Path(INPUT_DIRECTORY))
    write_test_bundle(create_random_network("redcnn"), Path("redcnn-model"))
    texts = {}
    for line in COMMANDS.strip().splitlines():
        result = CliRunner().invoke(app, shlex.split(line))
        assert result.exit_code == 0, (line, result.exception)
        texts[line] = result.output.encode()
    files = snapshot_directory(Path())
    texts |= {path: os.fsencode(path) + (b"" if path.suffix == ".dcm" else data) for path, data in files.items()}
    for identifier in (part.encode() for value in PATIENT_DETAILS.values() for part in value.split("^")):
        assert all(identifier in data for path, data in files.items() if path.parts[0] == "denoised")
        assert not [source for source, text in texts.items() if identifier.lower() in text.lower()]
    shared = [path for path in files if path.parts[0] == "shared" and not path.parts[1].endswith("-work")]
    assert len(shared) > 20
    assert not [
        path for path in shared for local_path in (INPUT_DIRECTORY, tmp_path) if os.fsencode(local_path) in texts[path]
    ]
