import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch
from monai.bundle import ConfigWorkflow, run

from monaict.bundle.runner import get_device
from monaict.models import get_bundle_directory
from monaict.utils.errors import find_monaict_error
from tests.builders import (
    create_noisy_block,
    create_offset_network,
    read_all_series,
    write_test_bundle,
    write_test_series,
)

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


@pytest.fixture
def config(tmp_path):
    return str(write_test_bundle(create_offset_network(7), tmp_path / "model") / "configs/inference.json")


@pytest.fixture
def run_bundle_command(monkeypatch, tmp_path):
    """Runs `python -m monai.bundle run ...` in this process, and returns the error message, if any."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["monai.bundle", "run", *map(str, arguments)])
        try:
            runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)
        except RuntimeError as error:
            assert find_monaict_error(error), error
            return str(find_monaict_error(error))
        return None

    return run_command


def test_paths_and_flags_arrive_as_typed(run_bundle_command, config, tmp_path):
    write_test_series(create_noisy_block(), tmp_path / "scan #2")
    arguments = ["inference", "--config_file", config, "--dataset_dir", "scan #2", "--output_dir", "2024_01"]
    assert run_bundle_command(*arguments, "--model", "None") is None
    assert np.array_equal(read_all_series(tmp_path / "2024_01")[0], create_noisy_block() + 7)
    assert "already exists" in run_bundle_command(*arguments, "--strength", "0", "--overwrite", "false")
    assert run_bundle_command(*arguments, "--strength", "0", "--overwrite") is None
    assert np.array_equal(read_all_series(tmp_path / "2024_01")[0], create_noisy_block())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--strenght", "0.5"], "did you mean 'strength'"),
        (["--strenght", "None"], "did you mean 'strength'"),
        (["--strength", "half"], "must be a number"),
        (["overlay.json"], "not a step of the config"),
        (["--network_def#channels", "3"], "not those of a RedCNN"),
    ],
)
def test_an_invalid_argument_stops_the_run_with_nothing_written(
    run_bundle_command, config, tmp_path, arguments, message
):
    write_test_series(create_noisy_block(), tmp_path / "in")
    assert message in run_bundle_command("inference", "--dataset_dir", "in", "--config_file", config, *arguments)
    assert not (tmp_path / "output").exists()


def test_an_overlay_without_its_base_is_refused(run_bundle_command, config):
    overlay, train = (config.replace("inference.json", name) for name in ("evaluate.json", "train.json"))
    for files in (overlay, str([train, overlay])):
        assert "overlay on inference.json" in run_bundle_command("--config_file", files, "--dataset_dir", "in")


def test_a_run_with_no_input_is_refused(run_bundle_command, config):
    assert "set `dataset_dir`" in run_bundle_command("--config_file", config)


def test_overrides_from_python_and_from_an_args_file_are_checked(config, tmp_path):
    (tmp_path / "args.json").write_text(json.dumps({"strenght": 0.5}))
    for arguments in ({"strenght": 0.5}, {"args_file": str(tmp_path / "args.json")}):
        with pytest.raises(RuntimeError) as exception_info:
            run(config_file=config, **arguments)
        assert "did you mean 'strength'" in str(find_monaict_error(exception_info.value))


def test_a_misspelt_key_in_an_overlay_or_a_workflow_is_refused(config, tmp_path):
    overlay = tmp_path / "overlay.json"
    overlay.write_text(json.dumps({"strenght": 0.5}))
    for workflow in (ConfigWorkflow([config, str(overlay)]), ConfigWorkflow(config, strenght=0.5)):
        with pytest.raises(RuntimeError) as exception_info:
            workflow.initialize()
        assert "did you mean 'strength'" in str(find_monaict_error(exception_info.value))
    overlay.write_text(json.dumps({"half": 0.5, "strength": "@half"}))
    workflow = ConfigWorkflow([config, str(overlay)])
    workflow.initialize()
    assert workflow.parser.get_parsed_content("strength") == 0.5


@pytest.mark.parametrize("name", ["redcnn", "pkaid_net"])
def test_every_overlay_that_we_ship_is_accepted(name):
    configs = get_bundle_directory(name) / "configs"
    for path in [*configs.glob("*.json"), *configs.parent.glob("recipes/*.json")]:
        if path.stem not in ("metadata", "inference", "data_list"):
            base = "inference.json" if path.stem == "evaluate" else "train.json"
            workflow = ConfigWorkflow([str(configs / base), str(path)], workflow_type="train")
            workflow.initialize()
            assert workflow.bundle_root == str(configs.parent)


def test_a_workflow_started_from_python_leaves_the_exception_hook_unchanged(config):
    expected_hook = sys.excepthook
    ConfigWorkflow(config, workflow_type="inference").initialize()
    assert sys.excepthook is expected_hook


def test_the_bundle_root_is_where_the_config_is(config, tmp_path):
    workflow = ConfigWorkflow(config, workflow_type="inference")
    workflow.initialize()
    assert workflow.bundle_root == str(tmp_path / "model")


def test_an_error_is_one_sentence_and_a_failing_exit(config, tmp_path):
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", config, "--dataset_dir", "nowhere"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == "Error: nowhere does not exist; check the path."
    assert "Traceback" not in result.stderr + result.stdout


def test_the_device_is_the_ranks_gpu_or_else_the_current_one(monkeypatch):
    for name, value in {"is_available": True, "device_count": 4, "current_device": 2}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    assert get_device() == torch.device("cuda:2")
    monkeypatch.setenv("LOCAL_RANK", "5")
    assert get_device() == torch.device("cuda:1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert get_device() == torch.device("cpu")
