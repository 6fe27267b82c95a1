"""Running kernels on torch's own OpenMP threads.

After each of torch's operations those threads spin for some milliseconds, so a second pool would compete with them for
the cores. It would also need its own thread count, and its own fork handling.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# GNU's, LLVM's and Intel's runtimes export this symbol, except on Windows.
_PARALLEL = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def run_on_threads(task: Callable[[], None], max_threads: int) -> None:
    """Call `task` once on each of torch's threads, or only on the calling thread if `max_threads` is 1."""
    thread_count = torch.get_num_threads()
    if min(thread_count, max_threads) <= 1:
        task()
    elif _PARALLEL is None:
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(lambda _: task(), range(thread_count)))
    else:
        errors: list[BaseException] = []

        def run_task(_: object) -> None:
            try:
                task()
            except BaseException as error:  # ctypes would print the exception and continue, even for KeyboardInterrupt.
                errors.append(error)

        # Always request the full team: OpenMP terminates the threads that a smaller team omits.
        _PARALLEL(_CALLBACK(run_task), None, thread_count, 0)
        if errors:
            raise errors[0]
