"""Installation outside the checkout, without the constraints file. These tests need a package index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from monaict.workflows.export import export_model
from tests.builders import read_all_series, snapshot_directory, write_noisy_body

ROOT = Path(__file__).parents[1]
UV = (sys.executable, "-m", "uv", "--no-config")
pytestmark = pytest.mark.slow


def run_command(*command, directory):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def create_requirement(source, directory):
    if source == "git":
        return f"git+{ROOT.as_uri()}"
    if source == "wheel":  # built from the sdist
        run_command(*UV, "build", "--python", sys.executable, "--out-dir", directory, ROOT, directory=directory)
    else:
        export_model("redcnn-lite", directory / "zoo", "zoo")
    (wheel,) = directory.rglob("*.whl")
    return wheel


@pytest.fixture(scope="module", params=["wheel", "git", "zoo"])
def installation(request, tmp_path_factory):
    """A new environment with monaict and the latest dependencies that its metadata allows."""
    directory = tmp_path_factory.mktemp(request.param)
    requirement, environment = create_requirement(request.param, directory), directory / "environment"
    run_command(*UV, "venv", "--python", sys.executable, environment, directory=directory)
    run_command(*UV, "pip", "install", "--python", environment, requirement, directory=directory)
    yield environment
    shutil.rmtree(environment)


def test_an_installation_denoises_a_real_series(installation, real_data, tmp_path):
    pair = sorted((real_data / "mayo/pairs").iterdir())[0]
    command = (installation / "bin/monaict", "denoise", pair / "quarter", "out", "--model", "redcnn-lite")
    run_command(*command, directory=tmp_path)
    (denoised,), (quarter,), (full,) = map(read_all_series, (tmp_path / "out", pair / "quarter", pair / "full"))
    assert np.std(denoised - full) < 0.8 * np.std(quarter - full)


@pytest.mark.parametrize("installation", ["wheel"], indirect=True)
def test_an_installation_runs_the_demo_trains_and_exports_without_modifying_itself(installation, tmp_path):
    (bundles,) = installation.glob("lib/*/site-packages/monaict/bundles")
    original_files, monaict = snapshot_directory(bundles), installation / "bin/monaict"
    assert run_command(monaict, "demo", directory=tmp_path).count("PSNR") == 2
    write_noisy_body(tmp_path / "scan")
    run_command(monaict, "train", "redcnn-lite", "scan", "trained", "--steps", "2", directory=tmp_path)
    run_command(monaict, "export", "trained", "zoo", directory=tmp_path)
    run_command(monaict, "denoise", "scan", "out", "--model", "zoo", directory=tmp_path)
    (noisy,), (denoised,) = read_all_series(tmp_path / "scan"), read_all_series(tmp_path / "out")
    assert np.abs(np.diff(denoised)).mean() < 0.9 * np.abs(np.diff(noisy)).mean()
    assert snapshot_directory(bundles) == original_files
