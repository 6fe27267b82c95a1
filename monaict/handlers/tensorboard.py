"""TensorBoard logging."""

from pathlib import Path

import ignite.distributed as idist
from ignite.engine import Events

from monaict.engines import StepTrainer, TrainingEvents

_LOSS_INTERVAL = 10


class TensorBoardHandler:
    """Logs the loss, the learning rate and every validation metric against the global step.

    Unlike MONAI's `TensorBoardStatsHandler`, it creates no directory until training has started, and on resumption it
    purges the events that follow the checkpoint.
    """

    def __init__(self, *, log_dir: str | Path) -> None:
        self.log_dir = log_dir

    def attach(self, trainer: StepTrainer) -> None:
        if idist.get_rank() == 0:
            trainer.add_event_handler(Events.STARTED, self._open_writer)
            trainer.add_event_handler(Events.ITERATION_COMPLETED(every=_LOSS_INTERVAL), self._write_step)
            trainer.add_event_handler(TrainingEvents.VALIDATION_COMPLETED, self._write_validation)

    def _open_writer(self, trainer: StepTrainer) -> None:
        from torch.utils.tensorboard import SummaryWriter

        writer = SummaryWriter(str(self.log_dir), purge_step=trainer.state.iteration + 1, flush_secs=10)
        self._writer = trainer.exit_stack.enter_context(writer)

    def _write_step(self, trainer: StepTrainer) -> None:
        step = trainer.state.iteration
        self._writer.add_scalar("train/loss", trainer.state.output[0]["loss"], step)
        self._writer.add_scalar("train/learning_rate", trainer.optimizer.param_groups[0]["lr"], step)

    def _write_validation(self, trainer: StepTrainer) -> None:
        for name, value in trainer.evaluator.state.metrics.items():
            self._writer.add_scalar(f"validation/{name}", value, trainer.state.iteration)
        self._writer.flush()
