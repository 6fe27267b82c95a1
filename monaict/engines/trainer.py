"""The Ignite trainer of both bundles."""

import copy
import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import ignite.distributed as idist
import torch
from ignite.engine import Events
from ignite.utils import apply_to_tensor
from monai.data import decollate_batch
from monai.engines import Evaluator, IterationEvents, SupervisedTrainer
from monai.handlers import EarlyStopHandler
from monai.inferers import Inferer
from monai.utils import CommonKeys

from monaict.engines.events import DivergedError, ModelSnapshot, TrainingEvents
from monaict.engines.scheduler import TrainingScheduler
from monaict.utils.errors import MonaictError

Batch = dict[str, torch.Tensor]


class StepTrainer(SupervisedTrainer):
    """MONAI's trainer with step-based rounds (Ignite epochs), validation, gradient clipping and exact resumption.

    A step computes `loss_function(inferer(batch["image"], network), batch["label"], **batch[loss_keys])` without
    synchronizing with the GPU. As in MONAI, `state.output` is a dictionary of image, label, pred and loss during the
    `IterationEvents`, and a list of per-sample dictionaries afterwards. The network applies mixed precision itself,
    keeping CT numbers in float32; the trainer only scales the loss.

    Handlers share data through `state`: `metrics` (the last validation), `best_model` (the current round's best
    `ModelSnapshot`), `accepted_model` (that of the last round to pass a handler's checks, if any checks rounds),
    `summary` (a description of those rounds) and `model_card_fields`.

    Args:
        schedule: ends each round, sets the learning rate and determines when `evaluator` runs.
        val_handlers: the evaluator's handlers. An `EarlyStopHandler` here or in `train_handlers` is given this trainer,
            which a config cannot do without a circular reference.
        loss_keys: batch entries to pass to `loss_function` as keyword arguments.
        batch_transform: maps each training batch, after its transfer to `device`.
        model_card_fields: rows of the exported model card. They must contain no path and no patient details.
    """

    def __init__(
        self,
        *,
        device: torch.device | str,
        max_epochs: int,
        train_data_loader: Iterable,
        network: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_function: Callable,
        inferer: Inferer,
        schedule: TrainingScheduler,
        evaluator: Evaluator,
        train_handlers: Sequence,
        val_handlers: Sequence = (),
        loss_keys: Sequence[str] = (),
        batch_transform: Callable[[Batch], Batch] | None = None,
        max_gradient_norm: float | None = None,
        model_card_fields: dict[str, object] | None = None,
    ) -> None:
        super().__init__(
            device=device,
            max_epochs=max_epochs,
            train_data_loader=train_data_loader,
            network=network,
            optimizer=optimizer,
            loss_function=loss_function,
            inferer=inferer,
            event_names=[TrainingEvents],
            decollate=False,
        )
        self.schedule, self.evaluator, self.max_gradient_norm = schedule, evaluator, max_gradient_norm
        self.loss_keys, self.batch_transform = loss_keys, batch_transform
        self.loss_scaler = torch.amp.GradScaler(enabled=self.state.device.type == "cuda", init_scale=256.0)
        self.exit_stack = ExitStack()
        self.state.key_metric_name = evaluator.state.key_metric_name
        self.state.best_model = self.state.accepted_model = self.state.summary = None
        self.state.model_card_fields = dict(model_card_fields or {})

        # Ignite calls handlers in order of registration: these precede, and STATE_SETTLED follows, all listed handlers.
        schedule.attach(self)
        self.add_event_handler(Events.EPOCH_STARTED, self._start_round)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._validate_if_due)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._complete_round)
        self.add_event_handler(Events.TERMINATE, self._stop_early)
        for handler in train_handlers:
            handler.attach(self)
        for event in (Events.ITERATION_COMPLETED, Events.EPOCH_COMPLETED, Events.TERMINATE):
            self.add_event_handler(event, self._fire_state_settled)
        for handler in (*train_handlers, *val_handlers):
            if isinstance(handler, EarlyStopHandler):
                handler.set_trainer(self)

    def run(self) -> None:  # type: ignore[override]
        try:
            with self.exit_stack as stack:
                self.logger.addFilter(_is_handler_record)
                stack.callback(self.logger.removeFilter, _is_handler_record)
                # The patch size is constant, so cuDNN's algorithm search runs only once.
                stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
                torch.backends.cudnn.benchmark = True
                stack.callback(self.schedule.close_progress)
                self.fire_event(TrainingEvents.SETUP)
                try:
                    # Ignite would restart a finished run.
                    if not self.schedule.stopped and self.schedule.round < self.state.max_epochs:
                        super().run()
                except DivergedError:
                    self.fire_event(TrainingEvents.TRAINING_FINISHED)
                    raise
                self.fire_event(TrainingEvents.TRAINING_FINISHED)
        except OSError as error:
            raise MonaictError(
                f"I/O error on {error.filename or 'the training output'}: {error.strerror}. "
                "Fix the error and rerun with `resume`."
            ) from error

    def stop_after_round(self) -> None:
        """Make the current round the last one, also for a run that is resumed."""
        self.schedule.stopped, self.state.max_epochs = True, self.state.epoch

    def create_network(self, snapshot: ModelSnapshot) -> Any:
        """Return a copy of the evaluator's network with the weights of `snapshot`."""
        network = copy.deepcopy(self.evaluator.network)  # type: ignore[attr-defined]
        network.load_state_dict(snapshot.weights)
        return network

    def _iteration(self, engine: SupervisedTrainer, batchdata: Batch) -> list[dict]:  # type: ignore[override]
        batch = {key: value.to(self.state.device, non_blocking=True) for key, value in batchdata.items()}
        if self.batch_transform is not None:
            batch = self.batch_transform(batch)
        output = self.state.output = {key: batch[key] for key in (CommonKeys.IMAGE, CommonKeys.LABEL)}
        self.network.train()
        self.optimizer.zero_grad()
        output[CommonKeys.PRED] = self.inferer(output[CommonKeys.IMAGE], self.network)
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        loss_arguments = {key: batch[key] for key in self.loss_keys}
        loss = self.loss_function(output[CommonKeys.PRED], output[CommonKeys.LABEL], **loss_arguments)
        output[CommonKeys.LOSS] = loss.mean()
        self.fire_event(IterationEvents.LOSS_COMPLETED)
        self.loss_scaler.scale(output[CommonKeys.LOSS]).backward()
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        self._update_weights()
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        # MONAI's own decollation would copy the loss to the host.
        tensors: Any = apply_to_tensor(output, torch.Tensor.detach)
        loss = tensors.pop(CommonKeys.LOSS)
        return [{**sample, CommonKeys.LOSS: loss} for sample in decollate_batch(tensors, detach=False)]

    def _update_weights(self) -> None:
        """Step the optimizer. `GradScaler.step` synchronizes to skip an overflow; here its gradient is zeroed."""
        parameters = [parameter for parameter in self.network.parameters() if parameter.grad is not None]
        self.loss_scaler.unscale_(self.optimizer)
        if self.max_gradient_norm or self.loss_scaler.is_enabled():
            # If the norm is not finite, clipping leaves every gradient element zero or NaN.
            torch.nn.utils.clip_grad_norm_(parameters, self.max_gradient_norm or math.inf)
        if self.loss_scaler.is_enabled():
            for parameter in parameters:
                parameter.grad.nan_to_num_(0.0, 0.0, 0.0)  # type: ignore[union-attr]
        self.optimizer.step()
        self.loss_scaler.update()

    def _start_round(self) -> None:
        if self.schedule.step == 0:
            self._run_validation()

    def _validate_if_due(self) -> None:
        if self.schedule.validation_due:
            self._run_validation()

    def _run_validation(self) -> None:
        evaluator: Any = self.evaluator
        if prepare := getattr(evaluator.data_loader.dataset, "prepare", None):
            prepare()  # Filling the cache must not count as validation time.
        start_time = time.monotonic()
        # Batch-norm statistics differ between ranks, and all ranks must select the same weights.
        for buffer in evaluator.network.buffers():
            buffer.copy_(torch.as_tensor(idist.broadcast(buffer)))
        evaluator.run(max(self.state.iteration, 1))
        self.schedule.validation_duration_s = time.monotonic() - start_time
        self.state.metrics.update(evaluator.state.metrics)
        self.fire_event(TrainingEvents.VALIDATION_COMPLETED)

    def _complete_round(self) -> None:
        self.fire_event(TrainingEvents.ROUND_COMPLETED)
        self.schedule.advance_round()

    def _stop_early(self) -> None:
        self.stop_after_round()
        if self.schedule.step > 0:
            if not self.schedule.validation_due:
                self._run_validation()
            self._complete_round()

    def _fire_state_settled(self) -> None:
        # A round's last step is settled only together with the work that ends the round.
        if not self.schedule.round_done:
            self.fire_event(TrainingEvents.STATE_SETTLED)

    def get_training_state(self) -> dict[str, Any]:
        """Return everything in the trainer that the next step depends on."""
        components = {name: component.state_dict() for name, component in self._get_components().items()}
        return {"iteration": self.state.iteration, **components}

    def load_training_state(self, state: dict[str, Any]) -> None:
        for name, component in self._get_components().items():
            if state[name]:  # The loss scaler's state is empty in a checkpoint from a CPU.
                component.load_state_dict(state[name])
        self.state.iteration, self.state.epoch = state["iteration"], self.schedule.round

    def _get_components(self) -> dict[str, Any]:
        network = getattr(self.network, "module", self.network)
        return {"network": network, "optimizer": self.optimizer, "schedule": self.schedule, "scaler": self.loss_scaler}


def _is_handler_record(record: logging.LogRecord) -> bool:
    """Reject Ignite's own records, which repeat every exception. Stock handlers log through the same logger."""
    return record.module != "engine"
