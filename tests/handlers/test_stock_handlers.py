"""MONAI's handlers work among monaict's, and the result does not depend on the order of either."""

import logging

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monaict.models import compute_model_hash, load_network
from tests.workflows.training_builders import open_training, run_parsed_training, write_pairs, write_vmi_exams

pytestmark = pytest.mark.filterwarnings("ignore:the effective log level")


@pytest.fixture(scope="module", params=["redcnn", "pkaid_net"])
def open_small_training(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    data = (write_pairs if request.param == "redcnn" else write_vmi_exams)(directory / "data")
    settings = {"steps": 4, "val_interval": 2, "cache_dir": directory / "cache"}
    return lambda output, **overrides: open_training(request.param, data, output, **settings | overrides)


@pytest.fixture(scope="module")
def expected_hash(open_small_training, tmp_path_factory):
    output = tmp_path_factory.mktemp("reference") / "out"
    run_parsed_training(open_small_training(output))
    return compute_model_hash(load_network(output))


def create_stock_handlers(directory, score_expression):
    """Return the four handlers as a Model Zoo config would declare them."""
    loss = "$monai.handlers.from_engine(['loss'], first=True)"
    return [
        {"_target_": "StatsHandler", "name": "stock", "tag_name": "train_loss", "output_transform": loss},
        {"_target_": "TensorBoardStatsHandler", "log_dir": str(directory / "events"), "output_transform": loss},
        {"_target_": "EarlyStopHandler", "patience": 2, "score_function": score_expression, "epoch_level": False},
        {
            "_target_": "CheckpointSaver",
            "save_dir": str(directory),
            "save_dict": {"model": "@averaged_network"},
            "save_final": True,
            "final_filename": "final.pt",
            "save_key_metric": True,
            "key_metric_filename": "best.pt",
        },
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_stock_and_monaict_handlers_does_not_change_the_result(
    open_small_training, expected_hash, order, tmp_path, caplog, monkeypatch
):
    """Between the two orders, every handler comes both before and after every other."""
    caplog.set_level(logging.INFO, "stock")
    monkeypatch.setattr(logging.getLogger("stock"), "handlers", [caplog.handler])
    parser = open_small_training(tmp_path / "out")
    stock_handlers = create_stock_handlers(tmp_path, "$lambda engine: engine.state.iteration")
    parser["train#handlers"] = [*stock_handlers, *parser["train#handlers"]][::order]
    parser["validate#handlers"] = [
        {"_target_": "StatsHandler", "name": "stock", "iteration_log": False},
        {"_target_": "TensorBoardStatsHandler", "log_dir": str(tmp_path / "validation"), "iteration_log": False},
        stock_handlers[-1] | {"save_dir": str(tmp_path / "validation")},
    ][::order]
    trainer = run_parsed_training(parser)
    assert compute_model_hash(load_network(tmp_path / "out")) == expected_hash
    assert "Iter: 4/4 -- train_loss" in caplog.text and "Epoch[2] Metrics -- gain_db" in caplog.text
    assert len(EventAccumulator(str(tmp_path / "events")).Reload().Scalars("Loss")) == trainer.state.iteration
    assert (
        EventAccumulator(str(tmp_path / "validation")).Reload().Scalars("gain_db")[-1].step == trainer.state.iteration
    )
    for path in ("final.pt", "best.pt", "validation/best.pt"):
        assert torch.load(tmp_path / path).keys() == load_network(tmp_path / "out").state_dict().keys()


@pytest.mark.parametrize(("handler_list", "expected_steps"), [("train#handlers", 3), ("validate#handlers", 4)])
def test_an_early_stop_exports_a_validated_bundle_and_is_final(
    open_small_training, handler_list, expected_steps, tmp_path, capsys
):
    def train_with_constant_score(**settings):
        parser = open_small_training(tmp_path / "out", steps=9, **settings)
        early_stop = {"_target_": "EarlyStopHandler", "patience": 2, "score_function": "$lambda engine: 0.0"}
        parser[handler_list].insert(0, early_stop | {"epoch_level": handler_list == "validate#handlers"})
        assert run_parsed_training(parser).state.iteration == expected_steps
        return compute_model_hash(load_network(tmp_path / "out"))

    assert train_with_constant_score() == train_with_constant_score(resume=True)
    assert capsys.readouterr().err.count(f"Step {expected_steps}: validation") == 1
    assert f"| Training steps | `{expected_steps}` |" in (tmp_path / "out/docs/README.md").read_text()
