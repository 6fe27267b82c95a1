import errno
import os
import re
import subprocess
import sys
from http.client import HTTPConnection

import pytest
from typer.testing import CliRunner

from monaict.cli import app
from monaict.evaluation.reader_study.scores import ScoreStore
from monaict.evaluation.reader_study.study import load_study
from monaict.utils.errors import MonaictError
from monaict.workflows import reader_study
from tests.io.builders import write_dicom


@pytest.fixture(autouse=True)
def scan_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_dicom(tmp_path / "scan")


def run_create_command(name, *options):
    methods = ["--method", "a=scan", "--method", "b=scan"]
    return CliRunner().invoke(app, ["reader-study", "create", name, *methods, *options])


def test_the_options_reach_the_study_and_only_the_order_follows_the_seed(tmp_path):
    options = [*(f"--method={name}=scan" for name in "cdefgh"), "--scale=Sharpness", "--grade=no", "--grade=yes"]
    for name in ("first", "second"):
        assert run_create_command(name, *options, "--seed=3").exit_code == 0
    first, second = load_study(tmp_path / "first"), load_study(tmp_path / "second")
    assert (first.readers, first.scales, first.grades) == (["R1", "R2"], ["Sharpness"], ["no", "yes"])
    assert first.orders == second.orders and first.orders[0] != first.orders[1]
    assert first.study_id != second.study_id


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method=scan"], "expects NAME=PATH"),
        (["--method=a=scan"], "'a' twice"),
        (["--method=c=missing"], "does not exist"),
        (["--reader=A", "--reader=A"], "'A' twice"),
        (["--scale= "], "one line"),
        (["--grade=good"], "at least 2 grades"),
        (["--grade="] * 10, "at most 9 grades"),
        (["--seed=-1"], "must not be negative"),
    ],
)
def test_invalid_options_create_nothing(tmp_path, options, message):
    error = run_create_command("study", *options).exception
    assert isinstance(error, MonaictError) and message in str(error)
    assert [path.name for path in tmp_path.iterdir()] == ["scan"]


def test_an_existing_study_is_never_replaced(tmp_path):
    run_create_command("study")
    study = load_study(tmp_path / "study")
    assert "never replaced" in str(run_create_command("study").exception)
    assert load_study(tmp_path / "study") == study


def test_a_full_disk_leaves_no_partial_study(tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(reader_study, "save_study", raise_disk_full)
    assert "cannot be written" in str(run_create_command("study", "--dicom").exception)
    assert [path.name for path in tmp_path.iterdir()] == ["scan"]


@pytest.mark.slow
def test_the_server_imports_no_torch_and_a_synthetic_score_survives_a_kill(tmp_path, pytestconfig):
    run_create_command("study")
    study = load_study(tmp_path / "study")
    script = "import sys; from monaict.cli import main; import monaict.workflows.reader_study"
    script += "; assert 'torch' not in sys.modules; main()"
    command = [sys.executable, "-c", script, "reader-study", "serve", str(tmp_path / "study"), "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=pytestconfig.rootpath) as process:
        try:
            host = re.search(r"http://(\S+)/", process.stderr.readline())[1]
            connection = HTTPConnection(host, timeout=60)
            body = '{"trialIndex": 1, "scaleIndex": 2, "score": 5}'
            connection.request("POST", f"/api/{study.study_id}/readers/0/scores", body, {"Origin": f"http://{host}"})
            assert connection.getresponse().status == 200
        finally:
            process.kill()
    assert [record[:4] for record in ScoreStore(tmp_path / "study", study).read_scores()] == [(0, 1, 2, 5)]
