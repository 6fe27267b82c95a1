import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monaict.models import compute_model_hash, get_bundle_directory, load_network
from monaict.utils.errors import MonaictError
from monaict.workflows.bundle import open_bundle
from monaict.workflows.train import train_model
from tests.builders import create_offset_network, write_noisy_body, write_test_bundle
from tests.io.builders import create_scan
from tests.workflows.training_builders import TINY_SETTINGS, run_training, write_pairs

CONFIGS = get_bundle_directory("redcnn") / "configs"


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"))


def train_until_signal(data, output, signal_number=signal.SIGINT, step=6, **settings):
    with pytest.raises(MonaictError, match=f"Stopped and saved after step {step}; set `resume`"):
        run_training(data, output, step_handler=(step, lambda: signal.raise_signal(signal_number)), **settings)


def build_command(data, output, *, ranks=0, overlay="multi_gpu_train.json", **settings):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc_per_node={ranks}"]
    configs = [str(CONFIGS / name) for name in ["train.json", *[overlay] * bool(ranks)]]
    settings = {"config_file": configs, "dataset_dir": data, "output_dir": output, **TINY_SETTINGS, **settings}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    return [sys.executable, *launcher * bool(ranks), "-m", "monai.bundle", "run", "training", *flags]


def load_last_weights(output):
    checkpoint = torch.load(f"{output}-work/checkpoint.pt", weights_only=True)
    return torch.cat([tensor.flatten() for tensor in checkpoint["trainer"]["network"].values()])


def test_training_on_pairs_learns_to_denoise_and_logs_to_tensorboard(pairs, tmp_path):
    # A four-layer network cannot tell specks from noise, so a speck weight would keep it near the identity.
    run_training(pairs, tmp_path / "out", steps=300, val_interval=150, channels=16, learning_rate=0.002, speck_weight=0)
    clean = torch.from_numpy(create_scan(1, 64, 64, noise_sd_hu=0))[None]
    with torch.no_grad():
        assert (load_network(tmp_path / "out")(clean + 30 * torch.randn_like(clean)) - clean).std() < 22
    events = EventAccumulator(str(tmp_path / "out-work" / "curves")).Reload()
    assert [point.step for point in events.Scalars("validation/gain_db")] == [0, 150, 300]
    assert len(events.Scalars("train/loss")) == 30


def test_an_unpaired_directory_trains_from_given_weights_and_never_ends_worse(tmp_path, capsys):
    start = write_test_bundle(create_offset_network(0), tmp_path / "start")

    def add_bias(trainer):
        trainer.network.tconv1.bias.data += 0.02

    run_training(
        write_noisy_body(tmp_path / "scan"),
        tmp_path / "out",
        start_from=str(start),
        steps=4,
        step_handler=(1, add_bias),
    )
    assert compute_model_hash(load_network(tmp_path / "out")) == compute_model_hash(load_network(start))
    assert "No step validated better" in capsys.readouterr().err


def test_without_falling_back_the_trained_weights_are_kept_even_if_worse(pairs, tmp_path):
    start = write_test_bundle(create_offset_network(0), tmp_path / "start")

    def add_bias(trainer):
        trainer.network.tconv1.bias.data += 0.02

    run_training(pairs, tmp_path / "out", start_from=str(start), steps=4, step_handler=(1, add_bias), fall_back=False)
    assert compute_model_hash(load_network(tmp_path / "out")) != compute_model_hash(load_network(start))


def test_the_papers_config_is_the_papers_recipe(pairs, tmp_path):
    parser = open_bundle("redcnn", ["train.json", "paper.json"], dataset_dir=pairs, output_dir=tmp_path / "out")
    trainer = parser.get_parsed_content("train#trainer")
    assert sum(parameter.numel() for parameter in trainer.network.parameters()) == 1_848_865
    assert trainer.network.last_relu
    assert type(trainer.optimizer) is torch.optim.Adam
    assert [trainer.schedule.learning_rate, trainer.schedule.final_learning_rate] == pytest.approx([1e-4, 1e-5])
    assert parser.get_parsed_content("train#dataset")[0]["image"].shape == (1, 55, 55)


@pytest.mark.parametrize(("signal_number", "step"), [(signal.SIGINT, 6), (signal.SIGTERM, 8)])
def test_a_signal_saves_and_resuming_ends_as_an_uninterrupted_run(pairs, tmp_path, signal_number, step):
    run_training(pairs, tmp_path / "uninterrupted")
    train_until_signal(pairs, tmp_path / "interrupted", signal_number, step)
    assert not (tmp_path / "interrupted").exists()
    for _ in range(2):  # Resuming a finished training changes nothing.
        run_training(pairs, tmp_path / "interrupted", resume=True)
        assert torch.equal(load_last_weights(tmp_path / "interrupted"), load_last_weights(tmp_path / "uninterrupted"))
        assert compute_model_hash(load_network(tmp_path / "interrupted")) == compute_model_hash(
            load_network(tmp_path / "uninterrupted")
        )


