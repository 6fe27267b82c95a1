"""The inference dataset: a few slices at a time, so that memory is proportional to the slab and not to the study."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from monai.data import Dataset

from monaict.data.inference_jobs import InferenceJob
from monaict.inferers import SliceContext
from monaict.io import Slab
from monaict.jobs import SeriesJobQueue


class SlidingSlabReader:
    """Caches the last slab that `read_slices(start, stop)` returned, so that overlapping slabs decode a slice once."""

    def __init__(self, read_slices: Callable[[int, int], Slab]) -> None:
        self._read_slices = read_slices
        self._cache: tuple[range, Slab] | None = None

    def read_slab(self, indices: range) -> Slab:
        if self._cache and indices.start in self._cache[0]:
            cached_indices, cached_slab = self._cache
            offset = indices.start - cached_indices.start
            slab = _crop_slab(cached_slab, offset, offset + len(indices))
            if indices.stop > cached_indices.stop:
                new_slab = self._read_slices(cached_indices.stop, indices.stop)
                slab = Slab(*map(np.concatenate, zip(slab, new_slab, strict=True)))
        else:
            slab = self._read_slices(indices.start, indices.stop)
        self._cache = indices, slab
        return slab


class SlabDataset(Dataset):
    """The series of `jobs` in order, in slabs of at most `slab_pixels` or one slice, with their neighbours."""

    def __init__(
        self, jobs: Sequence[InferenceJob], transform: Callable, *, slice_context: SliceContext, slab_pixels: int
    ) -> None:
        slabs = [
            (job, indices)
            for job in jobs
            for indices in slice_context.split_into_slabs(job.series.shape, job.context_runs, slab_pixels)
        ]
        super().__init__(slabs, transform)
        self._current_job: InferenceJob | None = None
        self._readers: dict[str, SlidingSlabReader] = {}

    def _transform(self, index: int) -> dict[str, Any]:
        job, indices = self.data[index]
        if job is not self._current_job:
            if self._current_job and self._current_job.prior:
                self._current_job.prior.series.release_voxels()  # it may extend beyond the image's last slice
            sources = {"image": job.series, "prior": job.prior}
            self._readers = {key: SlidingSlabReader(source.read) for key, source in sources.items() if source}
            self._current_job = job
        slabs = {key: reader.read_slab(indices.inputs) for key, reader in self._readers.items()}
        offset = indices.outputs.start - indices.inputs.start
        item = {
            "job": job,
            "source": _crop_slab(slabs["image"], offset, offset + len(indices.outputs)),
            "context_indices": indices.context_indices,
        }
        for key, slab in slabs.items():
            item |= {key: slab.hu.T, f"{key}_padding": slab.padding}
        return self.transform(item)


class PrefetchLoader:
    """Iterates over the slabs of the series that have not failed. A thread reads the next while the network runs."""

    def __init__(self, dataset: SlabDataset, job_queue: SeriesJobQueue) -> None:
        self.dataset, self.job_queue = dataset, job_queue

    def __iter__(self) -> Iterator[dict[str, Any]]:
        items = self._read_items()
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(next, items, None)
            while (item := future.result()) is not None:
                future = executor.submit(next, items, None)
                yield item

    def _read_items(self) -> Iterator[dict[str, Any]]:
        for index, (job, _) in enumerate(self.dataset.data):
            if job.series not in self.job_queue.failed_series:
                with self.job_queue.capture_series_errors(job.series):
                    yield self.dataset[index]


def _crop_slab(slab: Slab, start: int, stop: int) -> Slab:
    return Slab(slab.hu[start:stop], slab.padding[start:stop])
