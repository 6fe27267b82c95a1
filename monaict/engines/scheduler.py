"""The length of a training run, and its learning rate at each step."""

import logging
import math
import time
from typing import Any

import ignite.distributed as idist
import torch
from ignite.engine import Engine, Events

from monaict.utils.errors import MonaictError
from monaict.utils.progress import Progress

logger = logging.getLogger(__name__)

# With a time budget, the step count is fixed after this fraction of one round's time.
_TIMED_FRACTION = 0.06
# The first steps also compile kernels and start workers.
_UNTIMED_STEP_COUNT = 3
_MAX_VALIDATION_TIME_FRACTION = 0.2
_STATE_KEYS = ("round", "step", "steps", "decay_start_step", "minutes", "validation_count", "stopped")


class TrainingScheduler:
    """Counts steps and rounds (a round is one Ignite epoch), ends each round, and sets the learning rate.

    In every round the learning rate rises over `warmup_steps`, and follows a half cosine to `final_learning_rate`.

    Args:
        steps: steps per round, unless `minutes` is given. With neither, the budget is `default_minutes`.
        minutes: the time budget of the whole run. The first steps are timed, and then a step count is fixed and stored.
        val_interval: steps between validations; by default a round has `validation_count` validations.
        reserved_fraction: the fraction of the time budget that is reserved for work between rounds.
    """

    def __init__(
        self,
        *,
        optimizer: torch.optim.Optimizer,
        learning_rate: float,
        final_learning_rate: float,
        steps: int | None = None,
        minutes: float | None = None,
        default_minutes: float = 20.0,
        rounds: int = 1,
        warmup_steps: int = 0,
        val_interval: int | None = None,
        validation_count: int = 8,
        reserved_fraction: float = 0.0,
    ) -> None:
        positive_arguments = {
            "steps": steps,
            "minutes": minutes,
            "rounds": rounds,
            "val_interval": val_interval,
            "validation_count": validation_count,
            "learning_rate": learning_rate,
        }
        for name, value in positive_arguments.items():
            if value is not None and not 0 < value < math.inf:
                raise MonaictError(f"{name} must be positive and finite, got {value}.")
        self.optimizer, self.warmup_steps = optimizer, warmup_steps
        self.learning_rate, self.final_learning_rate = learning_rate, final_learning_rate
        self.minutes, self.rounds, self.reserved_fraction = minutes or default_minutes, rounds, reserved_fraction
        self.val_interval, self.validation_count = val_interval, validation_count
        self.steps = None if minutes else steps
        self.round = self.step = self.decay_start_step = 0
        self.stopped = False
        self.validation_duration_s = 0.0
        self._creation_time = time.monotonic()
        self._step_times: list[float] = []
        self._progress: Progress | None = None

    @property
    def round_done(self) -> bool:
        return self.steps is not None and self.step >= self.steps

    @property
    def validation_due(self) -> bool:
        if self.steps is None:
            return False
        interval = self.val_interval or math.ceil(self.steps / self.validation_count)
        return self.round_done or self.step % interval == 0

    def compute_learning_rate(self) -> float:
        start = self.decay_start_step
        phase = 0.0 if self.steps is None else max(self.step - start, 0) / max(self.steps - start, 1)
        amplitude = self.learning_rate - self.final_learning_rate
        rate = self.final_learning_rate + amplitude * (1 + math.cos(math.pi * phase)) / 2
        return rate * min(1.0, (self.step + 1) / (self.warmup_steps + 1))

    def attach(self, engine: Engine) -> None:
        """Drive `engine`'s steps. The engine's owner calls `advance_round` after each epoch."""
        engine.add_event_handler(Events.ITERATION_STARTED, self._set_learning_rate)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._count_step)

    def advance_round(self) -> None:
        self.round, self.step, self.decay_start_step = self.round + 1, 0, 0
        self.close_progress()

    def close_progress(self) -> None:
        if self._progress:
            self._progress.close()
        self._progress = None

    def _set_learning_rate(self) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.compute_learning_rate()

    def _count_step(self, engine: Engine) -> None:
        self.step += 1
        if self.steps is None:
            self._time_step()
        engine.state.epoch_length = self.steps
        if self.steps is not None and idist.get_rank() == 0:
            label = "Training" if self.rounds == 1 else f"Training round {self.round + 1}"
            self._progress = self._progress or Progress(label, self.steps, done=self.step - 1)
            self._progress.advance()
        if self.round_done:
            engine.terminate_epoch()

    def _time_step(self) -> None:
        self._step_times.append(time.monotonic())
        times, budget_s, steps = self._step_times[_UNTIMED_STEP_COUNT - 1 :], 60 * self.minutes, 0
        if len(times) > 2 and times[-1] - times[0] >= _TIMED_FRACTION * budget_s / self.rounds:
            step_s = (times[-1] - times[0]) / (len(times) - 1)
            round_s = (budget_s * (1 - self.reserved_fraction) - (times[-1] - self._creation_time)) / self.rounds
            if self.val_interval:
                step_s += self.validation_duration_s / self.val_interval
            else:
                max_count = int(_MAX_VALIDATION_TIME_FRACTION * round_s / max(self.validation_duration_s, 1e-3))
                self.validation_count = max(1, min(self.validation_count, max_count))
                round_s -= self.validation_count * self.validation_duration_s
            steps = max(self.step + 1, self.step // self.rounds + int(round_s / step_s))
        counts = idist.broadcast(torch.tensor([steps, self.validation_count]))
        steps, self.validation_count = torch.as_tensor(counts).tolist()
        if steps:
            self.steps, self.decay_start_step = steps, self.step
            if idist.get_rank() == 0:
                logger.info("%g minutes allow %d steps%s.", self.minutes, steps, " per round" * (self.rounds > 1))

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STATE_KEYS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _STATE_KEYS:
            setattr(self, name, state[name])
