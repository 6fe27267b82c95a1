"""Select the series that a command processes, and record the result for each."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from monaict.io import Derivation, DiscoveryResult, Series, get_output_path, get_output_state
from monaict.io.listing import format_diagnostics
from monaict.io.staging import create_input_conflict_error, create_output_conflict_error
from monaict.utils.errors import MonaictError, find_monaict_error
from monaict.utils.progress import raise_failures

logger = logging.getLogger(__name__)


@dataclass(eq=False, kw_only=True)
class Job:
    """One input series and the series to derive from it.

    Attributes:
        derivations: one for each output series. Once the job is queued, only those whose output is not complete.
        output_path: the file or directory that is reported for the job.
    """

    series: Series
    derivations: list[Derivation]
    output_path: Path


@dataclass
class QueueResult:
    """The output path of each complete job, including those of earlier runs, and the message of each failure."""

    output_paths: list[Path] = field(default_factory=list)
    failure_messages: list[str] = field(default_factory=list)
    written_count: int = 0


class SeriesJobQueue[JobType: Job]:
    """The pending jobs of one run. A failure affects only its own series, and is raised by `report_results`.

    Call `select_series`, then `add_job` for each series, then `run_jobs` or `complete_job`, then `report_results`.

    Args:
        action: the past participle for messages, such as "denoised".
        overwrite: replace output that was derived from other input or with other settings.
    """

    def __init__(self, output_directory: Path, *, action: str, overwrite: bool = False) -> None:
        self.output_directory, self.action, self.overwrite = output_directory, action, overwrite
        self.jobs: list[JobType] = []
        self.failed_series: set[Series] = set()
        self.result = QueueResult()
        self.is_primary = True  # the one process of a run that reports on the input and on the results

    def select_series(
        self, inputs: DiscoveryResult, source: Path | str, requested: Sequence[int | str] | None = None
    ) -> list[Series]:
        """Return the series whose numbers or names are in `requested`, or all, and record unusable CT as failures."""
        selected_series = inputs.require_series(source)
        failed, skipped = inputs.failed, inputs.skipped
        if requested:
            _validate_request(inputs, source, requested)
            selected_series = [series for series in selected_series if {series.number, series.name} & set(requested)]
            numbers = {selector for selector in requested if not isinstance(selector, str)}
            numbers |= {series.number for series in selected_series if series.number is not None}
            failed, skipped = [], []
            for diagnostic in inputs.failed:
                (failed if any(map(diagnostic.may_belong_to, numbers)) else skipped).append(diagnostic)
        if self.is_primary:
            self.result.failure_messages += map(str, failed)
            for line in format_diagnostics(skipped):
                logger.warning("Skipped: %s", line)
        return selected_series

    def add_job(self, job: JobType, protected_series: Sequence[Series] = ()) -> None:
        """Queue `job` unless all its output is complete.

        Raises:
            MonaictError: if other output exists and `overwrite` is false, or it holds any of `protected_series`.
        """
        pending_derivations = []
        for derivation in job.derivations:
            state = get_output_state(job.series, self.output_directory, derivation)
            if state == "conflict":
                target = get_output_path(job.series, self.output_directory, derivation)
                if any(series.lies_in(target) for series in protected_series):
                    raise create_input_conflict_error(target)
                if not self.overwrite:
                    raise create_output_conflict_error(target)
            if state != "done":
                pending_derivations.append(derivation)
        job.derivations = pending_derivations
        if pending_derivations:
            self.jobs.append(job)
        else:
            self.result.output_paths.append(job.output_path)

    @contextmanager
    def capture_series_errors(self, series: Series) -> Iterator[None]:
        """Record an exception in the block as the failure of `series`, and suppress it."""
        try:
            yield
        except Exception as error:
            series.release_voxels()
            logger.debug("%s failed", series.name, exc_info=True)
            # Only the type of an unexpected exception is reported, since a library's message may quote the header.
            message = find_monaict_error(error) or (
                f"{series.path} could not be {self.action} ({type(error).__name__}); export it again, or report this."
            )
            if series not in self.failed_series:
                self.failed_series.add(series)
                self.result.failure_messages.append(str(message))

    def run_jobs(self, write_outputs: Callable[[JobType], None]) -> None:
        """Call `write_outputs` for each pending job, in order."""
        for job in self.jobs:
            with self.capture_series_errors(job.series):
                write_outputs(job)
                self.complete_job(job)

    def complete_job(self, job: JobType) -> None:
        """Record that all the output of `job` is committed."""
        self.result.output_paths.append(job.output_path)
        self.result.written_count += 1
        logger.info("Wrote %s", job.output_path)

    def gather_results(self) -> list[QueueResult]:
        """Return the result of every process of the run."""
        return [self.result]

    def report_results(self) -> None:
        """Log a summary, and raise a `MonaictError` if any selected CT has no output."""
        results = self.gather_results()
        if not self.is_primary:
            return
        failure_messages = [message for result in results for message in result.failure_messages]
        written_count = sum(result.written_count for result in results)
        existing_count = sum(len(result.output_paths) for result in results) - written_count
        if written_count or existing_count or not failure_messages:
            logger.info(
                "%s %d series into %s%s.",
                self.action.capitalize(),
                written_count,
                self.output_directory,
                f"; {existing_count} already complete" if existing_count else "",
            )
        raise_failures(failure_messages)


def _validate_request(inputs: DiscoveryResult, source: Path | str, requested: Sequence[int | str]) -> None:
    """Reject a number or name that matches no series, whether usable or damaged."""
    numbers = {series.number for series in inputs.series if series.number is not None}
    usable_selectors = {*numbers, *(series.name for series in inputs.series)}
    for selector in requested:
        is_damaged = not isinstance(selector, str) and any(file.may_belong_to(selector) for file in inputs.failed)
        if selector not in usable_selectors and not is_damaged:
            raise MonaictError(
                f"{source} has no usable series {selector} "
                f"(its series numbers: {', '.join(map(str, sorted(numbers))) or 'none'}); see `monaict inspect`."
            )
