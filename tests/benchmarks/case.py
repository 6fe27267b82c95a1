"""The data model of a table of timings."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "benchmarks"
INPUTS = BUILD / "inputs"
MONAICT_COLUMN = "monaict"


@dataclass(frozen=True)
class Case:
    """One cell. `measure(**arguments)` runs in a new process, in an empty directory, and returns seconds.

    With `peer`, it runs in the environment of peers.txt, which has neither torch nor monaict. `prepare` runs first, in
    a process of its own in our environment and the same directory, and its time and memory do not count.
    """

    row: str
    column: str
    measure: Callable[..., float]
    arguments: dict = field(default_factory=dict)
    peer: bool = False
    prepare: Callable[[], object] | None = None


@dataclass(frozen=True)
class Result:
    seconds: float
    peak_mb: float


def format_speed_up(row):
    """The speed-up of monaict over the fastest of the other columns."""
    peer_seconds = min(result.seconds for column, result in row.items() if column != MONAICT_COLUMN)
    return f"{peer_seconds / row[MONAICT_COLUMN].seconds:.1f}x"


@dataclass(frozen=True)
class Table:
    """`summaries` are further columns, each computed from a row's results by column name."""

    heading: str
    cases: list[Case]
    summaries: dict[str, Callable[[dict[str, Result]], str]] = field(
        default_factory=lambda: {"Speed-up": format_speed_up}
    )


def measure_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_median_seconds(function, budget_s=2.0):
    """The median time of `function()` after one warm-up, over as many calls as start within the budget."""
    function()
    times = [measure_seconds(function)]
    while sum(times) < budget_s:
        times.append(measure_seconds(function))
    return statistics.median(times)


def format_markdown_table(columns, rows):
    return "\n".join(f"| {' | '.join(line)} |" for line in (columns, ["---"] * len(columns), *rows))
