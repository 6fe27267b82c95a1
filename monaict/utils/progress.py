"""Progress reports for long operations, and the reporting of their accumulated failures."""

import logging
import sys
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from monaict.utils.errors import MonaictError

if TYPE_CHECKING:
    import rich.progress

logger = logging.getLogger(__name__)

_TERMINAL_INTERVAL_S = 0.2
_LOG_INTERVAL_S = 15.0


def raise_failures(failures: Sequence[str]) -> None:
    """Log each failure message but the last as an error, and raise the last."""
    for failure in failures[:-1]:
        logger.error("%s", failure)
    if failures:
        raise MonaictError(failures[-1])


class Progress:
    """Reports completed work and remaining time: as a bar if stderr is a terminal, and otherwise as log records.

    `advance` may be called from any thread. An operation shorter than the update interval produces no output.
    """

    def __init__(self, label: str, total: int, *, done: int = 0) -> None:
        self.label, self.total, self.done = label, total, done
        self._initial_count = done
        self._start_time = self._last_update_time = time.monotonic()
        self._is_terminal = sys.stderr.isatty()
        self._lock = threading.Lock()
        self._bar: rich.progress.Progress | None = None

    def advance(self, count: int = 1) -> None:
        with self._lock:
            self.done += count
            now, interval_s = time.monotonic(), _TERMINAL_INTERVAL_S if self._is_terminal else _LOG_INTERVAL_S
            if self.done == self._initial_count or now - self._last_update_time < interval_s:
                return
            self._last_update_time = now
            item_s = (now - self._start_time) / (self.done - self._initial_count)
            minutes, seconds = divmod(round(item_s * max(self.total - self.done, 0)), 60)
            status = f"{self.done}/{self.total}, {minutes} min {seconds:02d} s left"
            if self._is_terminal:
                self._bar = self._bar or self._start_bar()
                self._bar.update(self._bar.task_ids[0], completed=self.done, status=status, refresh=True)
            else:
                logger.info("%s: %s", self.label, status)

    def _start_bar(self) -> "rich.progress.Progress":
        from rich import progress  # Deferred, so that short commands do not import rich.
        from rich.console import Console

        # No refresh thread, since data-loader workers may fork. sys.stdout and sys.stderr are not replaced.
        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
            progress.TextColumn("{task.fields[status]}"),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task(self.label, total=self.total, status="")
        bar.start()
        bar.console.show_cursor()  # A killed process would leave the cursor hidden.
        return bar

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()
