"""Write each denoised series atomically, concurrently with inference."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from ignite.engine import Engine, Events

from monaict.io import SeriesWriter, Slab, open_writer
from monaict.jobs import Job, SeriesJobQueue
from monaict.transforms.slab import get_denoised_slab
from monaict.utils.progress import Progress


class SeriesWriterHandler:
    """Submits each slab to a writer thread, which commits a series after its last slab."""

    def __init__(self, job_queue: SeriesJobQueue) -> None:
        self.job_queue = job_queue
        self._pending_write: Future | None = None
        self._writer: SeriesWriter | None = None

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start_writing)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._submit_slab)
        engine.add_event_handler(Events.COMPLETED, self._stop_writing)
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._handle_exception)

    def _start_writing(self) -> None:
        self._executor = ThreadPoolExecutor(1)
        self._progress = Progress("Denoising slices", sum(job.series.shape[0] for job in self.job_queue.jobs))

    def _submit_slab(self, engine: Engine) -> None:
        batch, hu = engine.state.batch, get_denoised_slab(engine.state.output)  # type: ignore[arg-type]
        self._wait_for_write()
        self._pending_write = self._executor.submit(self._write_slab, batch["job"], hu, batch["source"])  # type: ignore[index]
        self._progress.advance(len(hu))

    def _write_slab(self, job: Job, hu: np.ndarray, source: Slab) -> None:
        queue = self.job_queue
        if self._writer and self._writer.series is not job.series:
            self._abort_writer()  # the previous series failed before its last slab
        if job.series in queue.failed_series:
            return
        with queue.capture_series_errors(job.series):
            if self._writer is None:
                self._writer = open_writer(job.series, queue.output_directory, job.derivations[0], queue.overwrite)
            self._writer.write(hu, source)
            if self._writer.written == job.series.shape[0]:
                self._writer.commit()
                self._writer = None
                queue.complete_job(job)

    def _wait_for_write(self) -> None:
        if future := self._pending_write:
            self._pending_write = None
            future.result()

    def _abort_writer(self) -> None:
        if self._writer:
            self._writer.abort()
            self._writer = None

    def _stop_writing(self) -> None:
        try:
            self._wait_for_write()
        finally:
            self._executor.shutdown()
            self._abort_writer()
            self._progress.close()

    def _handle_exception(self, engine: Engine, error: BaseException) -> None:
        if hasattr(self, "_progress"):  # another handler may fail before this one starts
            self._stop_writing()
        raise error
