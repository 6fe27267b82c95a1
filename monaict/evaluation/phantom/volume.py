"""A scan as an array with square pixels, and the slabs in which it is searched."""

import math
from dataclasses import dataclass

import numpy as np

from monaict.evaluation.phantom.pyramid import Level, build_pyramid

_THIN_SLAB_MM, _THICK_SLAB_MM = 3.0, 20.0


@dataclass(frozen=True)
class Volume:
    """`hu` is (slices, rows, columns) with padding replaced by air, and may be memory-mapped."""

    hu: np.ndarray
    pixel_mm: float
    step_mm: float

    @property
    def thick_slabs(self) -> list[range]:
        """Half-overlapping slabs that cover the scan."""
        length = self._count_slices(_THICK_SLAB_MM)
        return self._split(length, math.ceil(length / 2))

    @property
    def slabs(self) -> list[range]:
        """The thick slabs, and then thin ones."""
        length = self._count_slices(_THIN_SLAB_MM)
        return list(dict.fromkeys(self.thick_slabs + self._split(length, length)))

    def _count_slices(self, length_mm: float) -> int:
        return min(max(round(length_mm / self.step_mm), 1), len(self.hu))

    def _split(self, length: int, stride: int) -> list[range]:
        last_start = len(self.hu) - length
        return [range(start, start + length) for start in (*range(0, last_start, stride), last_start)]

    def build_slab_pyramid(self, slab: range) -> list[Level]:
        return build_pyramid(self.hu[slab.start : slab.stop].mean(axis=0), self.pixel_mm)

    def locate_window(self, center_mm: tuple[float, ...], radius_mm: float) -> tuple[tuple[slice, ...], np.ndarray]:
        """Return the (row, column) slices of a square around a circle, and each pixel's distance from its centre."""
        window = tuple(
            slice(
                max(math.floor((center - radius_mm) / self.pixel_mm), 0),
                min(math.ceil((center + radius_mm) / self.pixel_mm) + 1, length),
            )
            for center, length in zip(center_mm, self.hu.shape[1:], strict=True)
        )
        rows, columns = np.ogrid[window]
        return window, np.hypot(rows * self.pixel_mm - center_mm[0], columns * self.pixel_mm - center_mm[1])
