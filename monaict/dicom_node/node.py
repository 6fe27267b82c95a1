"""The node's life cycle, and the worker that denoises spooled series."""

import gc
import logging
import shutil
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from torch import nn

from monaict.dicom_node.forwarder import Forwarder
from monaict.dicom_node.receiver import Receiver
from monaict.dicom_node.results import stage_merged_series
from monaict.dicom_node.scheduler import POLL_INTERVAL_S, Scheduler
from monaict.dicom_node.settings import NodeSettings
from monaict.dicom_node.spool import Spool, SpooledSeries, Stage
from monaict.io import find_series, resolve_output_directory
from monaict.io.dicom.codes import derive_uid
from monaict.io.staging import translate_write_errors
from monaict.models import accepts_prior, compute_model_hash
from monaict.transforms.slab import ApplyStrengthd
from monaict.utils.atomic import write_atomically
from monaict.utils.errors import MonaictError
from monaict.utils.hashing import compute_digest
from monaict.workflows.denoise import denoise_files

logger = logging.getLogger(__name__)

FAILURE_REPORT_NAME = "monaict-failures.txt"
_WRITE_ERROR_TEXT = " cannot be written ("  # of `translate_write_errors`; the job queue keeps only the message


class DicomNode:
    """Receives and forwards in background threads inside a `with` block, and denoises in the thread that calls `run`.

    The last three arguments are those of `denoise_files`.
    """

    def __init__(
        self,
        output: Path | str,
        settings: NodeSettings,
        network: nn.Module,
        *,
        strength: float = 1.0,
        preserve_texture: bool = False,
        single_slice: bool = False,
    ) -> None:
        ApplyStrengthd(keys="pred", source="image", strength=strength)  # validates strength before anything is received
        self.settings, self._network = settings, network
        self.output_directory = resolve_output_directory(output)
        self._options: dict[str, Any] = {
            "strength": float(strength),
            "preserve_texture": preserve_texture,
            "single_slice": single_slice,
        }
        self._model_key = compute_digest(compute_model_hash(network), self._options)
        uses_adjacent_slices = bool(getattr(network, "context_slices", 0)) and not single_slice
        self._uses_context = accepts_prior(network) or uses_adjacent_slices
        self._stop_event = threading.Event()
        self._failure_report: str | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.spool = Spool(self.output_directory, self.settings.max_spool_bytes)
            stack.callback(self.spool.close)
            self._scheduler = Scheduler(self.spool, self.settings, uses_context=self._uses_context)
            if self.settings.destination:
                forwarder = Forwarder(self._scheduler, self.settings.destination)
                stack.callback(forwarder.stop)
                forwarder.start()
            receiver = Receiver(self.spool, self.settings)
            stack.callback(receiver.stop)
            receiver.start()
            self.port, self._exit_stack = receiver.port, stack.pop_all()
        logger.info(
            "Listening as %s on %s port %d%s. A series is complete after %g s without an instance.",
            self.settings.ae_title,
            self.settings.host,
            self.port,
            " with TLS" if self.settings.tls_certificate else "",
            self.settings.idle_timeout_s,
        )
        if series_count := len(self.spool.list_series()):
            logger.info("Resuming %d spooled series.", series_count)
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._exit_stack.close()

    def run(self) -> None:
        """Denoise series as they become complete, until `stop` is called or the thread is interrupted."""
        while not self._stop_event.is_set():
            if self.process_next_series():
                gc.collect()  # engines and associations are reference cycles, which automatic collection frees late
            else:
                self._stop_event.wait(POLL_INTERVAL_S)

    def process_next_series(self) -> bool:
        """Delete the input of delivered series, then denoise one series. Return False if none was ready."""
        for delivered_series in self._scheduler.list_deletable():
            try:
                self.spool.delete_input(delivered_series)
            except OSError as error:
                message = f"The input of {delivered_series.path} cannot be deleted ({error.strerror})."
                self._scheduler.schedule_retry(delivered_series, message)
        if series := self._scheduler.select_for_denoising():
            self._process_series(series)
        self._write_failure_report()
        return series is not None

    def stop(self) -> None:
        """Make `run` return after the current series."""
        self._stop_event.set()

    def _process_series(self, series: SpooledSeries) -> None:
        work_directory = self.spool.scratch_directory / "work"
        try:
            with translate_write_errors(self.output_directory):
                if self._scheduler.claim_series(series):
                    self._store_result(series, work_directory)
        except Exception as error:
            # Only the type of an unexpected exception is reported, since a library's message may quote the header.
            message = str(error) if isinstance(error, MonaictError) else f"Unexpected {type(error).__name__}."
            if _WRITE_ERROR_TEXT in message or series.stage is not Stage.PENDING:
                self._scheduler.schedule_retry(series, message)
                self._stop_event.wait(POLL_INTERVAL_S)
                return
            with self.spool.lock:
                series.stage, series.error_message = Stage.FAILED, message
            logger.error("%s The input is kept in %s.", message, self.spool.get_input_directory(series))
        finally:
            shutil.rmtree(work_directory, ignore_errors=True)

    def _store_result(self, series: SpooledSeries, work_directory: Path) -> None:
        new_directories = self._denoise_series(series, work_directory / "denoised")
        output_key = compute_digest(series.path.name, self._model_key)
        output_path = series.path.with_name(f"series-{series.path.name.split('-')[1]}-{output_key[:12]}")
        target, staged_directory = self.output_directory / output_path, work_directory / "merged"
        self.spool.restore_outputs()
        if stage_merged_series(
            new_directories,
            target,
            staged_directory,
            initial_uid=derive_uid("series", output_key),
            uses_context=self._uses_context,
        ):
            self.spool.replace_output(staged_directory, output_path)
            note = f" (provisional until its study has been idle for {self.settings.settle_timeout_s:g} s)"
            logger.info("Wrote %s%s", target, note if self._uses_context else "")
        else:
            logger.info("%s is up to date.", target)
        self.spool.set_stage(series, Stage.STORED, output_path.name)

    def _denoise_series(self, series: SpooledSeries, output_directory: Path) -> list[Path]:
        source, names = self.spool.get_input_directory(series), None
        has_prior = not series.is_prior and any(other.is_prior for other in self.spool.list_study(series))
        if has_prior and accepts_prior(self._network):  # the pipeline selects the prior from the study
            inputs = find_series(source, root=source.parent)
            if inputs.failed:
                raise MonaictError(str(inputs.failed[0]))
            source, names = source.parent, [part.name for part in inputs.require_series(source)]
        return denoise_files(source, output_directory, model=self._network, series=names, **self._options)

    def _write_failure_report(self) -> None:
        """Keep a file that lists the series whose input is kept because it cannot be denoised."""
        report = "".join(
            f"{self.spool.get_input_directory(series)}: {series.error_message}\n"
            for series in self.spool.list_series()
            if series.stage is Stage.FAILED
        )
        if report == self._failure_report:
            return
        path = self.output_directory / FAILURE_REPORT_NAME
        with suppress(OSError):  # the log has the same text, and the next iteration tries again
            if report:
                with write_atomically(path) as staged_path:
                    staged_path.write_text(report, encoding="utf-8", errors="backslashreplace")
            else:
                path.unlink(missing_ok=True)
            self._failure_report = report
