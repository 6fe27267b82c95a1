"""What receiving a scan over DICOM adds to `monaict denoise`. Needs DCMTK's storescu."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from tests.benchmarks import denoising, inputs
from tests.benchmarks.case import Table

IDLE_TIMEOUT_S = 1.0
STORESCU = "/usr/bin/storescu"  # DCMTK's; pynetdicom installs one too
COMMAND_COLUMN, NODE_COLUMN = "`monaict denoise`", "`monaict serve`"


def wait_for_line(process, pattern):
    for line in process.stderr:
        print(line, end="", file=sys.stderr)
        if match := re.match(pattern, line):
            return match
        if line.startswith("Error"):
            break
    raise ChildProcessError(f"The node logged no line that matches {pattern!r}.")


def time_node(model, shape):
    """The seconds from the start of the process until the series is stored, minus the idle timeout."""
    scan = inputs.create_scan(*shape)
    options = ["--model", model, "--port", "0", "--idle-timeout", str(IDLE_TIMEOUT_S)]
    start = time.perf_counter()
    command = [Path(sys.executable).with_name("monaict"), "serve", "out", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node:
        try:
            port = wait_for_line(node, r"Listening .* port (\d+)")[1]
            sender = [STORESCU, "--call", "MONAICT", "--scan-directories", "--recurse", "127.0.0.1", port, scan]
            subprocess.run(sender, check=True, env=os.environ | {"TCP_NODELAY": "1"})
            wait_for_line(node, "Wrote ")
            seconds = time.perf_counter() - start - IDLE_TIMEOUT_S
            assert len(list(Path("out").glob("study-*/*/*.dcm"))) == shape[0]
            return seconds
        finally:
            node.terminate()


def format_added_time(row):
    return f"{row[NODE_COLUMN].seconds / row[COMMAND_COLUMN].seconds - 1:+.0%}"


def create_table(quick):
    scans = [("redcnn-lite", (3, 64, 64))] if quick else [("redcnn", (10, 512, 512)), ("redcnn-lite", (100, 512, 512))]
    measures = {COMMAND_COLUMN: denoising.time_denoise_command, NODE_COLUMN: time_node}
    cases = [denoising.create_case(*measure, *scan) for scan in scans for measure in measures.items()]
    return Table("Model, slices", cases, {"Added": format_added_time})
