"""The node's durable state, in `OUTPUT/.spool`. STUDY/SERIES is a `ReceivedInstance.series_path`.

    received/STUDY/SERIES/    acknowledged instances that the worker has not claimed
    claimed/STUDY/SERIES/     the input of denoising; only the worker changes it
    skipped/STUDY/SERIES/     instances that are not CT slices
    stages/STUDY.SERIES.OUTPUT_NAME.STAGE   an empty file, for a series whose result is stored
    forwarded/STUDY/OUTPUT_NAME             digests of the instances that a destination has acknowledged
    replaced/STUDY/OUTPUT_NAME/             earlier output, while it is being replaced
    scratch/                  incomplete files, removed at start-up and shutdown

Every transition is a rename, so a restart finds each acknowledged instance in `received` or `claimed`, or its result.
"""

import errno
import logging
import shutil
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum, auto
from pathlib import Path

from filelock import FileLock, Timeout

from monaict.dicom_node.directories import create_directory, move_path, remove_if_empty, sync_directory
from monaict.dicom_node.instances import PRIOR_SUFFIX, ReceivedInstance
from monaict.utils.errors import MonaictError

logger = logging.getLogger(__name__)

SPOOL_DIRECTORY_NAME = ".spool"
_FREE_SPACE_FACTOR = 2  # free disk space for each spooled byte, so that the results fit and the spool can drain
_RESCAN_INTERVAL_S = 1.0


class Stage(StrEnum):
    """The progress of a series' claimed instances. The first two are not recorded, so a restart retries failures."""

    PENDING = auto()
    FAILED = auto()
    STORED = auto()
    FORWARDING = auto()  # the destination may hold part of the result, which must not change until it holds all
    FORWARDED = auto()


@dataclass(eq=False)
class SpooledSeries:
    """Read and change the fields only under `Spool.lock`."""

    path: Path  # STUDY/SERIES
    stage: Stage = Stage.PENDING
    output_name: str = ""  # empty unless the result is stored
    has_new_instances: bool = False
    arrival_time: float = field(default_factory=time.monotonic)  # of the last instance
    is_being_sent: bool = False
    retry_time: float = 0.0
    retry_delay_s: float = 0.0
    error_message: str = ""

    @property
    def is_prior(self) -> bool:
        return self.path.name.endswith(PRIOR_SUFFIX)

    @property
    def output_path(self) -> Path:
        """Relative to the output directory."""
        return self.path.with_name(self.output_name)


