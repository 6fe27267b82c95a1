"""Export of a training's result as a bundle."""

import logging
from pathlib import Path

import ignite.distributed as idist

from monaict.engines import StepTrainer, TrainingEvents
from monaict.models import write_bundle

logger = logging.getLogger(__name__)


class BundleExportHandler:
    """Writes the selected weights as a complete bundle when training completes, stops early or diverges."""

    def __init__(self, *, output_dir: str | Path) -> None:
        self.output_dir = output_dir

    def attach(self, trainer: StepTrainer) -> None:
        if idist.get_rank() == 0:
            trainer.add_event_handler(TrainingEvents.TRAINING_FINISHED, self._export_bundle)

    def _export_bundle(self, trainer: StepTrainer) -> None:
        state, summary = trainer.state, trainer.state.summary
        model = state.accepted_model or state.best_model
        if summary is None:
            summary = (
                f"Validation {state.key_metric_name}: {model.score:.2f}, from {model.initial_score:.2f} at the start."
            )
            if model.step == 0:
                summary += " No step validated better than the initial weights, so those were kept."
        fields = {**state.model_card_fields, "Training steps": state.iteration, "Result": summary}
        write_bundle(trainer.create_network(model), self.output_dir, fields)
        logger.info("Wrote the bundle %s. %s", self.output_dir, summary)
