"""The events and state through which training handlers cooperate, whatever their order in the handler list."""

from dataclasses import dataclass

import torch
from ignite.engine import EventEnum

from monaict.utils.errors import MonaictError


class TrainingEvents(EventEnum):
    """Events that `StepTrainer` fires in addition to Ignite's `Events` and MONAI's `IterationEvents`.

    Attributes:
        SETUP: before `Events.STARTED`. Checkpoints are restored here, and `trainer.exit_stack` is open from here on.
        VALIDATION_COMPLETED: `trainer.state.metrics` holds the metrics of `trainer.evaluator.network`.
        ROUND_COMPLETED: after the last validation of a round, including a round that an early stop truncated.
        STATE_SETTLED: every handler has processed the step or round, so a checkpoint of them is consistent.
        TRAINING_FINISHED: after the run has completed, stopped early or diverged.
    """

    SETUP = "setup"
    VALIDATION_COMPLETED = "validation_completed"
    ROUND_COMPLETED = "round_completed"
    STATE_SETTLED = "state_settled"
    TRAINING_FINISHED = "training_finished"


@dataclass(frozen=True)
class ModelSnapshot:
    """The weights at `step` of a round, their validation `score`, and the score at the start of that round."""

    weights: dict[str, torch.Tensor]
    step: int
    score: float
    initial_score: float


class DivergedError(MonaictError):
    """The loss is not finite, or the validation metric has collapsed. The best weights so far are still exported."""
