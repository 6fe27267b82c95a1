"""Measure PKAID-Net, and print the tables of docs/results/pkaid-net.md."""

import argparse
import os
from pathlib import Path

from monaict.models import load_network
from monaict.networks.accelerate import accelerate
from tests.benchmarks.case import format_markdown_table
from tests.benchmarks.pkaid import hearts, real_scans, small_objects
from tests.benchmarks.pkaid.scans import Experiment

TABLES = {
    "paper": hearts.measure_paper_scan,
    "range": hearts.measure_protocols,
    "plaque": small_objects.measure_thin_plaques,
    "speck": small_objects.measure_specks,
    "real": real_scans.measure_real_phantom,
    "routine": real_scans.measure_routine_anatomy,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("models", nargs="*", default=["pkaid-net"])
    parser.add_argument("--exams", type=int, default=20)
    parser.add_argument("--validation", action="store_true", help="use other seeds and scans, for choosing a model")
    parser.add_argument("--data", type=Path, default=os.environ.get("MONAICT_TEST_DATA"), help="the real scans")
    parser.add_argument("--pictures", type=Path, help="a directory for images")
    parser.add_argument("--cache", type=Path, help="a directory in which to keep the simulated scans")
    options = parser.parse_args()
    if options.table in ("real", "routine") and options.data is None:
        parser.error(f"{options.table} needs --data or MONAICT_TEST_DATA")
    networks = {Path(model).name: accelerate(load_network(model)).eval() for model in options.models}
    first_seed = 50_000 if options.validation else real_scans.TEST_FIRST_SEED
    experiment = Experiment(networks, options.exams, first_seed, options.data, options.pictures, options.cache)
    print(format_markdown_table(*TABLES[options.table](experiment)))


if __name__ == "__main__":
    main()
