"""Every other command, from start to exit."""

import functools
import os
import shlex

from tests.benchmarks import inputs
from tests.benchmarks.case import Case, Table


def time_command_line(line, shape=None, first_use=False):
    """SCAN in the line stands for a scan of this shape."""
    if first_use:
        os.environ["NUMBA_CACHE_DIR"] = "empty-cache"
    return inputs.time_command(*(inputs.create_scan(*shape) if word == "SCAN" else word for word in shlex.split(line)))


def prepare_inputs(shape, setup_line):
    inputs.create_scan(*shape)
    if setup_line:
        time_command_line(setup_line, shape)


def create_case(line, shape=None, setup_line=None, first_use=False):
    row = f"`{line}`" + (f", {shape[0]} slices" if shape else "") + (", first use" if first_use else "")
    arguments = {"line": line, "shape": shape, "first_use": first_use}
    return Case(
        row,
        "Time",
        time_command_line,
        arguments,
        prepare=shape and functools.partial(prepare_inputs, shape, setup_line),
    )


def create_table(quick):
    short_scan, long_scan = ((3, 128, 128),) * 2 if quick else ((30, 512, 512), (300, 512, 512))
    cases = [
        create_case("monaict --help"),
        create_case("monaict demo OUT", first_use=True),
        create_case("monaict inspect SCAN", long_scan),
        create_case("monaict datalist SCAN list.json", long_scan),
        create_case("monaict simulate SCAN OUT --dose 0.25", short_scan),
        create_case("monaict simulate phantom:cardiac OUT --kev 50 --kev 70" + " --size 64 --slices 1" * quick),
        create_case("monaict train redcnn-lite SCAN OUT --steps 10", short_scan),
        create_case(
            "monaict evaluate SCAN DENOISED OUT",
            short_scan,
            setup_line="monaict denoise SCAN DENOISED --model redcnn-lite",
        ),
        create_case("monaict qa OUT --model redcnn-lite --repeats 2"),
        create_case(
            "monaict dose-study SCAN OUT --model redcnn-lite" + " --sites 4 --repeats 8 --dose 0.5" * quick,
            (3, 256, 256) if quick else short_scan,
        ),
        create_case("monaict export redcnn OUT --format zoo"),
    ]
    return Table("Command", cases, {})
