"""The memory pool and the launcher of the CPU kernels."""

import itertools
import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from monaict.networks.accelerate.cpu.threads import run_on_threads
from monaict.utils.simd import CACHE_LINE


class Workspace:
    """A pool of float32 arrays. An array returns to the pool when its last view or tensor is released.

    Fresh memory costs a page fault for every page, which takes as long as a fast convolution of it.
    """

    def __init__(self) -> None:
        self._free: list[np.ndarray] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Workspace, ()

    def allocate_array(self, *shape: int) -> np.ndarray:
        """Return an uninitialised array that is aligned to a cache line."""
        size = math.prod(shape)
        block = self._acquire_block(size + CACHE_LINE)
        # Views of an array made this way keep it alive, where views of a slice would keep only `block`.
        array = np.frombuffer(block.data, np.float32, size, -block.ctypes.data % (4 * CACHE_LINE))
        weakref.finalize(array, self._free.append, block).atexit = False
        return array.reshape(shape)

    def _acquire_block(self, size: int) -> np.ndarray:
        with self._lock:
            candidates = [(block.size, i) for i, block in enumerate(self._free) if size <= block.size <= 4 * size]
            if candidates:
                return self._free.pop(min(candidates)[1])
            # Free the largest undersized block, so that the pool does not accumulate blocks as the images grow.
            undersized = [(block.size, i) for i, block in enumerate(self._free) if size // 4 <= block.size < size]
            if undersized:
                del self._free[max(undersized)[1]]
        return np.empty(size + size // 8, np.float32)

    def run_kernel(self, kernel: Callable[..., None], job_count: int, scratch_size: int, *arguments: Any) -> None:
        """Call `kernel(counter, job_count, scratch, *arguments)` on as many threads as torch would use.

        Each thread claims jobs from the counter until none remains. Results do not depend on which thread runs a job.
        """
        counter = np.zeros(1, np.int64)
        scratch_buffers = list(
            self.allocate_array(
                max(1, min(torch.get_num_threads(), job_count)), scratch_size + -scratch_size % CACHE_LINE
            )
        )
        thread_indices = itertools.count()

        def run_thread() -> None:
            if (thread_index := next(thread_indices)) < len(scratch_buffers):
                kernel(counter, job_count, scratch_buffers[thread_index], *arguments)

        run_on_threads(run_thread, len(scratch_buffers))