def test_an_earlier_training_is_replaced_only_on_request(pairs, tmp_path):
    run_training(pairs, tmp_path / "out")
    expected_weights = load_last_weights(tmp_path / "out")
    with pytest.raises(MonaictError, match=r"resume.* `overwrite`"):
        run_training(pairs, tmp_path / "out", seed=1)
    assert torch.equal(load_last_weights(tmp_path / "out"), expected_weights)
    run_training(pairs, tmp_path / "out", seed=1, overwrite=True)
    assert not torch.equal(load_last_weights(tmp_path / "out"), expected_weights)


def test_resuming_with_other_settings_or_data_or_a_damaged_checkpoint_is_refused(pairs, tmp_path):
    train_until_signal(pairs, tmp_path / "out")
    with pytest.raises(MonaictError, match=r"batch_size = 4 \(now 2"):
        run_training(pairs, tmp_path / "out", resume=True, batch_size=2)
    with pytest.raises(MonaictError, match="data has changed"):
        run_training(write_pairs(tmp_path / "other", seed=5), tmp_path / "out", resume=True)
    (tmp_path / "out-work" / "checkpoint.pt").write_bytes(b"truncated")
    with pytest.raises(MonaictError, match="not a readable checkpoint"):
        run_training(pairs, tmp_path / "out", resume=True)


def test_a_second_training_into_the_same_directory_is_refused(pairs, tmp_path):
    def start_second_training():
        with pytest.raises(MonaictError, match="Another training"):
            run_training(pairs, tmp_path / "out")

    assert run_training(pairs, tmp_path / "out", step_handler=(2, start_second_training)).state.iteration == 12


def test_a_diverged_run_stops_and_keeps_its_last_good_weights(pairs, tmp_path):
    with pytest.raises(MonaictError, match="diverged by step 10"):
        run_training(
            pairs, tmp_path / "out", step_handler=(9, lambda trainer: trainer.network.conv1.weight.data.fill_(np.nan))
        )
    assert all(parameter.isfinite().all() for parameter in load_network(tmp_path / "out").parameters())


@pytest.mark.parametrize(("model", "data", "cause"), [("redcnn", "missing", "missing"), ("unet", ".", "choose one of")])
def test_an_invalid_request_writes_nothing(tmp_path, model, data, cause):
    with pytest.raises(MonaictError, match=cause):
        train_model(model, tmp_path / data, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_two_ranks_match_one_at_the_same_total_batch(pairs, tmp_path):
    subprocess.run(build_command(pairs, tmp_path / "two", ranks=2, learning_rate=1e-3), check=True, timeout=300)
    run_training(pairs, tmp_path / "one", learning_rate=1e-3)
    torch.testing.assert_close(
        load_last_weights(tmp_path / "two"), load_last_weights(tmp_path / "one"), atol=2e-5, rtol=0
    )


@pytest.mark.slow
def test_kills_at_random_times_do_not_change_the_result(pairs, tmp_path):
    """With a checkpoint after every step, many of the kills fall in a write."""
    settings = {"steps": 400, "val_interval": 50, "save_interval_s": 0.0}
    run_training(pairs, tmp_path / "uninterrupted", **settings)
    checkpoint, random_generator = tmp_path / "out-work" / "checkpoint.pt", random.Random(0)
    for _ in range(6):
        last_mtime_ns = checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0
        with subprocess.Popen(build_command(pairs, tmp_path / "out", resume=True, **settings)) as process:
            while process.poll() is None and (
                not checkpoint.exists() or checkpoint.stat().st_mtime_ns == last_mtime_ns
            ):
                time.sleep(0.01)
            time.sleep(random_generator.uniform(0, 0.3))
            process.kill()
    run_training(pairs, tmp_path / "out", resume=True, **settings)
    assert torch.equal(load_last_weights(tmp_path / "out"), load_last_weights(tmp_path / "uninterrupted"))


@pytest.mark.parametrize(
    ("bundle_name", "settings", "shipped"),
    [("redcnn", {}, "redcnn"), ("redcnn", {"channels": 32}, "redcnn-lite"), ("pkaid_net", {}, "pkaid-net")],
)
def test_training_starts_from_the_shipped_weights_by_default(bundle_name, settings, shipped, tmp_path):
    start = open_bundle(bundle_name, "train.json", output_dir=tmp_path, **settings).get_parsed_content(
        "network_initializer"
    )
    assert (
        compute_model_hash(start.network)
        == compute_model_hash(start.trained)
        == compute_model_hash(load_network(shipped))
    )
