"""Lesion sites: squares of uniform tissue, and the noise-free background that replaces the scan around them."""

import numpy as np
from scipy import ndimage

from monaict.evaluation.nps import cut_squares

TISSUE_RANGE_HU = (-30.0, 300.0)
"""Water, soft tissue and enhanced organs. Fat, lung and bone are outside it."""
_SMOOTHING_MM = 1.5
_MAX_STRUCTURE_HU = 10.0
_RESIDUAL_NOISE_FRACTION = 0.3
"""An upper bound on the fraction of the noise SD that the smoothing retains."""


def _smooth_image(image: np.ndarray, pixel_spacing_mm: float) -> np.ndarray:
    return ndimage.gaussian_filter(image, max(_SMOOTHING_MM / pixel_spacing_mm, 1.5))


def find_sites(hu: np.ndarray, size: int, *, pixel_spacing_mm: float, noise_sd_hu: float) -> np.ndarray:
    """Return the top left corners (sites, 2) of disjoint uniform squares in a slice, the most uniform first.

    `size` is odd, and padding in `hu` is filled with air.
    """
    smoothed = _smooth_image(hu.astype(np.float64), pixel_spacing_mm)
    is_tissue = (smoothed > TISSUE_RANGE_HU[0]) & (smoothed < TISSUE_RANGE_HU[1])
    variance = ndimage.uniform_filter(smoothed**2, size) - ndimage.uniform_filter(smoothed, size) ** 2
    is_eligible = ndimage.minimum_filter(is_tissue, size, mode="constant")
    is_eligible &= variance < _MAX_STRUCTURE_HU**2 + (_RESIDUAL_NOISE_FRACTION * noise_sd_hu) ** 2
    centres = []
    for row, column in np.argwhere(is_eligible)[np.argsort(variance[is_eligible], kind="stable")].tolist():
        if is_eligible[row, column]:
            centres.append((row, column))
            is_eligible[max(row - size + 1, 0) : row + size, max(column - size + 1, 0) : column + size] = False
    return np.array(centres, int).reshape(-1, 2) - size // 2


def paint_squares(image: np.ndarray, corners: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Return a copy of `image` (..., rows, columns) with `squares` (sites, ..., size, size) written at `corners`."""
    painted, size = image.copy(), squares.shape[-1]
    for (row, column), square in zip(corners, squares, strict=True):
        painted[..., row : row + size, column : column + size] = square
    return painted


def create_background(hu: np.ndarray, corners: np.ndarray, size: int, pixel_spacing_mm: float) -> np.ndarray:
    """Return the slice without its noise: constant at each site's mean CT number, and smoothed elsewhere."""
    means = cut_squares(hu, corners, size).mean(axis=(1, 2), keepdims=True)
    squares = np.broadcast_to(means, (len(corners), size, size))
    return paint_squares(_smooth_image(paint_squares(hu, corners, squares), pixel_spacing_mm), corners, squares)
