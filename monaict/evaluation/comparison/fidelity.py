"""Reference-free measures of what a denoiser removed from one slice besides noise."""

import functools
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

# The upper bound of each tissue class in HU. Its lower bound is the previous entry.
TISSUES = {
    "air": -950,
    "lung": -400,
    "fat": -30,
    "water and soft tissue": 120,
    "enhanced tissue and spongy bone": 450,
    "dense bone and iodine": 2500,
    "metal": np.inf,
}
SPOT_SIGNIFICANCE = 6.0
_SCALES_PX = (1, 2, 4, 8)
_NOISE_WINDOW_PX = 25
_MIN_CONTRAST_HU = 3.0
_EDGE_SIGNIFICANCE = 5.0
_MIN_CURVATURE_RATIO = 0.45
_LOW_NOISE_SD_HU = 12.0
_QUANTILE_SAMPLE_COUNT = 20_000
_MAD_TO_SD, _QUARTILE_TO_SD = 1.4826, 3.138


@dataclass(frozen=True)
class Spot:
    """A small structure that the denoiser mostly erased or mostly added.

    `significance` is the change divided by the noise SD, both at this scale and location.
    """

    row: int
    column: int
    diameter_px: float
    significance: float
    erased: bool


@dataclass(frozen=True)
class Fidelity:
    """Sums that can be accumulated over slices, and the detected spots.

    Attributes:
        tissues: for each of `TISSUES`, the pixel count and the sums of the original, the change and its square.
        edges: for each scale from fine to coarse, at clear edges: the pixel count, the sums of denoised detail times
            the original's and times itself, and the last of these times the variance of the removed detail.
    """

    tissues: np.ndarray
    edges: np.ndarray
    spots: list[Spot]


def measure_fidelity(original: np.ndarray, denoised: np.ndarray, valid: np.ndarray) -> Fidelity:
    """Compare two slices in HU over the pixels that are `valid`. Invalid pixels must hold air in both."""
    removed = original - denoised
    smoothed, smoothed_removed = (
        [ndimage.gaussian_filter(x, s, truncate=3) for s in _SCALES_PX] for x in (denoised, removed)
    )
    detail, detail_removed = ([fine - coarse for fine, coarse in pairwise(x)] for x in (smoothed, smoothed_removed))
    body = ndimage.minimum_filter(valid, 2 * _SCALES_PX[-2] + 1, mode="constant") & (smoothed[1] > TISSUES["air"])
    # Classes and edges are detected in the denoised image, and classes at a scale with little noise: selecting pixels
    # by their noise would bias the result toward a shift or a blur.
    scale_index = (
        np.argmin([max(_estimate_robust_sd(band[body]), _LOW_NOISE_SD_HU) for band in detail]) if body.any() else 0
    )
    classes = np.where(valid, sum((smoothed[scale_index] >= hu).view(np.int8) for hu in TISSUES.values()), -1)
    tissues = _sum_tissues(original, -removed, classes)
    if not body.any():
        return Fidelity(tissues, np.zeros((len(detail), 4)), [])
    edges = np.array(
        [_sum_edges(after[body], change[body]) for after, change in zip(detail, detail_removed, strict=True)]
    )
    return Fidelity(tissues, edges, _find_spots(detail, detail_removed, body))


