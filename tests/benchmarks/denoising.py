"""Seconds to denoise a scan through each interface, from the start of the process to its end."""

import functools
import os
from pathlib import Path

from tests.benchmarks import inputs
from tests.benchmarks.case import ROOT, Case

DEPLOY_PYTHON = Path(os.environ.get("MONAICT_DEPLOY_PYTHON", ROOT / ".venv-deploy" / "bin" / "python"))


def _create_scan(model, shape):
    return inputs.create_scan(*shape, energies_kev=(50, 70)) if model == "pkaid-net" else inputs.create_scan(*shape)


def _resolve_model(model):
    return inputs.create_tiny_bundle() if model == "tiny" else model


def _prepare_inputs(model, shape):
    _create_scan(model, shape), _resolve_model(model)


def time_denoise_command(model, shape):
    return inputs.time_command(
        "monaict", "denoise", _create_scan(model, shape), "out", "--model", _resolve_model(model)
    )


def time_bundle_runner(model, shape):
    config = ROOT / "bundles" / ("pkaid_net" if model == "pkaid-net" else "redcnn") / "configs" / "inference.json"
    settings = ("--dataset_dir", _create_scan(model, shape), "--output_dir", "out", "--model", model)
    return inputs.time_command("-m", "monai.bundle", "run", "inference", "--config_file", config, *settings)


def time_python_api(model, shape):
    """On an array in memory, with no files."""
    script = (
        f"import monaict; from tests.benchmarks.inputs import create_noise as f; monaict.denoise(f{shape}, {model!r})"
    )
    return inputs.time_command("-c", script)


def time_deploy_app(model, shape):
    return inputs.time_command(
        "-m", "monaict.deploy", "-i", _create_scan(model, shape), "-o", "out", "-m", model, python=DEPLOY_PYTHON
    )


def create_case(column, measure, model, shape, row=None):
    row = row or f"{model}, {shape[0]:,} x {shape[1]}x{shape[2]}"
    return Case(
        row, column, measure, {"model": model, "shape": shape}, prepare=functools.partial(_prepare_inputs, model, shape)
    )
