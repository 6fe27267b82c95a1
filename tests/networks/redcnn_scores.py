"""Scores on real scans, which the benchmark and the tests share."""

import functools
import os
from pathlib import Path

import numpy as np

from monaict.evaluation.image_metrics import slice_metrics
from monaict.evaluation.kurtosis import measure_uniform_kurtosis
from monaict.io import find_series

DATA = Path(os.environ.get("MONAICT_TEST_DATA", ""))
WIDE_WINDOW, ABDOMEN_WINDOW = (-1000, 1000), (-150, 250)
PAIR_SETS = {
    "Mayo B30": ("mayo/pairs/*-B30", WIDE_WINDOW),
    "Mayo D45": ("mayo/pairs/*-D45", WIDE_WINDOW),
    "LDCT validation": ("ldct-pairs/validation/*", ABDOMEN_WINDOW),
    "LDCT test": ("ldct-pairs/test/*", ABDOMEN_WINDOW),
}
PHANTOMS = ("catphan/beads-sharp-kernel", "catphan/inserts", "catphan/uniform", "ge-uniform", "ge-water", "calcium")


@functools.cache
def read_pairs(name):
    """Return the quarter-dose and the full-dose slices of a set."""
    directories = sorted(DATA.glob(PAIR_SETS[name][0]))
    return [
        np.concatenate([find_series(directory / dose).series[0].read().hu for directory in directories])
        for dose in ("quarter", "full")
    ]


def measure_gain_db(denoise, name):
    quarter, full = read_pairs(name)
    before, after = (slice_metrics(hu, full, PAIR_SETS[name][1], ssim=False) for hu in (quarter, denoise(quarter)))
    return float(np.mean(after["psnr_db"] - before["psnr_db"]))


def measure_phantom_kurtosis(denoise, name):
    """Return the kurtosis of each of a phantom's series that has uniform regions."""
    results = []
    for series in find_series(DATA / "phantoms" / name).series:
        hu, padding = series.read()
        results.append(measure_uniform_kurtosis(hu, denoise(hu), series.pixel_spacing_mm[0], padding=padding))
    return [result for result in results if result]
