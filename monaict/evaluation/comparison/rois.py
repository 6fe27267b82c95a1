"""Regions of interest: circles that the user names, and uniform squares detected for measuring noise."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from monaict.utils.errors import MonaictError

SQUARE_PX = 32
_STEP_PX, _MAX_SQUARE_COUNT, _SMOOTHING_PX = 4, 6, 2.0
_MIN_TISSUE_HU = -200.0
# Smoothing leaves under half of any CT noise, but most of any anatomy.
_MAX_STRUCTURE_FRACTION, _MAX_RATIO_TO_BEST = 0.55, 1.3
_NUMBER = r"\s*(\d+(?:\.\d*)?)\s*"
_ROI_PATTERN = re.compile(rf"(?:(.+)[:=])?{_NUMBER},{_NUMBER},{_NUMBER}(?:,\s*(\d+)\s*)?", re.DOTALL)


@dataclass(frozen=True)
class Roi:
    """A circle in pixels, counted from 0 at the top left of the report's viewer. Slices count from 1; None is all."""

    name: str
    column: float
    row: float
    radius_px: float
    slice_number: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _ROI_PATTERN.fullmatch(text)) or float(match[4]) < 1:
            raise MonaictError(
                f"Invalid ROI {text!r}; expected NAME:X,Y,RADIUS in pixels with a radius of at least 1, "
                "optionally followed by ,SLICE."
            )
        column, row, radius = map(float, match.group(2, 3, 4))
        return cls((match[1] or text).strip(), column, row, radius, int(match[5]) if match[5] else None)

    def lies_within(self, shape: tuple[int, int, int]) -> bool:
        inside = self.row <= shape[1] - 1 and self.column <= shape[2] - 1
        return inside and (self.slice_number is None or 1 <= self.slice_number <= shape[0])

    def create_mask(self, shape: tuple[int, ...], slice_number: int) -> np.ndarray:
        rows, columns = np.ogrid[: shape[0], : shape[1]]
        circle = np.hypot(rows - self.row, columns - self.column) <= self.radius_px
        return circle & (self.slice_number in (None, slice_number))


def find_uniform_squares(hu: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Return the top left (row, column) corners of the most uniform disjoint squares of tissue. There may be none."""
    if min(hu.shape) < SQUARE_PX:
        return np.empty((0, 2), int)
    row_count, column_count = (length // _STEP_PX for length in hu.shape)
    steps_per_square = SQUARE_PX // _STEP_PX

    def compute_square_means(image: np.ndarray) -> np.ndarray:
        image = image[: row_count * _STEP_PX, : column_count * _STEP_PX]
        sums = image.reshape(row_count, _STEP_PX, -1).sum(axis=1, dtype=np.float64)
        blocks = sums.reshape(row_count, column_count, _STEP_PX).sum(axis=2) / _STEP_PX**2
        centers = slice(steps_per_square // 2, 1 - steps_per_square // 2)
        return ndimage.uniform_filter(blocks, steps_per_square)[centers, centers]

    def compute_square_variances(image: np.ndarray) -> np.ndarray:
        return compute_square_means(np.square(image, dtype=np.float64)) - compute_square_means(image) ** 2

    smoothed = ndimage.gaussian_filter(hu, _SMOOTHING_PX, output=np.float64)
    variance = compute_square_variances(hu)
    is_usable = (compute_square_means(~allowed) < 0.5 / SQUARE_PX**2) & (variance > 0.1)
    is_usable &= compute_square_means(smoothed) > _MIN_TISSUE_HU
    # Relative to the variance, so that the selection is not biased toward the regions with the least noise.
    structure = np.divide(
        compute_square_variances(smoothed), variance, out=np.full_like(variance, np.inf), where=is_usable
    )
    corners: list[tuple[int, int]] = []
    limit = min(_MAX_RATIO_TO_BEST**2 * structure.min(), _MAX_STRUCTURE_FRACTION**2)
    while len(corners) < _MAX_SQUARE_COUNT and structure.min() < limit:
        row, column = map(int, np.unravel_index(structure.argmin(), structure.shape))
        corners.append((row, column))
        rows, columns = (slice(max(i - steps_per_square + 1, 0), i + steps_per_square) for i in (row, column))
        structure[rows, columns] = np.inf
    return _STEP_PX * np.array(corners, int).reshape(-1, 2)
