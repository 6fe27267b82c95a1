"""Detect values that are clearly not Hounsfield units, in input that declares no unit."""

import math
from dataclasses import dataclass

import numpy as np

_BLOCK_SIZE = 8
_MAX_BLOCK_COUNT = 8000


@dataclass(frozen=True)
class _Sample:
    """Statistics of pixel blocks. A block's median estimates its material, even at several hundred HU of noise."""

    minimum: float  # of the whole array
    maximum: float
    values: np.ndarray  # (block, pixel), sorted within each block
    medians: np.ndarray
    noise: np.ndarray  # each block's SD, from its interquartile range
    noisy: np.ndarray  # false for blocks that are mostly padding, clipped or noise-free

    def compute_fraction(self, lower: float, upper: float) -> float:
        """Return the fraction of blocks whose median is in the open interval."""
        return float(np.mean((self.medians > lower) & (self.medians < upper)))


def find_hu_violation(stored: np.ndarray, slope: float = 1.0, intercept: float = 0.0) -> str | None:
    """Return why `stored * slope + intercept`, of shape (..., rows, columns), is not CT in HU, or None.

    The array is never copied whole.
    """
    minimum, maximum = sorted(float(value) * slope + intercept for value in (stored.min(), stored.max()))
    if not (abs(minimum) < 1e30 and abs(maximum) < 1e30):
        return "holds NaN or infinite values; replace them, for example with air (-1000 HU)"
    if minimum == maximum:
        return None
    values = _sample_blocks(np.atleast_2d(stored)).astype(np.float32, copy=False)
    values *= slope
    values += intercept
    values.sort(axis=1)
    lower, medians, upper = (values[:, values.shape[1] * quarter // 4] for quarter in (1, 2, 3))
    distinct_counts = 1 + np.count_nonzero(values[:, 1:] != values[:, :-1], axis=1)
    noisy = (lower < upper) & (values[:, 0] < medians) & (distinct_counts >= 4)
    sample = _Sample(minimum, maximum, values, medians, (upper - lower) / 1.349, noisy)
    for find_cause in (_find_compressed_range, _find_expanded_range, _find_positive_offset, _find_zero_background):
        if cause := find_cause(sample):
            return (
                f"is not in HU: its values range from {minimum:g} to {maximum:g}, like {cause}; "
                "rescale it so that air is -1000 and water is 0"
            )
    return None


def _sample_blocks(stored: np.ndarray) -> np.ndarray:
    """Return (block, pixel) values from inside the inscribed ellipse, which excludes the usual padding."""
    block_shape = tuple(min(_BLOCK_SIZE, max(size // 4, 1)) for size in stored.shape[-2:])
    windows = np.lib.stride_tricks.sliding_window_view(stored, block_shape, axis=(-2, -1))
    grid_shape = windows.shape[:-2]
    window_count = math.prod(grid_shape)
    flat_indices = np.random.default_rng(0).choice(window_count, min(window_count, _MAX_BLOCK_COUNT), replace=False)
    indices = np.unravel_index(flat_indices, grid_shape)
    inside = np.hypot(*(2 * (indices[axis] + 0.5) / grid_shape[axis] - 1 for axis in (-2, -1))) <= 1
    return windows[tuple(index[inside] for index in indices)].reshape(-1, math.prod(block_shape))


def _find_compressed_range(sample: _Sample) -> str | None:
    """Detect HU divided by a constant: the noise is too low for HU, and the contrast too low for anatomy."""
    cause = "normalised values (such as z-scores) or a mask"
    darkest, brightest = np.quantile(sample.medians, (0.02, 0.98))
    noise = float(np.median(sample.noise[sample.noisy])) if sample.noisy.mean() > 0.1 else 0.0
    small_values = sample.minimum > -10 and (
        sample.maximum < 10 or (sample.minimum < 0 and np.mean(sample.values < 10) > 0.99)  # metal has a long tail
    )
    if small_values and (noise < 1.5 or brightest - darkest > 3 * noise):
        return cause
    if not 0 < noise < 4 or brightest - darkest < 8 * noise:
        return None
    if -60 < darkest < -1 and noise < 2.5 and brightest < 100:
        return cause
    # Up to HU / 10, where air has the value of fat: the other materials are then close to 0, unlike muscle.
    denser = sample.medians[sample.medians > darkest / 2]
    if -110 < darkest <= -60 and len(denser) and noise > 0.3 and abs(np.median(denser)) < 10:
        return "HU divided by a constant" if sample.compute_fraction(-np.inf, 0.9 * darkest) > 0.2 else None
    return None


def _find_expanded_range(sample: _Sample) -> str | None:
    """Detect noisy regions far below air. Padding is also below air, but it is constant."""
    scaled = "HU multiplied by a constant, such as HU x 10"
    value_range = sample.maximum - sample.minimum
    if value_range >= 5000 and not (sample.values % 10).any() and len(np.unique(sample.values)) > 20:
        return scaled
    if not sample.noisy.any():
        return None
    medians, noise = sample.medians[sample.noisy], sample.noise[sample.noisy]
    below_air = (medians + noise / 2 < -1070) & (noise < -0.15 * medians)  # not the blurred edge of padding
    below_air_fraction = below_air.mean()
    if below_air_fraction < 0.05 or below_air.sum() < 0.01 * len(sample.medians):
        return None
    # Padding with added noise is noisy too, but then both air or lung and soft tissue are at their usual values.
    air_fraction = np.mean((medians > -1070) & (medians < -700))
    tissue_fraction = np.mean((medians > -200) & (medians < 300))
    if np.median(medians[below_air]) < -3500 or np.mean(below_air & (medians < -3500)) > 0.05:
        return scaled
    if tissue_fraction < below_air_fraction / 5:
        return "HU with a negative offset, such as HU - 1024"
    return scaled if air_fraction < below_air_fraction / 5 else None


def _find_positive_offset(sample: _Sample) -> str | None:
    """Detect water near 1000 (or far above) with no negative material."""
    negative = sample.medians < -60 - np.median(sample.noise) / 2
    # In a noisy image, a constant region far below zero may be padding with the same offset.
    maybe_padding = ~sample.noisy & (sample.medians < -400) & (sample.noisy.mean() > 0.1)
    if np.mean(negative & ~maybe_padding) > 0.01:
        return None
    water_fraction = sample.compute_fraction(850, 1150)
    bone_fraction = sample.compute_fraction(550, 850) + sample.compute_fraction(1150, 1450)
    air_at_zero = sample.compute_fraction(-100, 100) > 0.02 and water_fraction > max(0.05, bone_fraction)
    if air_at_zero or (sample.minimum >= 0 and sample.compute_fraction(700, np.inf) > 0.5):
        return "HU with an offset, such as HU + 1000"
    return None


def _find_zero_background(sample: _Sample) -> str | None:
    """Detect non-negative images with a dark background, except HU that were clipped at 0."""
    if not (0 <= sample.minimum < 1 and np.mean(sample.values < 0.05 * sample.maximum) > 0.02):
        return None
    foreground = sample.medians[sample.noisy]
    clipped_at_zero = np.mean(sample.values == 0) > 0.02
    clipped_above = np.mean(sample.values == sample.maximum) > 0.001 and not 250 < sample.maximum <= 256
    has_tissue = len(foreground) > 0 and np.median(foreground) > 15 and np.quantile(foreground, 0.75) < 150
    # Enhanced organs and bone can exceed that. Clipping then shows as zero air and fat, with noise that reaches zero.
    positive = sample.values[sample.values > 0]
    if len(foreground) and positive.size < 0.5 * sample.values.size and np.mean(positive <= 10) > 0.03:
        has_tissue |= 15 < np.median(foreground) < min(250, sample.maximum / 5)
    if clipped_at_zero and has_tissue and sample.maximum >= (60 if clipped_above else 600):
        return None
    return "a windowed image or a mask" if sample.maximum <= 256 else "MR, PET or HU with an offset"
