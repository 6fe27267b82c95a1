"""Test whether two stacks of slices are aligned pixel for pixel.

Each test compares the stated alignment with an alternative (a shift, a flip, the adjacent slice), and fails only if the
alternative fits significantly better. Slices without structure therefore pass at any noise level. The tests run on
band-pass images, so contrast and low-frequency bias have no effect.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

MIN_SIZE_PX = 16
"""Smaller slices have too few pixels for a significance test."""


class Mismatch(NamedTuple):
    """The first slice at which two stacks do not match. `reason` is a predicate whose subject is the paired stack."""

    slice_index: int
    reason: str


class _Band(NamedTuple):
    """A difference of Gaussians. `window_px` exceeds the correlation length of its output."""

    inner_sigma_px: float
    outer_sigma_px: float
    window_px: int


# The fine band holds the noise that reconstructions of one scan share. The coarse band holds the anatomy.
_BANDS = (_Band(0.0, 1.0, 5), _Band(1.5, 4.0, 11))
# In standard errors. The best of all shifts of pure noise reaches about 5, so a distant shift needs more.
_MIN_Z_SCORE, _MIN_DISTANT_Z_SCORE, _NEAR_SHIFT_PX = 5.0, 7.0, 4
_MIN_SHIFT_PX = 0.7
# If a neighbor fits better in only one of the two stacks, the residual variance must fall to this fraction.
_MAX_RESIDUAL_RATIO = 0.6
# The side lobes of a positive correlation peak are less deep than the peak is high.
_MIN_TROUGH_RATIO = 1.5
# The correlation of independent noise has a standard error of 0.005 at this pixel count.
_MIN_SHARED_NOISE_CORRELATION, _MIN_SHARED_NOISE_PIXEL_COUNT = 0.1, 40_000
_REORIENTATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "flipped left to right": lambda stack: stack[:, :, ::-1],
    "flipped top to bottom": lambda stack: stack[:, ::-1],
    "rotated by 180 degrees": lambda stack: stack[:, ::-1, ::-1],
    "transposed": lambda stack: stack.mT,
}


def find_misalignment(image_hu: np.ndarray, paired_hu: np.ndarray, excluded: np.ndarray) -> Mismatch | None:
    """Return the first misalignment of two float32 (slices, rows, columns) stacks, ignoring `excluded` pixels.

    The stack is tested as a whole, which pools weak evidence, and then slice by slice.
    """
    slice_count = len(image_hu)
    for band, image, paired in _iterate_bands(image_hu, paired_hu, excluded):
        correlations = fft.irfft2(fft.rfft2(paired) * fft.rfft2(image).conj(), image.shape[1:])
        if band is _BANDS[0] and _has_anticorrelated_noise(correlations):
            return None
        for selection in _iterate_selections(slice_count, 1):
            if reason := _find_in_plane_error(image[selection], paired[selection], correlations[selection], band):
                return Mismatch(selection.start, reason)
        for selection in _iterate_selections(slice_count, 2):
            if _has_slice_offset(image[selection], paired[selection], band):
                return Mismatch(selection.start, "is shifted along the slice axis, or has its slices out of order")
    return None


def is_shift_excluded(image_hu: np.ndarray, paired_hu: np.ndarray, excluded: np.ndarray, shift_px: np.ndarray) -> bool:
    """Return whether the stacks fit significantly better as they are than shifted by +/- (rows, columns) `shift_px`."""
    return any(
        all(
            _compute_z_score(image, paired, np.roll(paired, sign * shift_px, (1, 2)), band) > _MIN_Z_SCORE
            for sign in (1, -1)
        )
        for band, image, paired in _iterate_bands(image_hu, paired_hu, excluded)
    )


def have_uniformly_shared_noise(image_hu: np.ndarray, paired_hu: np.ndarray) -> bool:
    """Return whether the noise of the stacks is correlated, and about equally so in every slice.

    Any misalignment, or a slice of another scan, lowers that slice's correlation. Only the signs of the steps between
    pixels are compared, so that edges count no more than noise.
    """
    products = np.sign(np.diff(image_hu, axis=1) * np.diff(paired_hu, axis=1))
    counts = np.count_nonzero(products, axis=(1, 2))
    if counts.min() < _MIN_SHARED_NOISE_PIXEL_COUNT:
        return False
    correlations = products.sum(axis=(1, 2)) / counts
    return bool(correlations.min() > max(_MIN_SHARED_NOISE_CORRELATION, 0.85 * correlations.max()))


def _iterate_selections(slice_count: int, length: int) -> Iterator[slice]:
    """Yield the whole stack, then each window of `length` slices."""
    if slice_count > length:
        yield slice(0, slice_count)
    for start in range(slice_count - length + 1):
        yield slice(start, start + length)


def _iterate_bands(
    image_hu: np.ndarray, paired_hu: np.ndarray, excluded: np.ndarray
) -> Iterator[tuple[_Band, np.ndarray, np.ndarray]]:
    """Yield each band of both stacks. A slice has unit norm, or is zero if it is flat."""
    spectra = fft.dctn(np.stack([image_hu, paired_hu]), axes=(-2, -1))
    row_frequencies, column_frequencies = (np.pi * np.arange(size) / size for size in image_hu.shape[1:])
    exponent = (-(row_frequencies[:, None] ** 2 + column_frequencies**2) / 2).astype(np.float32)
    for band in _BANDS:
        response = np.exp(exponent * band.inner_sigma_px**2) - np.exp(exponent * band.outer_sigma_px**2)
        details = fft.idctn(spectra * response, axes=(-2, -1))
        if excluded.any():
            details *= ~ndimage.maximum_filter(excluded, 2 * band.window_px - 1, axes=(1, 2))
        norms = np.sqrt(np.einsum("...ij,...ij->...", details, details))[..., None, None]
        is_flat = norms < 1e-2 * np.sqrt(exponent.size)  # only the rounding error of the transforms
        details /= np.where(is_flat, np.float32(np.inf), norms)
        yield band, details[0], details[1]


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean correlation coefficient of the slices of two band-pass stacks."""
    return float(np.einsum("kij,kij->", first, second)) / len(first)


