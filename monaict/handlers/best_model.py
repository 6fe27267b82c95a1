"""Selection of the best validated weights, and detection of divergence."""

import logging
import math
from typing import Any, NoReturn

import ignite.distributed as idist
from ignite.engine import Events

from monaict.engines import DivergedError, ModelSnapshot, StepTrainer, TrainingEvents

logger = logging.getLogger(__name__)

# Reading the loss synchronizes with the GPU, so it is not done in every step.
_LOSS_CHECK_INTERVAL = 10
# Training has diverged if the validation metric falls more than this many dB below its best value.
_DIVERGENCE_THRESHOLD_DB = 20.0


class BestModelHandler:
    """Keeps `trainer.state.best_model` at the round's best validated weights, and raises `DivergedError`.

    The evaluator's key metric must be in dB, with higher values better.

    Args:
        fall_back: the round's initial weights are a candidate, so a round never ends worse than it started. Disable
            it for a training that trades validation score for another objective.
    """

    def __init__(self, *, fall_back: bool = True) -> None:
        self.fall_back = fall_back

    def attach(self, trainer: StepTrainer) -> None:
        self._state = trainer.state
        trainer.add_event_handler(TrainingEvents.VALIDATION_COMPLETED, self._select_best_model)
        trainer.add_event_handler(Events.ITERATION_COMPLETED(every=_LOSS_CHECK_INTERVAL), self._check_loss)

    def _check_loss(self, trainer: StepTrainer) -> None:
        if not math.isfinite(idist.all_reduce(float(self._state.output[0]["loss"]))):
            self._raise_diverged(trainer)

    def _select_best_model(self, trainer: StepTrainer) -> None:
        state, step = self._state, trainer.schedule.step
        score, best = float(state.metrics[state.key_metric_name]), state.best_model if step else None
        if best is None or score > best.score - (0 if self.fall_back or best.step else _DIVERGENCE_THRESHOLD_DB):
            network: Any = trainer.evaluator.network  # type: ignore[attr-defined]
            weights = {name: tensor.detach().to("cpu", copy=True) for name, tensor in network.state_dict().items()}
            best = state.best_model = ModelSnapshot(weights, step, score, best.initial_score if best else score)
            state.best_metric, state.best_metric_epoch = score, state.epoch
        if idist.get_rank() == 0:
            logger.info("Step %d: validation %s %.2f (best %.2f).", step, state.key_metric_name, score, best.score)
        if step and not score > best.score - _DIVERGENCE_THRESHOLD_DB:
            self._raise_diverged(trainer)

    def _raise_diverged(self, trainer: StepTrainer) -> NoReturn:
        raise DivergedError(
            f"Training diverged by step {trainer.schedule.step}, and the best earlier weights were exported. "
            "Train again with a lower learning_rate."
        )

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self._state.best_model))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state.best_model = ModelSnapshot(**state)
