"""Checkpoints from which a training resumes exactly."""

import logging
import signal
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
import ignite.distributed as idist
import torch

from monaict.engines import StepTrainer, TrainingEvents
from monaict.handlers.checkpoint_format import FORMAT_VERSION, load_training_checkpoint
from monaict.models import METADATA, get_network_config, validate_bundle_output
from monaict.utils.atomic import write_atomically
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)

_CHECKPOINT_NAME = "checkpoint.pt"
# These settings do not affect the trained weights, so they may differ on resumption.
_RUNTIME_SETTINGS = {"resume", "overwrite", "minutes", "device", "workers", "data_list", "save_interval_s", "imports"}


def get_work_directory(output_dir: str | Path) -> str:
    """Return the sibling of `output_dir` that holds a training's cache, TensorBoard logs and checkpoint."""
    output = Path(output_dir).resolve()
    return str(output.with_name(f"{output.name}-work"))


def read_resumed_settings(work_dir: str | Path, resume: bool) -> dict[str, Any] | None:
    """For configs: return the network settings of the checkpoint that will be resumed, or None."""
    path = Path(work_dir) / _CHECKPOINT_NAME
    return load_training_checkpoint(path)["network_settings"] if resume and path.exists() else None


class CheckpointHandler:
    """Locks the output, restores the last checkpoint, and saves one periodically, after each round and on a signal.

    Args:
        save_dict: components whose `state_dict`, of tensors and plain values, is saved with the trainer's state.
        settings, data_fingerprint: identify the run. Resumption with different values is refused.
    """

    def __init__(
        self,
        *,
        output_dir: str | Path,
        work_dir: str | Path,
        save_dict: Mapping[str, Any],
        settings: Mapping[str, Any],
        data_fingerprint: str,
        resume: bool,
        overwrite: bool,
        interval_s: float = 60.0,
    ) -> None:
        self.output_dir, self.path = Path(output_dir), Path(work_dir) / _CHECKPOINT_NAME
        self.save_dict, self.data_fingerprint = save_dict, data_fingerprint
        self.resume, self.overwrite, self.interval_s = resume, overwrite, interval_s
        self.settings = {
            name: value
            for name, value in settings.items()
            if name not in _RUNTIME_SETTINGS and not name.endswith(("_dir", "_root"))
        }
        self._signal_received = self._signal_handlers_installed = False

    def attach(self, trainer: StepTrainer) -> None:
        trainer.add_event_handler(TrainingEvents.SETUP, self._prepare_run)
        trainer.add_event_handler(TrainingEvents.STATE_SETTLED, self._save_if_due)

    def _prepare_run(self, trainer: StepTrainer) -> None:
        self._validate_output()
        if idist.get_rank() == 0:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                trainer.exit_stack.enter_context(filelock.FileLock(self.path.with_name("lock"), timeout=0))
            except filelock.Timeout:
                raise MonaictError(
                    f"Another training is writing {self.output_dir}; choose another output directory."
                ) from None
            if not self.resume:
                self.path.unlink(missing_ok=True)
        idist.barrier()
        if self.resume:
            self._restore_checkpoint(trainer)
        self._last_save_time = time.monotonic()

    def _validate_output(self) -> None:
        validate_bundle_output(self.output_dir)
        has_bundle, has_checkpoint = (self.output_dir / METADATA).exists(), self.path.exists()
        idist.barrier()
        if not self.overwrite and (has_bundle or has_checkpoint) and not (self.resume and has_checkpoint):
            advice = "set `resume` to continue it, or `overwrite`" if has_checkpoint else "set `overwrite`"
            raise MonaictError(f"{self.output_dir} already has a training; {advice} to replace it.")

    def _restore_checkpoint(self, trainer: StepTrainer) -> None:
        if not self.path.exists():
            logger.info("%s has no checkpoint, so training starts from step 0.", self.path.parent)
            return
        checkpoint = load_training_checkpoint(self.path)
        if checkpoint["data_fingerprint"] != self.data_fingerprint:
            raise MonaictError(f"The data has changed since {self.path} was saved; restore it, or set `overwrite`.")
        if differences := [
            f"{name} = {value} (now {self.settings[name]})"
            for name, value in checkpoint["settings"].items()
            if self.settings.get(name, value) != value
        ]:
            raise MonaictError(
                f"{self.path} was saved with {', '.join(differences)}; "
                "resume with the saved settings, or set `overwrite`."
            )
        trainer.state.model_card_fields.update(checkpoint["model_card_fields"])
        try:
            trainer.load_training_state(checkpoint["trainer"])
            for name, component in self.save_dict.items():
                component.load_state_dict(checkpoint["handlers"][name])
        except (KeyError, RuntimeError, ValueError) as error:
            raise MonaictError(
                f"{self.path} does not match this config's network, optimizer or handlers; "
                "resume with the config files and settings that it was saved with, or set `overwrite`."
            ) from error
        if idist.get_rank() == 0:
            logger.info("Resuming after step %d.", trainer.state.iteration)

    def _install_signal_handlers(self, trainer: StepTrainer) -> None:
        """Defer SIGINT and SIGTERM to the end of the step, until the run ends. A second signal is not deferred."""
        if self._signal_handlers_installed or threading.current_thread() is not threading.main_thread():
            return

        def record_signal(signal_number: int, _frame: object) -> None:
            self._signal_received = True
            if idist.get_world_size() == 1:  # torchrun repeats the terminal's signal.
                signal.signal(signal_number, signal.SIG_DFL)

        for signal_number in (signal.SIGINT, signal.SIGTERM):
            trainer.exit_stack.callback(signal.signal, signal_number, signal.signal(signal_number, record_signal))
        self._signal_handlers_installed = True

    def _save_if_due(self, trainer: StepTrainer) -> None:
        self._install_signal_handlers(trainer)  # Before the first step there is nothing to save.
        interrupted = bool(idist.all_reduce(int(self._signal_received)))
        is_due = trainer.schedule.step == 0 or time.monotonic() - self._last_save_time >= self.interval_s
        if (is_due or interrupted) and idist.get_rank() == 0 and _has_finite_parameters(trainer.network):
            self._save_checkpoint(trainer)
        if interrupted:
            idist.barrier()
            raise MonaictError(f"Stopped and saved after step {trainer.state.iteration}; set `resume` to continue.")

    def _save_checkpoint(self, trainer: StepTrainer) -> None:
        checkpoint = {
            "format_version": FORMAT_VERSION,
            "data_fingerprint": self.data_fingerprint,
            "settings": self.settings,
            "network_settings": get_network_config(trainer.evaluator.network)["settings"],  # type: ignore[attr-defined]
            "model_card_fields": {name: str(value) for name, value in trainer.state.model_card_fields.items()},
            "trainer": trainer.get_training_state(),
            "handlers": {name: component.state_dict() for name, component in self.save_dict.items()},
        }
        with write_atomically(self.path) as partial_path, partial_path.open("wb") as file:
            torch.save(checkpoint, file)
        self._last_save_time = time.monotonic()


def _has_finite_parameters(network: torch.nn.Module) -> bool:
    return all(parameter.isfinite().all() for parameter in network.parameters())
