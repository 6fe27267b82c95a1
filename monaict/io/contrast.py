"""Test whether two aligned slices show the same anatomy with compatible CT numbers.

Every tolerance grows with the noise that is measured in the slices, so noise alone fails no test. The inputs are
float32 (rows, columns) arrays in HU, and the mask of the pixels to ignore.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

_BODY_MIN_HU = -500.0
_MIN_SAMPLE_COUNT = 20

# Edges: a gradient is significant at 3.5 times the median, which Gaussian noise exceeds with probability 2e-4.
_EDGE_SIGMAS_BLOCKS = (1.0, 2.0)
_EDGE_QUANTILES, _EDGE_QUANTILE_MULTIPLES = (0.15, 0.5), (9.0, 3.5)
_MIN_EDGE_STEP_HU = 40.0
_MIN_EDGE_COSINE = 0.7
_MAX_CROSSING_FRACTION = 0.1

# Local means: over 8 and 16 pixels, within 4 noise SD and a fraction of the local range (kernel, partial volume).
_BLOCK_PX = 4
_WINDOWS_BLOCKS = (2, 4)
_NOISE_SD_COUNT = 4.0
_RANGE_FRACTION = 0.15
_MAX_OUTLIER_FRACTION = 0.006
_SAME_ENERGY_TOLERANCE_HU = 15.0
_MAX_OFFSET_HU = 30.0
_ENHANCED_MIN_HU = 80.0
_MAX_CONTRAST_GAIN = 0.08
# Fat and plastics are the only materials whose CT number is lower at a lower energy, by up to about this much.
_FAT_TOLERANCE_HU = 80.0


class _LocalMeans(NamedTuple):
    image_hu: np.ndarray
    paired_hu: np.ndarray
    valid: np.ndarray
    body: np.ndarray
    tolerance_hu: np.ndarray
    pixel_noise_hu: np.ndarray


def compute_block_means(hu: np.ndarray, block_px: int) -> np.ndarray:
    """Return the means of the whole `block_px` x `block_px` blocks of a slice."""
    rows, columns = hu.shape[0] // block_px, hu.shape[1] // block_px
    blocks = hu[: rows * block_px, : columns * block_px].reshape(rows, block_px, columns * block_px)
    row_sums = blocks.sum(axis=1, dtype=np.float32)
    return np.sum([row_sums[:, offset::block_px] for offset in range(block_px)], axis=0) / block_px**2


def have_different_edges(image_hu: np.ndarray, paired_hu: np.ndarray, excluded: np.ndarray) -> bool:
    """Return whether the edges of the slices lie elsewhere or cross each other, whatever their contrast.

    An edge can vanish at a high energy or in noise, so it suffices that one slice confirms the edges of the other.
    """
    binned = [compute_block_means(hu, 2) for hu in (image_hu, paired_hu)]
    invalid = compute_block_means(excluded, 2) > 0
    body = ndimage.uniform_filter(np.maximum(*binned), 5) > _BODY_MIN_HU
    body = body if body.sum() >= _MIN_SAMPLE_COUNT else np.ones_like(body)
    noise_profiles = [_estimate_noise_profile(hu, body) for hu in binned]
    for sigma in _EDGE_SIGMAS_BLOCKS:
        valid = ~ndimage.maximum_filter(invalid, int(6 * sigma) + 1) if invalid.any() else ~invalid
        gradients = [np.gradient(ndimage.gaussian_filter(hu, sigma, truncate=3)) for hu in binned]
        magnitudes = [np.sqrt(down**2 + right**2) for down, right in gradients]
        min_gradient = _MIN_EDGE_STEP_HU / (np.sqrt(2 * np.pi) * sigma)
        edges = [
            valid & (magnitude > np.maximum(_compute_edge_threshold(magnitude[body]) * profile, min_gradient))
            for magnitude, profile in zip(magnitudes, noise_profiles, strict=True)
        ]
        (down, right), (paired_down, paired_right) = gradients
        cosines = (down * paired_down + right * paired_right) / (magnitudes[0] * magnitudes[1] + 1e-9)
        min_count = _MIN_SAMPLE_COUNT * sigma
        if all(edge.sum() >= min_count and cosines[edge].mean() < _MIN_EDGE_COSINE for edge in edges):
            return True
        common_cosines = cosines[edges[0] & edges[1]]
        crossing_count = np.count_nonzero(np.abs(common_cosines) < _MIN_EDGE_COSINE)
        if crossing_count > max(min_count, _MAX_CROSSING_FRACTION * common_cosines.size):
            return True
    return False


def _compute_edge_threshold(magnitudes: np.ndarray) -> float:
    """Return the gradient magnitude that noise rarely exceeds. The lower quantile applies if edges are dense."""
    return float(np.min(np.quantile(magnitudes, _EDGE_QUANTILES) * _EDGE_QUANTILE_MULTIPLES))


def _estimate_noise_profile(hu: np.ndarray, body: np.ndarray) -> np.ndarray:
    """Return the local noise level as a multiple of the body's median, from 1 to 4."""
    steps = np.abs(np.diff(hu, axis=0, append=hu[-2:-1])) + np.abs(np.diff(hu, axis=1, append=hu[:, -2:-1]))
    coarse = ndimage.median_filter(compute_block_means(steps, 4), 5)
    indices = [np.minimum(np.arange(size) // 4, count - 1) for size, count in zip(hu.shape, coarse.shape, strict=True)]
    levels = coarse[np.ix_(*indices)]
    return np.clip(levels / (np.median(levels[body]) + 1e-2), 1, 4)


def have_different_ct_numbers(image_hu: np.ndarray, paired_hu: np.ndarray, excluded: np.ndarray) -> bool:
    """Return whether slices that should differ only in noise differ overall, in a region, or in dense tissue."""
    for means in _iterate_local_means(image_hu, paired_hu, excluded):
        difference_hu, mean_hu = means.image_hu - means.paired_hu, (means.image_hu + means.paired_hu) / 2
        lower_hu, upper_hu = np.minimum(means.image_hu, means.paired_hu), np.maximum(means.image_hu, means.paired_hu)
        # The logarithm of a low photon count has a bias that is proportional to its variance.
        noise_hu = float(np.median(means.pixel_noise_hu[means.body]))
        noise_bias_hu = noise_hu * min(noise_hu / 1000, 1)
        median_tolerance_hu = np.median(means.tolerance_hu[means.body]) / _NOISE_SD_COUNT + noise_bias_hu
        if abs(np.median(difference_hu[means.body])) > _MAX_OFFSET_HU + median_tolerance_hu:
            return True
        # Photon starvation biases all tissue. Iodine and the tube voltage hardly affect fat, so fat measures that bias.
        fat_bias_hu = np.abs(difference_hu[means.body & (upper_hu < -30) & (lower_hu > -200)])
        typical_bias_hu, peak_bias_hu = (
            np.quantile(fat_bias_hu, (0.9, 0.98)) if fat_bias_hu.size >= _MIN_SAMPLE_COUNT else (0.0, 0.0)
        )
        starvation_bias_hu = 2 * min(peak_bias_hu, 2 * noise_hu)
        tolerance_hu = means.tolerance_hu + _SAME_ENERGY_TOLERANCE_HU + noise_bias_hu + starvation_bias_hu
        if _exceeds_area(means.body & (np.abs(difference_hu) > tolerance_hu), means):
            return True
        enhanced = means.body & (lower_hu > _ENHANCED_MIN_HU)
        if enhanced.sum() >= _MIN_SAMPLE_COUNT:
            # A bias that is also in the fat counts for more as it grows, since it is then larger still behind bone.
            bias_hu = typical_bias_hu * (1 + typical_bias_hu / _SAME_ENERGY_TOLERANCE_HU / 2)
            sampling_error_hu = 2 * np.median(means.tolerance_hu[means.body]) / np.sqrt(enhanced.sum())
            excess_hu = abs(np.median(difference_hu[enhanced])) - bias_hu - median_tolerance_hu - sampling_error_hu
            if excess_hu > _MAX_CONTRAST_GAIN * np.median(mean_hu[enhanced]):
                return True
    return False


def estimate_noise_level(hu: np.ndarray) -> float:
    """Return a measure in HU of the noise in a slice's tissue, for comparing slices of the same anatomy."""
    blocks = compute_block_means(hu, 2)
    body = ndimage.uniform_filter(blocks, 8) > _BODY_MIN_HU
    body = body if body.sum() >= _MIN_SAMPLE_COUNT else np.ones_like(body)
    steps = np.concatenate([np.diff(blocks, axis=0)[body[1:]], np.diff(blocks, axis=1)[body[:, 1:]]])
    # The smaller half of the steps excludes the edges.
    return float(np.sort(np.abs(steps))[: len(steps) // 2].mean()) * 3 if len(steps) > 1 else 0.0


def exceeds_noise_ratio(noise_hu: float, other_noise_hu: float, ratio: float, pixel_count: int) -> bool:
    """Return whether one `estimate_noise_level` exceeds `ratio` times another by more than their sampling error."""
    return bool(noise_hu > (ratio + 16 / np.sqrt(pixel_count)) * other_noise_hu + 0.5)


def violate_energy_dependence(low_energy_hu: np.ndarray, high_energy_hu: np.ndarray, excluded: np.ndarray) -> bool:
    """Return whether no material explains the slices as one scan at a lower and a higher energy.

    Iodine and calcium gain contrast at the lower energy, and gas gains none.
    """
    for means in _iterate_local_means(low_energy_hu, high_energy_hu, excluded):
        gain_hu, tolerance_hu = means.image_hu - means.paired_hu, means.tolerance_hu + _FAT_TOLERANCE_HU
        is_gas = means.paired_hu < -200
        outliers = (gain_hu < -tolerance_hu) | (is_gas & (gain_hu > tolerance_hu + 0.5 * (means.paired_hu + 1000)))
        if _exceeds_area(outliers & means.valid, means):
            return True
    return False


def _exceeds_area(outliers: np.ndarray, means: _LocalMeans) -> bool:
    return bool(outliers.sum() > max(_MAX_OUTLIER_FRACTION * means.body.sum(), 4))


def _iterate_local_means(image_hu: np.ndarray, paired_hu: np.ndarray, excluded: np.ndarray) -> Iterator[_LocalMeans]:
    image_blocks, paired_blocks = (compute_block_means(hu, _BLOCK_PX) for hu in (image_hu, paired_hu))
    invalid = compute_block_means(excluded, _BLOCK_PX) > 0
    variance = compute_block_means(np.square(image_hu - paired_hu), _BLOCK_PX) - np.square(image_blocks - paired_blocks)
    pixel_noise_hu = ndimage.uniform_filter(np.sqrt(np.maximum(variance, 0)), 7) + 0.1
    for window in _WINDOWS_BLOCKS:
        image, paired = (ndimage.uniform_filter(blocks, window) for blocks in (image_blocks, paired_blocks))
        valid = ~ndimage.maximum_filter(invalid, window + 2)
        body = valid & (np.maximum(image, paired) > _BODY_MIN_HU)
        body = body if body.sum() >= _MIN_SAMPLE_COUNT else valid
        # The pixel noise gives the profile of the means' noise, and the steps between windows give its scale. Other
        # anatomy inflates those steps, so the noise of single blocks, which cannot be lower, is the upper bound.
        if relative_noise := _estimate_relative_noise(image - paired, pixel_noise_hu, body, window):
            block_noise = _estimate_relative_noise(image_blocks - paired_blocks, pixel_noise_hu, body, 1)
            noise_sd_hu = pixel_noise_hu * min(relative_noise, block_noise or np.inf)
            range_hu = np.minimum(*(ndimage.morphological_gradient(hu, 3) for hu in (image, paired)))
            tolerance_hu = _NOISE_SD_COUNT * noise_sd_hu + _RANGE_FRACTION * range_hu
            yield _LocalMeans(image, paired, valid, body, tolerance_hu, pixel_noise_hu)


def _estimate_relative_noise(
    difference_hu: np.ndarray, pixel_noise_hu: np.ndarray, mask: np.ndarray, lag: int
) -> float | None:
    """Return the noise SD of `difference_hu` relative to `pixel_noise_hu`, or None if `mask` is too small."""
    steps = np.concatenate(
        [
            (np.abs(values[lag:] - values[:-lag]) / noise[lag:])[valid[lag:] & valid[:-lag]]
            for values, noise, valid in (
                (difference_hu, pixel_noise_hu, mask),
                (difference_hu.T, pixel_noise_hu.T, mask.T),
            )
        ]
    )
    # 0.545 is the 0.3 quantile of |a - b| for independent standard normal a and b.
    return float(np.quantile(steps, 0.3)) / 0.545 + 1e-6 if steps.size >= _MIN_SAMPLE_COUNT else None
