"""Excess kurtosis of uniform regions, which reveals structures that a denoiser builds out of noise.

CT noise is Gaussian, with an excess kurtosis of 0, and any linear filter keeps it so. Sparse false structures give the
distribution heavy tails.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from monaict.evaluation.checks import Estimate
from monaict.evaluation.nps import cut_squares

MAX_EXCESS_KURTOSIS = 0.5
BACKGROUND_SIGMA_PX = 8.0
TILE_PX = 32
_REGION_TILES = 4
_MIN_TILE_COUNT, _MIN_REGION_TILE_COUNT = 8, 24
_BAND_SIGMAS_PX = (1, 2, 4, 8)
_DETECTION_PIXEL_MM = 0.45
_MIN_TISSUE_HU, _MIN_NOISE_SD_HU = -200.0, 0.5
# A tile has structure if any band has a pixel beyond this many SDs, or the coarsest band (4 to 8 pixels) is stronger
# than this fraction of the band from 1 to 2 pixels.
_MAX_PEAK_SDS, _MAX_COARSE_FRACTION = 4.8, 0.45
# The ramp filter makes the SD of noise fall to between 0.35 and 0.5 from one coarse octave to the next. Anatomy falls
# more slowly.
_MAX_PHANTOM_OCTAVE_RATIO, _MIN_PHANTOM_COVERAGE = 0.55, 0.25


@dataclass(frozen=True)
class Kurtosis:
    """The excess kurtosis of uniform regions, after subtracting a Gaussian blur of `BACKGROUND_SIGMA_PX`.

    Attributes:
        before, after: pooled over all tiles, with jackknife standard errors.
        worst_region_after: the highest value in any block of 4 x 4 tiles, pooled over slices.
        is_phantom: whether the regions hold noise alone. If not, they also hold faint anatomy, which a correct
            denoiser uncovers and which raises `after`.
    """

    before: Estimate
    after: Estimate
    worst_region_after: float
    tile_count: int
    is_phantom: bool = True


def measure_uniform_kurtosis(
    original: np.ndarray, denoised: np.ndarray, pixel_spacing_mm: float, *, padding: np.ndarray | None = None
) -> Kurtosis | None:
    """Find the uniform regions of a scan and return their kurtosis, or None if there are too few.

    `original`, `denoised` and `padding` are (..., rows, columns). The regions are chosen in `original` alone, so a
    denoiser cannot hide its false structures from the selection.
    """
    original, denoised = (np.asarray(hu, np.float32).reshape(-1, *np.shape(hu)[-2:]) for hu in (original, denoised))
    padding = np.zeros(original.shape, bool) if padding is None else np.reshape(padding, original.shape)
    # Finely sampled noise spans many pixels, so it is subsampled to keep the bands at the same physical scale.
    stride = max(1, int(_DETECTION_PIXEL_MM / pixel_spacing_mm))
    if min(original.shape[1:]) < TILE_PX * stride:
        return None
    corners, octave_ratios, tissue_tile_counts = zip(
        *map(_find_uniform_tiles, original[:, ::stride, ::stride], padding[:, ::stride, ::stride]), strict=True
    )
    tile_px = (TILE_PX - 1) * stride + 1
    ratios = np.concatenate(octave_ratios)
    if len(ratios) < _MIN_TILE_COUNT:
        return None
    coverage = len(ratios) / sum(tissue_tile_counts)
    is_phantom = bool(coverage >= _MIN_PHANTOM_COVERAGE and ratios.mean() <= _MAX_PHANTOM_OCTAVE_RATIO)
    scaled_corners = [stride * slice_corners for slice_corners in corners]
    return compute_tile_kurtosis(original, denoised, scaled_corners, tile_px, is_phantom=is_phantom)


def compute_tile_kurtosis(
    original: np.ndarray, denoised: np.ndarray, corners: list[np.ndarray], tile_px: int, *, is_phantom: bool = True
) -> Kurtosis:
    """Return the kurtosis of given tiles. `corners` holds their top left (row, column) for each slice of the stacks.

    Each tile is divided by its SD in `original`, because pooling unequal noise levels would itself raise the kurtosis.
    """
    moments, group_keys = [], []
    for index, slice_corners in enumerate(corners):
        if not len(slice_corners):
            continue
        images = np.stack([original[index], denoised[index]])
        residuals = images - ndimage.gaussian_filter(images, BACKGROUND_SIGMA_PX, axes=(1, 2))
        tiles = cut_squares(residuals, slice_corners, tile_px).reshape(2, len(slice_corners), -1)
        squares = np.square(tiles - tiles.mean(axis=-1, keepdims=True))
        squares /= squares[0].mean(axis=-1, keepdims=True)
        moments.append(np.stack([squares.mean(axis=-1), np.square(squares).mean(axis=-1)]).T.astype(np.float64))
        group_keys += [(index, *region) for region in (slice_corners // (_REGION_TILES * tile_px)).tolist()]
    tile_moments, keys = np.concatenate(moments), np.array(group_keys)
    sums, counts = _sum_by_key(tile_moments, keys)
    pooled = _compute_excess(tile_moments.mean(axis=0))
    if len(counts) > 1:
        replicates = _compute_excess((sums.sum(axis=0) - sums) / (len(keys) - counts)[:, None, None])
        before, after = map(Estimate.from_jackknife, pooled, replicates.T)
    else:
        before, after = (Estimate(float(value), math.nan) for value in pooled)
    sums, counts = _sum_by_key(tile_moments, keys[:, 1:])
    by_region = _compute_excess(sums / counts[:, None, None])[counts >= _MIN_REGION_TILE_COUNT, 1]
    return Kurtosis(before, after, float(by_region.max(initial=after.value)), len(keys), is_phantom)


def _sum_by_key(values: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, group_indices, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), *values.shape[1:]))
    np.add.at(sums, group_indices, values)
    return sums, counts


def _compute_excess(moments: np.ndarray) -> np.ndarray:
    """Return m4 / m2² - 3 from (..., 2) moments, or 0 where the variance is only rounding error."""
    second, fourth = moments[..., 0], moments[..., 1]
    return np.divide(fourth, second**2, out=np.full_like(second, 3), where=second > 1e-6) - 3


def _find_uniform_tiles(hu: np.ndarray, padding: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the corners of half-overlapping uniform tiles, their octave ratios, and the number of tissue tiles."""
    step = TILE_PX // 2
    row_count, column_count = (length // step for length in hu.shape)

    def reduce_tiles(operation: np.ufunc, image: np.ndarray) -> np.ndarray:
        blocks = image[: row_count * step, : column_count * step].reshape(row_count, step, column_count, step)
        blocks = operation.reduce(operation.reduce(blocks, axis=1), axis=2)
        blocks = operation(blocks[:-1], blocks[1:])
        return operation(blocks[:, :-1], blocks[:, 1:])

    pyramid = [hu, *(ndimage.gaussian_filter(hu, sigma, truncate=3) for sigma in _BAND_SIGMAS_PX)]
    band_powers = [np.square(fine - coarse) for fine, coarse in pairwise(pyramid)]
    variances = np.array([reduce_tiles(np.add, power) for power in band_powers]) / TILE_PX**2
    peaks = np.array([reduce_tiles(np.maximum, power) for power in band_powers])
    is_tissue = (reduce_tiles(np.minimum, pyramid[-1]) > _MIN_TISSUE_HU) & ~reduce_tiles(np.logical_or, padding)
    is_uniform = is_tissue & (peaks < _MAX_PEAK_SDS**2 * variances).all(axis=0)
    is_uniform &= (variances[3] < _MAX_COARSE_FRACTION**2 * variances[1]) & (variances[0] > _MIN_NOISE_SD_HU**2)
    octave_ratios = np.sqrt(variances[3, is_uniform] / variances[2, is_uniform])
    return step * np.argwhere(is_uniform), octave_ratios, int(is_tissue.sum())
