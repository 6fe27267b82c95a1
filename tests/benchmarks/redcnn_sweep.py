"""Invented and erased structure over the simulator's range: `python -m tests.benchmarks.redcnn_sweep MODEL...`.

In uniform water, false structure raises the excess kurtosis. Points, lines and discs pass through the scan's kernel,
with a peak of eight times the noise SD, and their retention is the fraction of their amplitude that the output keeps.
"""

import argparse
import functools
import itertools

import numpy as np

import monaict
from tests.networks.redcnn_sweep import NOISE_SDS_HU, PIXEL_SPACINGS_MM, SWEEP_KERNELS, measure_case


def run_sweep(denoise):
    return {
        case: measure_case(denoise, *case, slice_count=4)
        for case in itertools.product(SWEEP_KERNELS, PIXEL_SPACINGS_MM, NOISE_SDS_HU)
    }


def format_summary(results):
    lines = []
    for name, sign in {"kurtosis": -1, "noise": -1, "point": 1, "line": 1, "disc": 1}.items():
        cases = sorted(results, key=lambda case: sign * results[case][name])
        worst = ", ".join(f"{results[case][name]:.2f} at {case}" for case in cases[:3])
        lines.append(f"{name}: median {np.median([row[name] for row in results.values()]):.2f}; worst {worst}")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    for model in parser.parse_args().models:
        print(model, format_summary(run_sweep(functools.partial(monaict.denoise, model=model))), sep="\n")


if __name__ == "__main__":
    main()
