"""RED-CNN's scores on real scans: `python -m tests.benchmarks.redcnn_scores MODEL...`.

Needs MONAICT_TEST_DATA. Mayo and Catphan scans are only scored; the picture shows a scan that may be published.
"""

import argparse
import functools
from pathlib import Path

from matplotlib.figure import Figure

import monaict
from tests.networks.redcnn_scores import PAIR_SETS, PHANTOMS, measure_gain_db, measure_phantom_kurtosis, read_pairs


def print_scores(denoise, pair_sets):
    print(", ".join(f"{name} {measure_gain_db(denoise, name):+.3f} dB" for name in pair_sets), flush=True)
    for name in PHANTOMS:
        for result in measure_phantom_kurtosis(denoise, name):
            before, after, worst = result.before.value, result.after.value, result.worst_region_after
            print(f"{name}: excess kurtosis {before:.2f} -> {after:.2f}, worst region {worst:.2f}", flush=True)


def save_picture(denoise, path):
    quarter, full = (stack[8] for stack in read_pairs("LDCT validation"))
    panels = {"Quarter dose": quarter, "After RED-CNN": denoise(quarter), "Full dose": full}
    figure = Figure(figsize=(12, 3.6), layout="constrained", facecolor="black")
    for axes, (title, hu) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(hu[70:440, 30:482], cmap="gray", vmin=-160, vmax=240)
        axes.set_title(title, color="white")
        axes.set_axis_off()
    figure.savefig(path, dpi=115, pil_kwargs={"quality": 90})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--test", action="store_true", help="also score the test patient")
    parser.add_argument("--picture", type=Path, help="save the first model's before and after")
    arguments = parser.parse_args()
    denoisers = {model: functools.partial(monaict.denoise, model=model) for model in arguments.models}
    for model, denoise in denoisers.items():
        print(model)
        print_scores(denoise, [name for name in PAIR_SETS if arguments.test or name != "LDCT test"])
    if arguments.picture:
        save_picture(denoisers[arguments.models[0]], arguments.picture)


if __name__ == "__main__":
    main()
