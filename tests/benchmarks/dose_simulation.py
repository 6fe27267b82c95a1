"""`monaict simulate --dose 0.25` against Mayo's own quarter dose: `python -m tests.benchmarks.dose_simulation`."""

import os
from pathlib import Path

from tests.simulation.mayo_agreement import compare_pair

if __name__ == "__main__":
    print("| Patient and kernel | SD | Mean frequency | Streak direction |\n|---|---|---|---|")
    for pair in sorted(Path(os.environ["MONAICT_TEST_DATA"], "mayo/pairs").iterdir()):
        sd, frequency, degrees = compare_pair(pair)
        print(f"| {pair.name} | {sd - 1:+.1%} | {frequency - 1:+.1%} | {degrees:.0f}° |")
