"""Identify the axis that a volume was reconstructed along, from its spacing, its shape and its noise."""

import math
from typing import NamedTuple

import numpy as np

_IN_PLANE_AXES = ((1, 2), (0, 2), (0, 1))
_SCANNER_MATRIX_SIZE = 512
_MIN_SCORE_MARGIN = 1.5
_BLOCK_SIZE = 4
_MAX_BLOCK_COUNT = 20_000
_MIN_BLOCK_COUNT = 200
# The DCT-II basis without its constant vector. Anatomy that is constant along any one axis has no component in it.
_DCT_BASIS = np.cos(np.pi / _BLOCK_SIZE * np.outer(np.arange(1, _BLOCK_SIZE), np.arange(_BLOCK_SIZE) + 0.5))


class SliceAxis(NamedTuple):
    axis: int
    ambiguous: bool = False


def find_header_slice_axis(shape: tuple[int, ...], spacing_mm: np.ndarray) -> int | None:
    """Return the slice axis if `shape` and `spacing_mm` identify it without contradiction, else None."""
    if 1 in shape:
        return max(axis for axis in range(3) if shape[axis] == 1)
    square_pixels, square_matrix = _mark_equal_pair(spacing_mm, 1.002), _mark_equal_pair(np.array(shape), 1)
    candidates = square_pixels | square_matrix | _mark_largest(1 / np.array(shape), 4) | _mark_largest(spacing_mm, 1.5)
    if candidates.sum() != 1:
        return None
    scanner_matrix = square_matrix.any() and np.median(shape) >= _SCANNER_MATRIX_SIZE
    return int(candidates.argmax()) if square_pixels.any() or scanner_matrix else None


def estimate_slice_axis(hu: np.ndarray, steps_mm: np.ndarray, *, oriented: bool) -> SliceAxis:
    """Return the axis of the 3-D array `hu` with the highest sum of header and noise scores.

    `steps_mm[axis]` is the LPS displacement between adjacent voxels. `oriented` is false for a default affine.
    """
    shape, spacing_mm = np.array(hu.shape), np.linalg.norm(steps_mm, axis=1)
    square_pixels = _mark_equal_pair(spacing_mm, 1.002)
    spacing_scores = (
        3.0 * square_pixels
        + 1.0 * _mark_equal_pair(spacing_mm, 1.05)
        + 2.0 * _mark_largest(spacing_mm, 1.5)
        + 3.0 * _mark_largest(spacing_mm, 2.5)
    )
    scores = (
        np.minimum(spacing_scores, 5.5)  # the spacing may have been assigned to the wrong axes
        + (4.0 if np.median(shape) >= _SCANNER_MATRIX_SIZE else 1.5) * _mark_equal_pair(shape, 1)
        + 0.5 * _mark_largest(1 / shape, 2)
        + 2.0 * _mark_largest(1 / shape, 4)
        + score_noise_axes(hu)
    )
    scores[np.argmax(np.abs(steps_mm[:, 2]) / spacing_mm)] += 1.0 if oriented else 0.5  # most CT is axial
    _, second, first = np.argsort(scores)
    contradicts_spacing = spacing_scores.max() - spacing_scores[first] >= 3
    return SliceAxis(int(first), bool(contradicts_spacing or scores[first] - scores[second] < _MIN_SCORE_MARGIN))


def score_noise_axes(hu: np.ndarray) -> np.ndarray:
    """Return, for each axis, the evidence that it is the slice axis, in about standard errors. Zero without noise.

    The noise power spectrum of CT is the product of an in-plane and a longitudinal spectrum. So only the two in-plane
    axes have a non-separable spectrum and oblique streaks, and their correlation lengths are about equal.
    """
    coefficients = _sample_noise_coefficients(hu)
    if len(coefficients) < _MIN_BLOCK_COUNT:
        return np.zeros(3)
    power = np.mean(coefficients**2, axis=0) + 1e-6
    log_power, whitened = np.log(power), coefficients / np.sqrt(power)
    spectral_slopes = np.array([np.mean(log_power.take(0, axis) - log_power.take(-1, axis)) for axis in range(3)])
    scores = np.empty(3)
    for axis, in_plane_axes in enumerate(_IN_PLANE_AXES):
        spectrum = log_power.mean(axis)
        interaction = np.linalg.norm(spectrum - spectrum.mean(0) - spectrum.mean(1)[:, None] + spectrum.mean())
        planes = np.moveaxis(whitened, axis + 1, 1)
        # The sign tells the two diagonals apart. A streak has the same sign at each frequency along the slice axis.
        diagonal = np.sign(planes[..., 0, 1] * planes[..., 1, 0] + planes[..., 1, 2] * planes[..., 2, 1])
        streak_coherence = np.mean(diagonal * np.roll(diagonal, 1, axis=1))
        in_plane_slopes = spectral_slopes[list(in_plane_axes)]
        slope_contrast = np.abs(in_plane_slopes - spectral_slopes[axis]).min() - 4 * np.ptp(in_plane_slopes)
        scores[axis] = interaction + 5 * streak_coherence + 0.25 * np.clip(slope_contrast, 0, 1)
    return (scores - scores.min()) / (0.06 + 6 / math.sqrt(len(coefficients)))


def _sample_noise_coefficients(hu: np.ndarray) -> np.ndarray:
    """Return the (block, 3, 3, 3) DCT coefficients of the most uniform blocks, each scaled to unit power."""
    if min(hu.shape) < _BLOCK_SIZE:
        return np.empty(0)
    windows = np.lib.stride_tricks.sliding_window_view(hu, (_BLOCK_SIZE,) * 3)
    window_count = math.prod(windows.shape[:3])
    indices = np.random.default_rng(0).choice(window_count, min(window_count, _MAX_BLOCK_COUNT), replace=False)
    blocks = windows[np.unravel_index(indices, windows.shape[:3])].astype(np.float64)
    blocks = blocks[np.isfinite(blocks).all((1, 2, 3))]
    # Padding and clipped air repeat the block's minimum, and carry no noise.
    minimum_counts = (blocks == blocks.min((1, 2, 3), keepdims=True, initial=np.inf)).sum((1, 2, 3))
    blocks = blocks[minimum_counts <= 8]
    if not len(blocks):
        return np.empty(0)
    block_sd = blocks.std((1, 2, 3))
    blocks = blocks[block_sd <= np.quantile(block_sd, 0.6)]
    coefficients = np.einsum("nijk,ai,bj,ck->nabc", blocks, *[_DCT_BASIS] * 3, optimize=True)
    rms = np.sqrt(np.mean(coefficients**2, axis=(1, 2, 3)))
    noisy = rms > 1e-3 * blocks.std((1, 2, 3))
    return coefficients[noisy] / rms[noisy, None, None, None]


def _mark_equal_pair(values: np.ndarray, max_ratio: float) -> np.ndarray:
    """Mark the axis whose two in-plane `values` are equal to within `max_ratio`, if exactly one axis qualifies."""
    marks = np.array([max(values[a], values[b]) <= max_ratio * min(values[a], values[b]) for a, b in _IN_PLANE_AXES])
    return marks & (marks.sum() == 1)


def _mark_largest(values: np.ndarray, min_ratio: float) -> np.ndarray:
    """Mark the axis whose value is at least `min_ratio` times both others."""
    return values >= min_ratio * np.median(values)
