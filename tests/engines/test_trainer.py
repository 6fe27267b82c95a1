import itertools

import pytest
import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedEvaluator
from monai.handlers import StatsHandler
from monai.inferers import SimpleInferer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

from monaict.engines import StepTrainer, TrainingScheduler
from monaict.handlers import EMAHandler, create_averaged_network

SAMPLE = {"image": torch.ones(1, 3, 4, 4), "label": torch.zeros(1, 3, 4, 4), "weight": torch.tensor(2.0)}


def create_trainer(loss_function=torch.nn.functional.mse_loss, **arguments):
    network = torch.nn.Conv3d(1, 1, 1)
    averaged_network, loader = create_averaged_network(network), DataLoader([SAMPLE] * 2, batch_size=2)
    optimizer = torch.optim.SGD(network.parameters())
    return StepTrainer(
        device="cpu",
        max_epochs=1,
        train_data_loader=itertools.cycle(loader),
        network=network,
        optimizer=optimizer,
        loss_function=loss_function,
        inferer=SimpleInferer(),
        schedule=TrainingScheduler(optimizer=optimizer, learning_rate=0.1, final_learning_rate=0.1, steps=3),
        evaluator=SupervisedEvaluator("cpu", loader, averaged_network, decollate=False),
        train_handlers=[EMAHandler(network=network, averaged_network=averaged_network, decay=0.9)],
        **arguments,
    )


def test_a_step_fires_monais_events_and_builds_monais_output():
    trainer, keys = create_trainer(), []
    for name in ("FORWARD", "LOSS", "BACKWARD", "MODEL"):
        trainer.add_event_handler(IterationEvents[f"{name}_COMPLETED"], lambda: keys.append(set(trainer.state.output)))
    trainer.run()
    all_keys = {"image", "label", "pred", "loss"}
    assert keys == [all_keys - {"loss"}, all_keys, all_keys, all_keys] * 3
    assert [set(sample) for sample in trainer.state.output] == [all_keys] * 2
    assert trainer.state.output[1]["pred"].shape == (1, 3, 4, 4)
    assert not trainer.state.output[1]["pred"].requires_grad


@pytest.mark.filterwarnings("ignore:ignoring non-scalar", "ignore:the effective log level")
def test_a_stats_handler_with_default_arguments_logs_the_loss(caplog, monkeypatch):
    trainer, handler = create_trainer(), StatsHandler()
    monkeypatch.setattr(handler.logger, "handlers", [caplog.handler])
    caplog.set_level("INFO", handler.logger.name)
    handler.attach(trainer)
    trainer.run()
    assert f"Iter: 3/3 -- loss: {trainer.state.output[0]['loss']:.4f}" in caplog.text


def test_the_loss_receives_its_keys_from_the_transformed_batch():
    calls = []

    def compute_loss(pred, label, *, image, weight):
        calls.append((label.mean().item(), image.mean().item(), weight.tolist()))
        return pred.mean()

    def add_one(batch):
        return {key: value + 1 for key, value in batch.items()}

    create_trainer(compute_loss, loss_keys=["image", "weight"], batch_transform=add_one).run()
    assert calls == [(1.0, 2.0, [3.0, 3.0])] * 3


@pytest.mark.parametrize("max_gradient_norm", [None, 1.0])
def test_with_loss_scaling_an_overflow_changes_no_weight_and_lowers_the_scale(max_gradient_norm):
    factors, weights = iter([1.0, torch.inf, 1.0]), []
    trainer = create_trainer(lambda pred, _: pred.mean() * next(factors), max_gradient_norm=max_gradient_norm)
    trainer.loss_scaler = torch.amp.GradScaler("cpu", init_scale=256.0)
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: weights.append(trainer.network.weight.item()))
    trainer.run()
    assert weights[1] == weights[0]
    assert weights[1] - weights[2] == pytest.approx(0.1 / 2**0.5 if max_gradient_norm else 0.1, rel=1e-4)
    assert trainer.loss_scaler.get_scale() == 128


def test_a_step_reads_no_tensor_value_and_so_does_not_wait_for_a_gpu():
    operations = set()

    class OperationRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, _types, arguments=(), keywords=None):
            operations.add(operation.name())
            return operation(*arguments, **keywords or {})

    trainer, recorder = create_trainer(max_gradient_norm=1.0), OperationRecorder()
    trainer.schedule.val_interval = 3
    trainer.loss_scaler = torch.amp.GradScaler("cpu")
    trainer.add_event_handler(Events.ITERATION_STARTED(once=2), lambda: recorder.__enter__())
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=2), lambda: recorder.__exit__(None, None, None))
    trainer.run()
    assert "aten::convolution_backward" in operations
    assert not operations & {"aten::_local_scalar_dense", "aten::item", "aten::is_nonzero", "aten::nonzero"}
