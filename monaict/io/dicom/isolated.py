"""Run GDCM's JPEG decoders in a subprocess.

On a corrupt frame they either abort the process, or return wrong pixels and report the error only on stderr.
"""

import atexit
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any

# Up to 9 extraneous bytes before a marker are an encoder's padding. More mean that the decoder lost synchronization.
_CORRUPTION_MESSAGE = re.compile(rb"Corrupt JPEG data: (?!\d extraneous)")
_WORKER_CODE = "import sys; sys.path[:] = sys.argv[1:]; from monaict.io.dicom.isolated import serve_requests as s; s()"

_workers: dict[int, subprocess.Popen] = {}  # by the caller's process ID, so that a forked child starts a new worker
_locks: dict[int, threading.Lock] = {}


def run_isolated(function: Callable[..., Any], *arguments: object) -> Any:
    """Return `function(*arguments)`. Raise if it raised, crashed or reported corrupt data."""
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if os.getpid() not in _workers:
            command = [sys.executable, "-c", _WORKER_CODE, *sys.path]
            _workers[os.getpid()] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        worker = _workers[os.getpid()]
        assert worker.stdin and worker.stdout
        try:
            pickle.dump((function, arguments), worker.stdin)
            worker.stdin.flush()
            result = pickle.load(worker.stdout)
        except BaseException:
            _stop_worker()
            raise
    if isinstance(result, Exception):
        raise result
    return result


@atexit.register
def _stop_worker() -> None:
    if worker := _workers.pop(os.getpid(), None):
        worker.kill()
        worker.communicate()


def serve_requests() -> None:
    """The worker's entry point. It runs until the parent closes the pipe or exits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with os.fdopen(os.dup(1), "wb") as responses, tempfile.TemporaryFile(buffering=0) as captured_output:
        os.dup2(captured_output.fileno(), 1)
        os.dup2(captured_output.fileno(), 2)
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            captured_output.seek(0)
            captured_output.truncate()
            try:
                result = function(*arguments)
            except Exception as error:
                result = error
            captured_output.seek(0)
            is_corrupt = _CORRUPTION_MESSAGE.search(captured_output.read())
            pickle.dump(ValueError("corrupt JPEG data") if is_corrupt else result, responses)
            responses.flush()
