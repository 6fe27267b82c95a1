"""Run cases in processes of their own, and write their results into the manual."""

import functools
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.benchmarks.case import BUILD, ROOT, Result, format_markdown_table

PEERS = BUILD / "peers"
TIMEOUT_S = 600
_CALL = (
    "import pathlib, pickle; pathlib.Path('result').write_text(repr(pickle.loads(pathlib.Path('call').read_bytes())()))"
)
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
_result_cache = {}


@functools.cache
def install_peers():
    requirements, installed = Path(__file__).with_name("peers.txt"), PEERS / "peers.txt"
    python = PEERS / "bin" / "python"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--requirement", requirements], check=True)
        # Without this package OpenVINO sends nothing.
        subprocess.run([python, "-m", "pip", "uninstall", "--quiet", "--yes", "openvino-telemetry"], check=True)
        installed.write_text(requirements.read_text())
    return python


def _call_in_subprocess(python, function, directory, use_all_cores):
    """Call a function in a new process. Returns the text of its result, and the process's peak memory in MB."""
    (directory / "call").write_bytes(pickle.dumps(function))
    environment = {name: value for name, value in os.environ.items() if not (use_all_cores and name in _THREAD_LIMITS)}
    environment |= {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": "", "ORT_DISABLE_TELEMETRY": "1"}
    with (directory / "log").open("w") as log:
        process = subprocess.Popen(
            [python, "-c", _CALL], cwd=directory, env=environment, stdout=log, stderr=log, process_group=0
        )
    kill_process_group = functools.partial(os.killpg, process.pid, signal.SIGKILL)
    timer = threading.Timer(TIMEOUT_S, kill_process_group)
    timer.start()
    try:
        _, status, usage = os.wait4(process.pid, 0)
    except KeyboardInterrupt:
        kill_process_group()
        raise
    finally:
        timer.cancel()
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise ChildProcessError(f"exit status {process.returncode}\n{(directory / 'log').read_text()[-2000:]}")
    return (directory / "result").read_text(), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure_case(case, use_all_cores=True):
    """The case's result, or None if it failed, in which case the reason is printed. Equal cases run only once."""
    key = (case.measure, repr(case.arguments))
    if key not in _result_cache:
        _result_cache[key] = _run_case(case, use_all_cores)
    return _result_cache[key]


def _run_case(case, use_all_cores):
    try:
        with tempfile.TemporaryDirectory(dir=BUILD) as name:
            if case.prepare:
                _call_in_subprocess(sys.executable, case.prepare, Path(name), use_all_cores)
            python = install_peers() if case.peer else sys.executable
            seconds, peak_mb = _call_in_subprocess(
                python, functools.partial(case.measure, **case.arguments), Path(name), use_all_cores
            )
        return Result(float(seconds), peak_mb)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"{case.row}, {case.column} failed: {error}", file=sys.stderr)
        return None


def format_cell(result):
    if result is None:
        return "failed"
    time = f"{result.seconds * 1000:.3g} ms" if result.seconds < 0.9995 else f"{result.seconds:.3g} s"
    return f"{time}, {result.peak_mb:,.0f} MB"


def format_results(table, results):
    """`results` holds a Result or None for each (row, column) that has run."""
    columns = list(dict.fromkeys(case.column for case in table.cases))
    lines = []
    for name in dict.fromkeys(row for row, _ in results):
        row = {column: result for (other, column), result in results.items() if other == name}
        # A ratio that omits a failed peer would overstate the speed-up.
        is_complete = all(row.get(case.column) for case in table.cases if case.row == name) and len(row) > 1
        summaries = [summary(row) if is_complete else "" for summary in table.summaries.values()]
        lines.append([name, *(format_cell(row[column]) if column in row else "" for column in columns), *summaries])
    return format_markdown_table([table.heading, *columns, *table.summaries], lines)


def replace_section(page, name, text):
    """Put `text` between the page's two comments that carry `name`, or at its end if it has none."""
    section = f"<!-- {name} -->\n\n{text}\n\n<!-- /{name} -->"
    content, match_count = re.subn(
        f"<!-- {name} -->.*<!-- /{name} -->", lambda _: section, page.read_text(), flags=re.DOTALL
    )
    page.write_text(content if match_count else f"{content}\n{section}\n")