def _estimate_quantile(values: np.ndarray, probability: float) -> float:
    """Subsamples a large array, whose neighbouring values are correlated and add little."""
    sample = values[:: max(values.size // _QUANTILE_SAMPLE_COUNT, 1)]
    index = int(probability * sample.size)
    return float(np.partition(sample, index)[index])


def _estimate_robust_sd(values: np.ndarray) -> float:
    return _MAD_TO_SD * _estimate_quantile(np.abs(values), 0.5)


def _reduce_5x5(operation: np.ufunc, image: np.ndarray) -> np.ndarray:
    """A minimum or maximum filter from shifted views, which is several times faster than SciPy's at this size."""
    padded, (row_count, column_count) = np.pad(image, 2, mode="edge"), image.shape
    rows = functools.reduce(operation, (padded[i : i + row_count] for i in range(5)))
    return functools.reduce(operation, (rows[:, i : i + column_count] for i in range(5)))


def _sum_tissues(original: np.ndarray, change: np.ndarray, classes: np.ndarray) -> np.ndarray:
    interior = (_reduce_5x5(np.minimum, classes) == _reduce_5x5(np.maximum, classes)) & (classes >= 0)
    weights = (None, original[interior], change[interior], change[interior] ** 2)
    return np.stack([np.bincount(classes[interior], weight, len(TISSUES)) for weight in weights], axis=1)


def _sum_edges(detail: np.ndarray, removed: np.ndarray) -> list[float]:
    # The lower quartile, since in a highly structured slice even the median is mostly anatomy.
    noise_hu = max(_QUARTILE_TO_SD * _estimate_quantile(np.abs(detail + removed), 0.25), _MIN_CONTRAST_HU)
    edge = np.abs(detail) > _EDGE_SIGNIFICANCE * noise_hu
    after, before = detail[edge].astype(np.float64), (detail + removed)[edge]
    energy = float(after @ after)
    return [after.size, float(after @ before), energy, energy * _estimate_robust_sd(removed) ** 2]


def _is_round(image: np.ndarray, row: int, column: int, step: int) -> bool:
    """Return whether a peak's Hessian is nearly isotropic. This excludes streaks, which a denoiser may remove."""
    stencil = image[row - step : row + step + 1 : step, column - step : column + step + 1 : step]
    mixed = (stencil[0, 0] + stencil[2, 2] - stencil[0, 2] - stencil[2, 0]) / 4
    low, high = np.linalg.eigvalsh([[np.diff(stencil[:, 1], 2)[0], mixed], [mixed, np.diff(stencil[1], 2)[0]]])
    return bool(low * high > _MIN_CURVATURE_RATIO * max(low**2, high**2))


def _find_spots(detail: list[np.ndarray], removed: list[np.ndarray], body: np.ndarray) -> list[Spot]:
    # Noise varies across a slice in the same way at every scale, and the finest scale has the most samples of it.
    noise_level = ndimage.uniform_filter(np.abs(removed[0]), _NOISE_WINDOW_PX)
    noise_level = np.maximum(noise_level, max(_estimate_quantile(noise_level[body], 0.5), 1e-6))
    # If a denoiser removes little, or only locally, the noise in the original's most uniform region is the floor.
    # Coarser scales hold too much anatomy to measure it, but the ramp filter makes it fall as the scale to the 1.5.
    power = ndimage.uniform_filter(np.square(detail[0] + removed[0]), _NOISE_WINDOW_PX)
    uniform_sd_hu, candidates = max(_estimate_quantile(power[body], 0.1), 0) ** 0.5, []
    for scale_px, after, change in zip(_SCALES_PX, detail, removed, strict=False):
        before = after + change
        floor_hu = max(uniform_sd_hu * scale_px**-1.5, _MIN_CONTRAST_HU / SPOT_SIGNIFICANCE)
        significance = np.abs(change) / np.maximum(
            noise_level * _estimate_robust_sd((change / noise_level)[body]), floor_hu
        )
        is_candidate = body & (significance > SPOT_SIGNIFICANCE)
        is_candidate &= np.abs(change) > np.maximum(np.abs(before), np.abs(after)) / 2
        for row, column in np.argwhere(is_candidate & (significance == _reduce_5x5(np.maximum, significance))).tolist():
            if _is_round(change, row, column, scale_px):
                erased = abs(before[row, column]) > abs(after[row, column])
                candidates.append(Spot(row, column, 4.0 * scale_px, float(significance[row, column]), bool(erased)))
    suppressed, spots = np.zeros_like(body), []
    for spot in sorted(candidates, key=lambda spot: -spot.significance):
        if not suppressed[spot.row, spot.column]:
            spots.append(spot)
            radius = round(1.5 * spot.diameter_px)  # A band-pass filter puts a ring of the opposite sign around a spot.
            suppressed[
                max(spot.row - radius, 0) : spot.row + radius + 1,
                max(spot.column - radius, 0) : spot.column + radius + 1,
            ] = 1
    return spots