class Spool:
    """Opening a spool locks it, and recovers the state that an earlier process left."""

    def __init__(self, output_directory: Path, max_bytes: int) -> None:
        self.output_directory, self.max_bytes = output_directory, max_bytes
        self.root = output_directory / SPOOL_DIRECTORY_NAME
        self.scratch_directory = self.root / "scratch"
        self.lock = threading.RLock()
        self.studies: dict[Path, dict[Path, SpooledSeries]] = {}
        self._process_lock = FileLock(self.root / "lock", timeout=0, thread_local=False)
        try:
            create_directory(output_directory)
            self.root.mkdir(mode=0o700, exist_ok=True)
            sync_directory(output_directory)
            self._process_lock.acquire()
            self._recover_state()
        except Timeout:
            raise MonaictError(f"Another node is using {output_directory}; choose another output directory.") from None
        except OSError as error:
            self.close()
            raise MonaictError(f"{self.root} cannot be used ({error.strerror}); check the output directory.") from error
        self._used_bytes = self._measure_size()  # an upper bound, since deletions are found only by the next scan
        self._next_scan_time = 0.0

    def close(self) -> None:
        if self._process_lock.is_locked:  # an interrupted deletion must not leave input behind
            shutil.rmtree(self.scratch_directory, ignore_errors=True)
        self._process_lock.release()

    def list_series(self) -> list[SpooledSeries]:
        """Return every series, in order of its last instance's arrival."""
        with self.lock:
            series_list = [series for study in self.studies.values() for series in study.values()]
            return sorted(series_list, key=lambda series: series.arrival_time)

    def list_study(self, series: SpooledSeries) -> list[SpooledSeries]:
        """Return the series of the study that `series` belongs to."""
        with self.lock:
            return list(self.studies[series.path.parent].values())

    def get_input_directory(self, series: SpooledSeries) -> Path:
        return self.root / "claimed" / series.path

    def get_ledger_path(self, output_path: Path) -> Path:
        return self.root / "forwarded" / output_path

    def add_instance(self, path: Path, instance: ReceivedInstance) -> None:
        """Move a flushed file into the spool, replacing an unclaimed repeat. Raises `OSError` if there is no space."""
        is_skipped = instance.category == "skipped"
        directory = self.root / ("skipped" if is_skipped else "received") / instance.series_path
        with self.lock:
            self._reserve_space(path.stat().st_size)
            if is_skipped and not directory.exists():
                logger.warning("Not denoised: an instance %s. It is kept in %s.", instance.skip_reason, directory)
            move_path(path, directory / f"{instance.key}.dcm")
            if not is_skipped:
                series = self._register_series(instance.series_path)
                series.has_new_instances, series.arrival_time = True, time.monotonic()

    def claim_instances(self, series: SpooledSeries) -> None:
        """Add the received instances of `series` to its input, replacing those that they repeat."""
        received_directory, input_directory = self.root / "received" / series.path, self.get_input_directory(series)
        with self.lock:
            self.set_stage(series, Stage.PENDING)
            create_directory(input_directory)
            for path in list(received_directory.glob("*.dcm")):
                path.replace(input_directory / path.name)
            sync_directory(input_directory)
            remove_if_empty(received_directory)
            remove_if_empty(received_directory.parent)
            series.has_new_instances = False

    def set_stage(self, series: SpooledSeries, stage: Stage, output_name: str = "") -> None:
        """Record a transition. `output_name` is required when a result is first stored."""
        with self.lock:
            output_name = "" if stage in (Stage.PENDING, Stage.FAILED) else output_name or series.output_name
            old_marker = self._get_marker_path(series.path, series.output_name, series.stage)
            new_marker = self._get_marker_path(series.path, output_name, stage)
            if series.output_name and output_name:
                old_marker.replace(new_marker)
            elif output_name:
                new_marker.touch()
            else:
                old_marker.unlink(missing_ok=True)
            if stage not in (series.stage, Stage.FORWARDING):
                series.retry_time, series.retry_delay_s, series.error_message = 0.0, 0.0, ""
            series.stage, series.output_name = stage, output_name
            sync_directory(new_marker.parent)

    def delete_input(self, series: SpooledSeries) -> None:
        """Delete the claimed instances of `series`, all at once. Instances that arrived since the claim are kept."""
        input_directory, trash_directory = self.get_input_directory(series), self.scratch_directory / "deleted"
        shutil.rmtree(trash_directory, ignore_errors=True)
        with self.lock:
            if input_directory.exists():
                input_directory.rename(trash_directory)
                sync_directory(input_directory.parent)
            remove_if_empty(input_directory.parent)
            self.set_stage(series, Stage.PENDING)
            if not series.has_new_instances:
                del self.studies[series.path.parent][series.path]
                if not self.studies[series.path.parent]:
                    del self.studies[series.path.parent]
            self._next_scan_time = 0.0
        shutil.rmtree(trash_directory, ignore_errors=True)

    def replace_output(self, staged_directory: Path, output_path: Path) -> None:
        """Move a flushed series into the output directory. The input of the earlier output may no longer exist."""
        target, backup = self.output_directory / output_path, self.root / "replaced" / output_path
        try:
            if target.exists():
                move_path(target, backup)
            else:  # a user who removed the output and sends the series again expects it to be forwarded again
                self.get_ledger_path(output_path).unlink(missing_ok=True)
            move_path(staged_directory, target)
        finally:
            self.restore_outputs()

    def restore_outputs(self) -> None:
        """Complete or undo any interrupted `replace_output`."""
        for backup in list(self.root.glob("replaced/*/*")):
            target = self.output_directory / backup.parent.name / backup.name
            if target.exists():
                shutil.rmtree(backup)
            else:
                move_path(backup, target)
            remove_if_empty(backup.parent)

    def _get_marker_path(self, series_path: Path, output_name: str, stage: Stage) -> Path:
        return self.root / "stages" / ".".join([*series_path.parts, output_name, stage])

    def _register_series(self, path: Path) -> SpooledSeries:
        return self.studies.setdefault(path.parent, {}).setdefault(path, SpooledSeries(path))

    def _recover_state(self) -> None:
        shutil.rmtree(self.scratch_directory, ignore_errors=True)
        for name in ("scratch", "stages", "received", "claimed", "forwarded", "replaced"):
            create_directory(self.root / name)
        self.restore_outputs()
        for area in ("claimed", "received"):
            for directory in sorted(self.root.glob(f"{area}/study-*/series-*")):
                remove_if_empty(directory)
                if directory.exists():
                    series = self._register_series(directory.relative_to(self.root / area))
                    series.has_new_instances = area == "received"
                remove_if_empty(directory.parent)
        for marker in list(self.root.glob("stages/study-*")):
            study_name, series_name, output_name, stage = marker.name.split(".")
            if (self.root / "claimed" / study_name / series_name).exists():
                series = self._register_series(Path(study_name, series_name))
                series.stage, series.output_name = Stage(stage), output_name
            else:
                marker.unlink()
        for ledger_path in list(self.root.glob("forwarded/*/*")):
            if not (self.output_directory / ledger_path.parent.name / ledger_path.name).exists():
                ledger_path.unlink()
                remove_if_empty(ledger_path.parent)

    def _measure_size(self) -> int:
        byte_count = 0
        for area in ("received", "claimed", "skipped"):
            for path in self.root.glob(f"{area}/*/*/*.dcm"):
                with suppress(FileNotFoundError):  # users delete kept input while the node runs
                    byte_count += path.stat().st_size
        return byte_count

    def _reserve_space(self, byte_count: int) -> None:
        disk_limit_bytes = shutil.disk_usage(self.root).free // _FREE_SPACE_FACTOR
        exceeds_limit = self._used_bytes + byte_count > min(self.max_bytes, disk_limit_bytes)
        if exceeds_limit and time.monotonic() >= self._next_scan_time:
            self._used_bytes = self._measure_size()
            self._next_scan_time = time.monotonic() + _RESCAN_INTERVAL_S
        if self._used_bytes + byte_count > self.max_bytes:
            raise OSError(errno.ENOSPC, "The spool is full")
        if self._used_bytes + byte_count > disk_limit_bytes:
            raise OSError(errno.ENOSPC, "Too little disk space is left for the results")
        self._used_bytes += byte_count
