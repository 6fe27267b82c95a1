"""Whether the peak memory of `monaict denoise` follows the size of the scan."""

from tests.benchmarks import denoising
from tests.benchmarks.case import Table

SMALL, LARGE = "Small", "Large"


def create_table(quick):
    slices, size = (3, 64) if quick else (300, 512)
    rows = {
        f"A tiny network, {slices} and {10 * slices:,} slices": (
            "tiny",
            (slices, size, size),
            (10 * slices, size, size),
        ),
        f"redcnn-lite, {size}x{size} and {8 * size}x{8 * size}": (
            "redcnn-lite",
            (1, size, size),
            (1, 8 * size, 8 * size),
        ),
    }
    cases = [
        denoising.create_case(column, denoising.time_denoise_command, model, shape, row)
        for row, (model, *shapes) in rows.items()
        for column, shape in zip((SMALL, LARGE), shapes, strict=True)
    ]
    return Table("Scan", cases, {"Growth in memory": lambda row: f"{row[LARGE].peak_mb / row[SMALL].peak_mb - 1:+.0%}"})
