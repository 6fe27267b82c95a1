"""The stored checkpoints were each saved after step 6 of a training with the settings in `training_builders`."""

import gzip
import shutil
import signal
from pathlib import Path

import pytest
import torch
from ignite.engine import Events

from monaict.handlers.checkpoint_format import load_training_checkpoint
from monaict.models import load_network
from monaict.utils.errors import MonaictError
from tests.workflows.training_builders import (
    open_training,
    run_parsed_training,
    run_training,
    write_pairs,
    write_vmi_exams,
)

STORED = Path(__file__).parents[1] / "workflows" / "stored"


@pytest.fixture
def checkpoint_path(tmp_path):
    (tmp_path / "out-work").mkdir()
    return tmp_path / "out-work" / "checkpoint.pt"


def test_a_redcnn_checkpoint_of_format_1_resumes_from_its_weights(checkpoint_path, tmp_path):
    shutil.copy(STORED / "checkpoint-1.pt", checkpoint_path)
    expected_weight, resumed_weights = torch.load(checkpoint_path)["trainer"]["network"]["conv1.weight"], []
    step_handler = (7, lambda trainer: resumed_weights.append(trainer.network.conv1.weight.clone()))
    settings = {"phantoms": 1, "validate#source#phantoms": 1}
    trainer = run_training(None, tmp_path / "out", resume=True, step_handler=step_handler, **settings)
    assert torch.equal(resumed_weights[0], expected_weight)
    assert trainer.state.iteration == trainer.optimizer.state[trainer.network.conv1.weight]["step"] == 12


def test_a_pkaid_checkpoint_of_format_1_resumes_with_its_architecture_and_rounds(checkpoint_path, tmp_path):
    checkpoint_path.write_bytes(gzip.decompress((STORED / "checkpoint-1-pkaid.pt.gz").read_bytes()))
    exams, stored = write_vmi_exams(tmp_path / "exams"), torch.load(checkpoint_path)
    # The fingerprint covers the DICOM files' bytes, which depend on the version of pydicom.
    settings = {"resume": True, "checkpoint_handler#data_fingerprint": stored["data"]}
    with pytest.raises(MonaictError, match="saved after step 8"):
        parser = open_training("pkaid_net", exams, tmp_path / "out", **settings)
        run_parsed_training(parser, step_handler=(8, lambda: signal.raise_signal(signal.SIGINT)))
    assert torch.load(checkpoint_path)["format_version"] == 2
    trainer = run_parsed_training(open_training("pkaid_net", exams, tmp_path / "out", **settings))
    assert trainer.state.iteration == 8
    expected_settings = {"widths": [2] * 5, "bands": 5, "low_pass_sigma": 10.0, "anchor_hu": 10.0, "use_prior": True}
    assert load_network(tmp_path / "out").settings == expected_settings
    model_card = (tmp_path / "out/docs/README.md").read_text()
    assert f"| Round 1 | `noise SD {stored['parts']['refresher']['history'][0]['noise_sd_hu']:.1f} HU" in model_card
    assert "Exported round 2 of 2" in model_card and "a checkpoint of monaict 0.2.0" in model_card


def test_a_checkpoint_of_format_2_resumes(checkpoint_path, tmp_path):
    shutil.copy(STORED / "checkpoint-2.pt", checkpoint_path)
    stored, steps = torch.load(checkpoint_path), []
    parser = open_training("redcnn", write_pairs(tmp_path / "data"), tmp_path / "out", resume=True)
    parser.update({name: value for name, value in stored["settings"].items() if name in parser})
    parser["checkpoint_handler#data_fingerprint"] = stored["data_fingerprint"]
    parser.get_parsed_content("train#trainer").on(Events.ITERATION_STARTED)(lambda x: steps.append(x.state.iteration))
    run_parsed_training(parser)
    assert steps == [7, 8, 9, 10, 11, 12]


def test_the_migration_keeps_only_the_settings_that_differed_from_their_defaults():
    settings = load_training_checkpoint(STORED / "checkpoint-1.pt")["settings"]
    assert (settings["seed"], settings["batch_size"], settings["channels"]) == (0, 4, 4)
    assert "noise_sd_hu" not in settings


def test_a_checkpoint_of_a_later_format_is_refused(checkpoint_path):
    torch.save({"format_version": 3}, checkpoint_path)
    with pytest.raises(MonaictError, match="newer monaict"):
        load_training_checkpoint(checkpoint_path)