def _compute_z_score(image: np.ndarray, candidate: np.ndarray, baseline: np.ndarray, band: _Band) -> float:
    """Return how much better `image` correlates with `candidate` than with `baseline`, or 0 if it does not.

    The standard error is a Newey-West estimate from local sums, which allows for noise that is correlated, also between
    slices, and whose level varies.
    """
    correlation = _compute_correlation(image, candidate)
    improvement = correlation - _compute_correlation(image, baseline)
    if improvement <= 1e-4:
        return 0.0
    products = (image - correlation * candidate) * (candidate - baseline)
    products -= products.mean()
    window = (min(len(image), 2), band.window_px, band.window_px)
    standard_error = np.linalg.norm(ndimage.uniform_filter(products, window)) * np.sqrt(np.prod(window)) / len(image)
    # The standard error is itself uncertain if the stack holds few windows.
    window_count = products.size / np.prod(window)
    return float(improvement / max(standard_error * (1 + 2 / window_count), 1e-9))


def _has_anticorrelated_noise(correlations: np.ndarray) -> bool:
    """Return whether each slice has noise of the opposite sign, as VMIs on either side of the noise minimum have.

    That proves the alignment, although it makes every other alignment correlate better.
    """
    return bool(np.all(-correlations[:, 0, 0] > _MIN_TROUGH_RATIO * correlations.max(axis=(1, 2))))


def _find_in_plane_error(image: np.ndarray, paired: np.ndarray, correlations: np.ndarray, band: _Band) -> str | None:
    candidates = {name: reorient(paired) for name, reorient in _REORIENTATIONS.items()}
    min_z_scores = dict.fromkeys(candidates, _MIN_Z_SCORE)
    shift_px = _locate_peak(correlations.sum(axis=0))
    if (distance_px := np.abs(shift_px).max()) >= _MIN_SHIFT_PX:
        rows, columns = np.rint(shift_px).astype(int)
        name = f"shifted by {rows} rows and {columns} columns"
        candidates[name] = np.roll(paired, (-rows, -columns), (1, 2))
        min_z_scores[name] = _MIN_Z_SCORE if distance_px <= _NEAR_SHIFT_PX else _MIN_DISTANT_Z_SCORE
    scores = {
        name: _compute_correlation(image, stack) for name, stack in candidates.items() if stack.shape == image.shape
    }
    name = max(scores, key=scores.__getitem__)
    # Against the magnitude of the stated correlation, since negative correlation is evidence for it too.
    baseline = paired if correlations[:, 0, 0].sum() >= 0 else -paired
    is_better = _compute_z_score(image, candidates[name], baseline, band) > min_z_scores[name]
    return f"is {name}" if is_better else None


def _locate_peak(correlation: np.ndarray) -> np.ndarray:
    """Return the signed (row, column) of a circular cross-correlation's peak, refined by a parabola."""
    row, column = np.unravel_index(correlation.argmax(), correlation.shape)
    shift_px = np.zeros(2)
    for axis, (profile, index) in enumerate(((correlation[:, column], row), (correlation[row], column))):
        before, peak, after = profile.take([index - 1, index, index + 1], mode="wrap")
        curvature = 2 * peak - before - after
        offset = (after - before) / (2 * curvature) if curvature > 0 else 0.0
        shift_px[axis] = (index + len(profile) // 2) % len(profile) - len(profile) // 2 + offset
    return shift_px


def _has_slice_offset(image: np.ndarray, paired: np.ndarray, band: _Band) -> bool:
    """Return whether the slices of `image` fit the previous or the next slices of `paired` better than their own."""
    for current, adjacent in ((slice(1, None), slice(-1)), (slice(-1), slice(1, None))):
        residual = 1 - _compute_correlation(image[current], paired[adjacent]) ** 2
        # A less noisy neighbor also correlates better, but only in one of the two stacks.
        comparisons = (
            (image[current], paired[adjacent], paired[current]),
            (paired[adjacent], image[current], image[adjacent]),
        )
        stated_residuals = [
            1 - _compute_correlation(fixed, baseline) ** 2
            for fixed, candidate, baseline in comparisons
            if _compute_z_score(fixed, candidate, baseline, band) > _MIN_Z_SCORE
        ]
        if len(stated_residuals) == 2 and residual < min(stated_residuals):
            return True
        if residual < _MAX_RESIDUAL_RATIO * max(stated_residuals, default=0):
            return True
    return False
