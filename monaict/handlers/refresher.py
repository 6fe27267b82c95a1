"""PKAID-Net's iterative-target refresher."""

import json
import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import numpy as np

from monaict.data.targets import IterativeTargetSampler, denoise_slab
from monaict.engines import ModelSnapshot, StepTrainer, TrainingEvents
from monaict.evaluation.drift import measure_drift
from monaict.models import write_bundle
from monaict.utils.atomic import write_atomically
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)


class TargetRefresher:
    """Checks each round's best model for drift, accepts it, and makes its output the next round's target.

    Training ends when the noise SD is stable, when a round drifts or removes no noise, or after the trainer's last
    round. `trainer.state.accepted_model` is the last accepted round, which is exported even if a later round diverges.

    The targets are a function of the accepted weights, which a checkpoint holds. They are computed when the next round
    starts, so an interrupted refresh resumes at the slab that it had reached.

    Args:
        sources: the training and validation samplers.
        rounds_dir: receives each accepted round as a bundle, and `rounds.json` with every round's measurements.
        stable_change: stop when a round changes the noise SD by less than this fraction.
        drift_slices: the number of slices of each source on which a round is measured.
        reject_drift: if false, drift is only reported, since the paper's iteration has no such check.
    """

    def __init__(
        self,
        *,
        sources: Sequence[IterativeTargetSampler],
        rounds_dir: str | Path,
        stable_change: float = 0.02,
        drift_slices: int = 16,
        reject_drift: bool = True,
    ) -> None:
        if drift_slices < 1:
            raise MonaictError(f"drift_slices must be at least 1, got {drift_slices}.")
        self.sources, self.rounds_dir = sources, Path(rounds_dir)
        self.stable_change, self.drift_slices, self.reject_drift = stable_change, drift_slices, reject_drift
        self.history: list[dict[str, Any]] = []

    def attach(self, trainer: StepTrainer) -> None:
        self._trainer = trainer
        trainer.add_event_handler(TrainingEvents.ROUND_COMPLETED, self._review_round)

    def _review_round(self, trainer: StepTrainer) -> None:
        model = trainer.state.best_model
        network = trainer.create_network(model)
        record = {"round": len(self.history) + 1, **self._measure_drift(network)}
        record["accepted"] = accepted = not (record["failure_reason"] and self.reject_drift)
        record |= {"best_step": model.step, "score": model.score, "initial_score": model.initial_score}
        change = abs(record["noise_sd_hu"] / self.history[-1]["noise_sd_hu"] - 1) if self.history else 1.0
        is_stable, is_identity = change < self.stable_change, self._is_identity(network)
        self.history.append(record)
        if idist.get_rank() == 0:
            self._write_round(network)
            logger.info(
                "Round %d: %s.%s",
                record["round"],
                _describe_round(record),
                " The noise is stable." * (accepted and is_stable),
            )
            if is_identity:
                logger.warning(
                    "Round %d returns its input unchanged, so training ends; train for longer.", record["round"]
                )
        if accepted:
            trainer.state.accepted_model = model
        elif trainer.state.accepted_model is None:
            raise MonaictError(
                f"The first round drifted ({record['failure_reason']}), so no bundle was written; "
                "train for longer, or with lower noise_weights."
            )
        if is_stable or is_identity or not accepted:
            trainer.stop_after_round()
        self._apply_history()

    def _measure_drift(self, network: Any) -> dict[str, Any]:
        drift = measure_drift(
            (noisy, denoise_slab(network, noisy[None])[0], neighbour)
            for source in self.sources
            for noisy, neighbour in source.select_drift_slices(self.drift_slices)
        )
        # Ranks on different hardware round differently, and must still agree.
        return json.loads(str(idist.broadcast(json.dumps(asdict(drift)))))

    def _is_identity(self, network: Any) -> bool:
        """Return whether `network` returns its input, as an untrained one does. The next round would have no noise."""
        slices = self.sources[0].select_drift_slices(self.drift_slices)
        return all(np.array_equal(denoise_slab(network, noisy[None])[0, 0], noisy[0]) for noisy, _ in slices)

    def _write_round(self, network: Any) -> None:
        if len(self.history) == 1:
            shutil.rmtree(self.rounds_dir, ignore_errors=True)
        if self.history[-1]["accepted"]:
            fields = self._trainer.state.model_card_fields | self._get_round_fields()
            write_bundle(network, self.rounds_dir / f"round-{len(self.history)}", fields)
        with write_atomically(self.rounds_dir / "rounds.json") as partial_path:
            partial_path.write_text(json.dumps(self.history, indent=2) + "\n", encoding="utf-8")

    def _get_round_fields(self) -> dict[str, str]:
        return {f"Round {record['round']}": _describe_round(record) for record in self.history}

    def _apply_history(self) -> None:
        state = self._trainer.state
        state.model_card_fields.update(self._get_round_fields())
        state.summary = _summarize_rounds(self.history)
        teacher = self._trainer.create_network(state.accepted_model)
        for source in self.sources:
            source.refresh(teacher)

    def state_dict(self) -> dict[str, Any]:
        model = self._trainer.state.accepted_model
        return {"history": self.history, "accepted_model": dict(vars(model)) if model else {}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history = state["history"]
        if self.history:
            self._trainer.state.accepted_model = ModelSnapshot(**state["accepted_model"])
            self._apply_history()


def _describe_round(record: Mapping[str, Any]) -> str:
    clauses = [f"noise SD {record['noise_sd_hu']:.1f} HU"]
    if record["level_shift_hu"] is None:
        clauses.append("drift not measured, for lack of adjacent slices with uniform regions")
    else:
        clauses.append(f"CT numbers shifted by {record['level_shift_hu']:+.1f} HU")
    if record["separation"] is not None:
        clauses.append(f"{record['separation']:.0%} of the difference between materials retained")
    if "score" in record:  # Format-1 checkpoints hold no scores of completed rounds.
        clauses.append(f"validation from {record['initial_score']:.2f} to {record['score']:.2f} dB on its own targets")
    if record["failure_reason"]:
        clauses.append(f"{'drifting' if record['accepted'] else 'rejected'}, since {record['failure_reason']}")
    return ", ".join(clauses)


def _summarize_rounds(history: Sequence[Mapping[str, Any]]) -> str:
    """Describe the whole run. Validation scores are omitted, since each round has different targets."""
    accepted = [record for record in history if record["accepted"]]
    noise_levels = ", ".join(f"{record['noise_sd_hu']:.1f}" for record in accepted)
    summary = (
        f"Exported round {accepted[-1]['round']} of {len(history)}. Noise SD by accepted round: {noise_levels} HU."
    )
    if all(record.get("best_step") == 0 for record in accepted):
        summary += " No step of these rounds validated better than the round's initial weights."
    return summary
