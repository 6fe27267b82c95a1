"""Time monaict and its peers, and rewrite the tables in docs/results/performance.md."""

import argparse
import dataclasses
import importlib
import json
import os
import pkgutil
import platform
import re
import shutil
import sys
import time
from pathlib import Path

from tests.benchmarks import harness, inputs, tables
from tests.benchmarks.case import BUILD, INPUTS, ROOT, Case, measure_seconds

NAMES = [module.name for module in pkgutil.iter_modules(tables.__path__)]


def describe_machine():
    cpuinfo = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    model = re.search(r"model name\s*: (.*)", cpuinfo)
    vectors = ", AVX-512" if " avx512f" in cpuinfo else ", AVX2" if " avx2" in cpuinfo else ""
    return f"{os.cpu_count()} cores ({model[1] if model else platform.machine()}{vectors})"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(NAMES)}; by default all")
    parser.add_argument(
        "--quick", action="store_true", help="check that cases run, at tiny sizes; docs/ is not changed"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="only rows with this text; docs/ is not changed")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(NAMES):
        parser.error(f"there is no table {', '.join(sorted(unknown))}; choose from {', '.join(NAMES)}")

    shutil.rmtree(INPUTS, ignore_errors=True)
    INPUTS.mkdir(parents=True)
    page = ROOT / "docs" / "results" / "performance.md"
    if options.quick or options.only:
        page = Path(shutil.copy(page, BUILD))
    start, failure_count = time.monotonic(), 0
    harness.measure_case(Case("Compiling", "kernels", measure_seconds, {"function": inputs.compile_kernels}))
    in_reading_order = sorted(NAMES, key=lambda name: page.read_text().find(f"<!-- {name} -->"))
    for name in options.tables or in_reading_order:
        table, results = importlib.import_module(f"{tables.__name__}.{name}").create_table(options.quick), {}
        for case in (case for case in table.cases if options.only in case.row):
            result = results[case.row, case.column] = harness.measure_case(case, use_all_cores=not options.quick)
            failure_count += result is None
            print(
                f"[{time.monotonic() - start:4.0f} s] {name}: {case.row}, {case.column}: {harness.format_cell(result)}",
                flush=True,
            )
            record = {"table": name, "row": case.row, "column": case.column, "quick": options.quick}
            with (BUILD / "results.jsonl").open("a") as log:
                print(json.dumps(record | (dataclasses.asdict(result) if result else {})), file=log)
            caption = f"`python -m tests.benchmarks {name}`, on {describe_machine()}."
            harness.replace_section(page, name, f"{harness.format_results(table, results)}\n\n{caption}")
    shutil.rmtree(INPUTS)
    print(f"Wrote {page}. {failure_count} cases failed.")
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
