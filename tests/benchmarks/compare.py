"""Time the commands of another checkout beside this one's: `python -m tests.benchmarks.compare BASELINE`.

Both run with this interpreter, on the same scans, in alternating order. Each row gives the fastest of its runs.
"""

import argparse
import compileall
import itertools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.benchmarks import inputs
from tests.benchmarks.case import ROOT, format_markdown_table

_WARM_UP = """
import torch
from monaict.networks import PKAIDNet, RedCNN
from monaict.networks.accelerate import accelerate
from monaict.simulation import FanBeam, Protocol, simulate_noise
accelerate(RedCNN(channels=1))(torch.zeros(1, 1, 32, 32)).sum().backward()
with torch.no_grad():
    accelerate(PKAIDNet()).eval()(torch.zeros(1, 2, 128, 128))
simulate_noise(torch.zeros(5, 32, 32).numpy(), Protocol.clinical(FanBeam.clinical((32, 32), 1.0)), 0)
"""


class Workload(NamedTuple):
    """In `command`, SCAN is a scan of `slice_count` slices, and DENOISED the baseline's redcnn-lite output for it."""

    command: str
    slice_count: int
    size: int = 512
    current_options: str = ""
    """Options that make this checkout compute what the baseline does."""


WORKLOADS = [
    Workload("denoise SCAN OUT --model redcnn", 6),
    Workload("denoise SCAN OUT --model redcnn-lite", 16),
    Workload("denoise SCAN OUT --model pkaid-net", 6, current_options="--single-slice"),
    Workload("simulate SCAN OUT --dose 0.25", 6),
    Workload("evaluate SCAN DENOISED OUT", 16),
    Workload("train redcnn-lite SCAN OUT --steps 10", 4, size=256),
]


def start_python(checkout, arguments, directory):
    environment = os.environ | {"PYTHONPATH": str(checkout), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.Popen(
        [sys.executable, *arguments], cwd=directory, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def wait_for_success(process):
    output, _ = process.communicate()
    if process.returncode:
        sys.exit(f"{process.args} exited with status {process.returncode}:\n{output.decode()[-2000:]}")


def time_command(checkout, arguments, directory):
    """Run a monaict command in an emptied `directory`, and return its wall-clock and CPU seconds."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    start = os.times()
    wait_for_success(start_python(checkout, ["-m", "monaict", *arguments], directory))
    end = os.times()
    return end.elapsed - start.elapsed, end.children_user + end.children_system - sum(start[2:4])


def measure_hu_difference(directories):
    from monaict.io import find_series

    baseline, current = ([series.read().hu for series in find_series(path / "OUT").series] for path in directories)
    return f"{np.abs(np.subtract(baseline, current)).max():g}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.compare", description=__doc__)
    parser.add_argument("baseline", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("--seconds", type=float, default=220, help="repeat the commands until this time is used")
    parser.add_argument("--quick", action="store_true", help="check that the commands run, on tiny scans")
    parser.add_argument("--only", default="", metavar="TEXT", help="only commands that contain this text")
    options = parser.parse_args()
    if not (options.baseline / "monaict").is_dir():
        parser.error(f"{options.baseline} is not a checkout of monaict")
    deadline = time.monotonic() + (0 if options.quick else options.seconds)
    checkouts, timings = (options.baseline.resolve(), ROOT), defaultdict(list)
    workloads = [workload for workload in WORKLOADS if options.only in workload.command]
    for checkout in checkouts:  # An installed package has bytecode, which Python may be told not to write.
        compileall.compile_dir(checkout / "monaict", quiet=1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        warm_ups = [] if options.quick else [start_python(checkout, ["-c", _WARM_UP], root) for checkout in checkouts]
        scans = {}
        for workload in workloads:
            shape = (2, 160, 160) if options.quick else (workload.slice_count, workload.size, workload.size)
            scans[workload] = inputs.create_scan(*shape, (50, 70) if "pkaid" in workload.command else (None,))
        for process in warm_ups:
            wait_for_success(process)

        for run_index, workload in enumerate(itertools.cycle(workloads)):
            round_index = run_index // len(workloads)
            if round_index and time.monotonic() + sum(timings[workload, side][-1][0] for side in (0, 1)) > deadline:
                break
            paths = {"SCAN": scans[workload], "DENOISED": root / "denoised/OUT"}
            if "DENOISED" in workload.command and not paths["DENOISED"].exists():
                time_command(
                    checkouts[0], ["denoise", paths["SCAN"], "OUT", "--model", "redcnn-lite"], root / "denoised"
                )
            for side in (1, 0) if round_index % 2 else (0, 1):
                words = shlex.split(f"{workload.command} {workload.current_options * side}")
                directory = root / f"{WORKLOADS.index(workload)}-{side}"
                arguments = [paths.get(word, word) for word in words]
                timings[workload, side].append(time_command(checkouts[side], arguments, directory))

        rows = []
        for workload in workloads:
            (old_s, old_cpu_s), (new_s, new_cpu_s) = (np.min(timings[workload, side], axis=0) for side in (0, 1))
            row = [f"`{workload.command}`", str(len(timings[workload, 0])), f"{old_s:.2f}", f"{new_s:.2f}"]
            row += [f"{new_s / old_s - 1:+.1%}", f"{new_cpu_s / old_cpu_s - 1:+.1%}"]
            writes_series = workload.command.startswith(("denoise", "simulate"))
            directories = [root / f"{WORKLOADS.index(workload)}-{side}" for side in (0, 1)]
            rows.append([*row, measure_hu_difference(directories) if writes_series else ""])
    columns = ["Command", "Runs", "Baseline, s", "Current, s", "Change", "CPU time change", "Largest HU difference"]
    print(format_markdown_table(columns, rows))


if __name__ == "__main__":
    main()
