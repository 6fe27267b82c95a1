"""Whether a denoiser shifts CT numbers or merges materials, judged from noisy scans alone.

Noisy data is unbiased, so `noisy - denoised` must average to zero over any region that was chosen without looking at
that noise. Regions are therefore chosen in a nearby slice, whose noise is independent.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, stats

_SIGMA = 4
_LEVEL_BIN_HU, _PRIOR_BIN_HU = 200, 100
_DENSE_HU = 150
# Samples one sigma apart, in overlapping slices, are not independent: their standard error is this much larger.
_CORRELATION_FACTOR = 2.5
# A drift counts once it is this many standard errors past its limit.
_STANDARD_ERROR_COUNT = 3
_MIN_SAMPLE_COUNT = 12


@dataclass(frozen=True)
class Drift:
    """The result of `measure_drift`. A value is None if the scans have no suitable region."""

    noise_sd_hu: float
    """The noise left in the flattest tenth of the tissue, as a geometric mean over slices."""
    level_shift_hu: float | None
    """The mean change of wide, uniform regions, in the worst bin of CT numbers."""
    separation: float | None
    """The retained fraction of the difference between dense materials that are equal in the prior."""
    failure_reason: str | None
    """A description of the limit that was exceeded."""


def measure_drift(
    slices: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray | None]],
    *,
    max_shift_hu: float = 5.0,
    max_shift_fraction: float = 0.005,
    min_separation: float = 0.85,
) -> Drift:
    """Pool `(noisy, denoised, neighbour)` slices, each (image and perhaps prior, rows, columns) in HU.

    `neighbour` is a nearby noisy slice with independent noise, or None. A region's mean may move by the larger of
    `max_shift_hu` and `max_shift_fraction` of its CT number.
    """
    noise, levels, materials = [], [np.empty((2, 0))], [np.empty((3, 0))]
    for noisy, denoised, neighbour in slices:
        noise.append(_estimate_residual_noise_sd(denoised[0]))
        if neighbour is not None:
            measured, removed, guide = (_sample_blurred(x) for x in (noisy, noisy - denoised, neighbour))
            max_range_hu = 60 + 4 * stats.median_abs_deviation(removed[-1], axis=None, scale="normal")
            wide, narrow = (_compute_local_range(guide[-1], size) < max_range_hu for size in (5, 3))
            levels.append(np.stack([guide[0], removed[0]])[:, wide])
            if len(noisy) == 2:
                materials.append(_sample_materials(measured, removed, guide, narrow))
    shift, level_failure = _measure_level_shift(np.concatenate(levels, axis=1), max_shift_hu, max_shift_fraction)
    separation, material_failure = _measure_separation(np.concatenate(materials, axis=1), min_separation)
    return Drift(float(stats.gmean(np.maximum(noise, 1e-3))), shift, separation, level_failure or material_failure)


def _sample_blurred(images: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(images, _SIGMA, axes=(1, 2))[:, ::_SIGMA, ::_SIGMA].astype(float)


def _compute_local_range(image: np.ndarray, size: int) -> np.ndarray:
    return ndimage.morphological_gradient(image, size)


def _estimate_residual_noise_sd(image: np.ndarray) -> float:
    """Return the lowest decile of the SD in square tiles of tissue, which few edges reach."""
    tile_size = min(16, *image.shape)
    tiles = np.lib.stride_tricks.sliding_window_view(image, (tile_size, tile_size))[::tile_size, ::tile_size].reshape(
        -1, tile_size * tile_size
    )
    tissue = tiles[tiles.mean(axis=1) > -500]
    return float(np.quantile((tissue if len(tissue) else tiles).std(axis=1), 0.1))


def _sample_materials(measured: np.ndarray, removed: np.ndarray, guide: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """Return (guide, measured, removed) of (image - prior), where it is an outlier among samples of equal prior."""
    dense = flat & (guide[1] > _DENSE_HU)
    _, group = np.unique(guide[1, dense] // _PRIOR_BIN_HU, return_inverse=True)
    differences = np.stack([(x[0] - x[1])[dense] for x in (guide, measured, removed)])
    for row in differences:
        row -= (np.bincount(group, row) / np.bincount(group))[group]
    noise = stats.median_abs_deviation(removed[0] - removed[1], axis=None, scale="normal")
    return differences[:, np.abs(differences[0]) > 30 + 3 * noise]


def _measure_level_shift(samples: np.ndarray, max_hu: float, max_fraction: float) -> tuple[float | None, str | None]:
    level, removed = samples
    max_excess, shift, failure_reason = -math.inf, None, None
    bins = np.round(level / _LEVEL_BIN_HU)
    for value in np.unique(bins):
        if len(values := removed[bins == value]) < _MIN_SAMPLE_COUNT:
            continue
        hu = float(level[bins == value].mean())
        lower_bound = abs(values.mean()) - _STANDARD_ERROR_COUNT * _CORRELATION_FACTOR * stats.sem(values)
        if (excess := lower_bound - max(max_hu, max_fraction * abs(hu))) > max_excess:
            max_excess, shift = excess, -float(values.mean())
            failure_reason = f"regions near {hu:.0f} HU shifted by {shift:+.0f} HU" if excess > 0 else None
    return shift, failure_reason


def _measure_separation(samples: np.ndarray, min_separation: float) -> tuple[float | None, str | None]:
    guide, measured, removed = samples
    present, lost = guide * measured, guide * removed
    if len(guide) < _MIN_SAMPLE_COUNT or present.mean() <= _STANDARD_ERROR_COUNT * stats.sem(present):
        return None, None
    retained, error = 1 - float(lost.mean() / present.mean()), _CORRELATION_FACTOR * stats.sem(lost) / present.mean()
    if retained + _STANDARD_ERROR_COUNT * error >= min_separation:
        return retained, None
    return retained, f"materials that are equal in the prior retained only {retained:.0%} of their difference"
