"""The threads that run compiled kernels.

Kernels release the GIL and run on short-lived Python threads. numba's own thread pools are avoided, since they either
abort after a fork or clash with torch's OpenMP.
"""

import multiprocessing
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numba

_THREAD_NAME = "monaict-simulation"


def get_thread_count() -> int:
    """Return NUMBA_NUM_THREADS (by default the core count), or 1 inside a worker process or pool thread."""
    in_worker = multiprocessing.parent_process() or threading.current_thread().name.startswith(_THREAD_NAME)
    return 1 if in_worker else numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def map_parallel[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Call `function` on every item, in parallel."""
    thread_count = min(get_thread_count(), len(items))
    if thread_count <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(thread_count, _THREAD_NAME) as pool:
        return list(pool.map(function, items))


def run_partitioned(kernel: Callable[..., object], *arguments: object) -> None:
    """Call `kernel(*arguments, thread_index, thread_count)` once on each thread."""
    thread_count = get_thread_count()
    map_parallel(lambda thread_index: kernel(*arguments, thread_index, thread_count), range(thread_count))
