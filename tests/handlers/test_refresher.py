import json
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from ignite.engine import Events

from monaict.data import targets
from monaict.data.cache import open_cached
from monaict.evaluation.drift import Drift
from monaict.handlers import refresher
from monaict.models import compute_model_hash, get_bundle_directory, load_network
from monaict.utils.errors import MonaictError
from monaict.workflows.bundle import open_bundle
from tests.data.spectral_builders import create_vmi, write_vmi

QUICK_SETTINGS = {
    "start_from": "scratch",
    "network_def#widths": [4] * 5,
    "noise_free_probability": 0.0,
    "steps": 4,
    "patch_size": 16,
    "batch_size": 2,
    "val_patches": 2,
    "drift_slices": 2,
    "learning_rate": 0.03,
    "average_decay": 0.0,
    "stable_change": 0.0,
    "schedule#validation_count": 1,
}


@pytest.fixture(scope="module")
def exams(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exams")
    for seed in range(3):
        for energy in (50, 70):
            hu = create_vmi(energy, seed=seed, slices=5)
            write_vmi(directory / f"p{seed}" / f"{energy}", energy, hu, PatientID=f"P{seed}", study=f"{seed}")
    return directory


def create_training(data, output, configs=("train.json",), **settings):
    """Return a function that gets a config's component, and one that runs the training."""
    parser = open_bundle("pkaid_net", list(configs), dataset_dir=data, output_dir=output, **QUICK_SETTINGS | settings)
    parser.get_parsed_content("initialize")
    return parser.get_parsed_content, parser.get_parsed_content("train#trainer").run


def train_bundle(data, output, **settings):
    create_training(data, output, **settings)[1]()
    return compute_model_hash(load_network(output))


def get_round_hashes(output):
    directories = sorted(output.with_name(f"{output.name}-work").glob("rounds/round-*"))
    return [compute_model_hash(load_network(directory)) for directory in directories]


def mock_drift(monkeypatch, *drifts):
    results = iter(drifts)
    monkeypatch.setattr(refresher, "measure_drift", lambda _: next(results))


@pytest.fixture(scope="module")
def uninterrupted(exams, tmp_path_factory):
    output = tmp_path_factory.mktemp("uninterrupted") / "bundle"
    train_bundle(exams, output)
    return output


def test_three_rounds_are_accepted_and_the_last_is_the_bundle(uninterrupted):
    rounds = get_round_hashes(uninterrupted)
    assert len(rounds) == 3 and rounds[0] != rounds[2] == compute_model_hash(load_network(uninterrupted))
    assert "| Round 3 | `noise SD" in (uninterrupted / "docs" / "README.md").read_text()


def test_data_loader_workers_see_the_new_targets_and_the_schedule_restarts(exams, tmp_path):
    plain = {"inserts": 0.0, "thin_share": 1.0, "rounds": 2, "workers": 2}
    get_component, run = create_training(exams, tmp_path / "out", **plain)
    labels, rates = [], []

    @get_component("train#trainer").on(Events.ITERATION_COMPLETED)
    def record_step(engine):
        labels.append(engine.state.batch["label"].numpy())
        rates.append(get_component("optimizer").param_groups[0]["lr"])

    run()
    first_round = load_network(tmp_path / "out-work" / "rounds" / "round-1")
    denoised = np.concatenate(
        [
            targets.denoise_slab(first_round, open_cached(p), use_context=True)
            for p in get_component("train#source")._noisy_paths
        ]
    )
    # Mirroring moves a patch's pixels, so it is identified by its sum.
    sums = np.lib.stride_tricks.sliding_window_view(denoised, (16, 16), axis=(2, 3)).sum((4, 5), dtype=float)
    for step, batch in enumerate(labels):
        for label in batch:
            nearest = np.abs(sums - label.sum((1, 2), dtype=float)[:, None, None]).max(axis=1).min()
            assert (nearest < 0.1) == (step >= 4)
    assert rates[:4] == rates[4:]


def test_training_stops_when_the_noise_is_stable(exams, tmp_path, monkeypatch):
    mock_drift(monkeypatch, *(Drift(sd, 0.0, 1.0, None) for sd in (52, 42, 41.5, 30)))
    train_bundle(exams, tmp_path / "out", rounds=5, stable_change=0.02, steps=1)
    assert len(get_round_hashes(tmp_path / "out")) == 3


def test_a_round_that_drifts_is_never_accepted_even_after_resuming(exams, uninterrupted, tmp_path, monkeypatch, capsys):
    mock_drift(monkeypatch, Drift(52, 0.0, 1.0, None), Drift(40, 113.0, 1.0, "regions near 1200 HU shifted by +113 HU"))
    assert (
        [train_bundle(exams, tmp_path / "out")]
        == get_round_hashes(tmp_path / "out")
        == get_round_hashes(uninterrupted)[:1]
    )
    assert "rejected, since regions near 1200 HU" in capsys.readouterr().err
    assert train_bundle(exams, tmp_path / "out", resume=True) == get_round_hashes(uninterrupted)[0]


def test_no_bundle_is_written_if_the_first_round_drifts(exams, tmp_path, monkeypatch):
    mock_drift(monkeypatch, Drift(52, 0.0, 0.1, "materials merged"))
    with pytest.raises(MonaictError, match=r"first round drifted \(materials merged"):
        train_bundle(exams, tmp_path / "out", steps=1)
    assert not (tmp_path / "out").exists()


def test_a_round_that_learns_nothing_ends_the_training_and_says_so(exams, tmp_path, capsys):
    get_component, run = create_training(exams, tmp_path / "out", steps=1)
    get_component("optimizer").register_step_pre_hook(lambda optimizer, *_: optimizer.zero_grad(set_to_none=False))
    run()
    assert "Round 1 returns its input unchanged" in capsys.readouterr().err
    assert [train_bundle(exams, tmp_path / "out", steps=1, resume=True)] == get_round_hashes(tmp_path / "out")


def test_a_round_that_diverges_leaves_the_last_checked_one(exams, uninterrupted, tmp_path):
    get_component, run = create_training(exams, tmp_path / "out")
    weights = next(get_component("network").parameters()).data
    get_component("train#trainer").add_event_handler(Events.ITERATION_STARTED(once=7), lambda: weights.fill_(torch.nan))
    with pytest.raises(MonaictError, match="diverged"):
        run()
    assert compute_model_hash(load_network(tmp_path / "out")) == get_round_hashes(uninterrupted)[0]


def test_a_run_interrupted_in_a_refresh_resumes_to_the_same_weights(exams, uninterrupted, tmp_path, monkeypatch):
    calls, denoise_slab = [], targets.denoise_slab

    def fail_on_second_slab(network, noisy, **options):
        calls.append(1)
        if len(calls) == 2:
            raise SystemExit
        return denoise_slab(network, noisy, **options)

    monkeypatch.setattr(targets, "denoise_slab", fail_on_second_slab)
    with pytest.raises(SystemExit):
        train_bundle(exams, tmp_path / "out")
    assert train_bundle(exams, tmp_path / "out", resume=True) == compute_model_hash(load_network(uninterrupted))
    assert len(calls) == 2 * 3 + 1  # Two refreshes of three slabs, and the slab that was interrupted.


def test_ordinary_ct_trains_the_one_channel_network_alone(tmp_path):
    write_vmi(tmp_path / "ct", 70, create_vmi(70, slices=24), tagged=False)
    train_bundle(tmp_path / "ct", tmp_path / "out", rounds=1)
    network, hu = load_network(tmp_path / "out"), torch.tensor(create_vmi(70, slices=2))[None]
    assert network.guided is None and torch.equal(network(hu), network(hu[:, :1]))


def test_the_papers_recipe_is_the_plain_iteration(exams, tmp_path, monkeypatch):
    get_component, run = create_training(exams, tmp_path / "out", ("train.json", "paper.json"), steps=1, rounds=2)
    assert get_component("train#dataset")[0]["image"].shape == (3, 1, 16, 16)
    mock_drift(monkeypatch, *[Drift(50, 113.0, 0.1, "drift")] * 2)
    run()
    assert len(get_round_hashes(tmp_path / "out")) == 2
    assert load_network(tmp_path / "out").anchor is None
    paper = open_bundle("pkaid_net", ["train.json", "paper.json"], output_dir=tmp_path / "o").get_parsed_content
    assert paper("schedule").steps * paper("batch_size") == 144_000 and len(paper("validate#dataset")) == 16_000
    assert (paper("schedule").learning_rate, paper("schedule").final_learning_rate) == (1e-3, 1e-5)


def build_command(*configs, **settings):
    files = [str(get_bundle_directory("pkaid_net") / "configs" / name) for name in ("train.json", *configs)]
    flags = [text for name, value in settings.items() for text in (f"--{name}", str(value))]
    return ["-m", "monai.bundle", "run", "training", "--config_file", str(files), *flags]


@pytest.mark.slow
def test_a_run_killed_at_random_moments_resumes_to_the_same_weights(exams, tmp_path):
    settings = QUICK_SETTINGS | {"steps": 12, "save_interval_s": 0.0}
    expected, output = train_bundle(exams, tmp_path / "whole", **settings), tmp_path / "out"
    arguments = [sys.executable, *build_command(dataset_dir=exams, output_dir=output, resume=True, **settings)]
    rng = random.Random(0)
    for log_prefix, pause_s in (("Step 0", 0.3), ("Round 1", 0.06), ("Step 0", 0.2), ("Round 2", 0.06)):
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
            next((line for line in process.stderr if line.startswith((log_prefix, "Round"))), None)
            time.sleep(rng.uniform(0, pause_s))
            process.send_signal(signal.SIGKILL)
    subprocess.run(arguments, check=True, capture_output=True)
    assert compute_model_hash(load_network(output)) == expected


@pytest.mark.slow
def test_two_ranks_share_each_refresh_and_end_with_equal_weights_and_targets(exams, tmp_path):
    output = tmp_path / "out"
    overlay = tmp_path / "report.json"
    tensors = "[*@network.parameters(), *@validate#evaluator.network.state_dict().values()]"
    state = f"[[p.sum().item() for p in {tensors}], str(@train#source._signal_paths)]"
    dump = f"$torch.save({state}, r'{tmp_path}/rank%d.pt' % torch.distributed.get_rank())"
    overlay.write_text(json.dumps({"training": ["@start", "$@train#trainer.run()", "$@train#source.prepare()", dump]}))
    settings = QUICK_SETTINGS | {"batch_size": 4}  # Batch norm needs two samples on each rank.
    arguments = build_command("multi_gpu_train.json", overlay, dataset_dir=exams, output_dir=output, **settings)
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([*launch, "--nproc_per_node=2", *arguments], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert torch.load(tmp_path / "rank0.pt") == torch.load(tmp_path / "rank1.pt")
    assert len(get_round_hashes(output)) == 3


@pytest.mark.slow
def test_training_with_no_data_completes_three_rounds_on_phantoms(tmp_path):
    subprocess.run([sys.executable, *build_command(output_dir=tmp_path / "out")], check=True)
    assert len(get_round_hashes(tmp_path / "out")) == 3
