"""The correlation of noise between slices: its measurement in a scan, and noise stacks that reproduce it."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy import linalg, ndimage

from monaict.evaluation.nps import cut_squares
from monaict.io import Series

_HIGH_PASS_SIGMA_PX = 1.5
_MIN_CORRELATION = 0.05
"""Smaller values are within the bias from anatomy, and count as zero."""


def extract_fine_noise(images: np.ndarray, corners: np.ndarray, size: int) -> np.ndarray:
    """Return high-pass filtered squares (count, size, size). In uniform tissue they hold almost only noise."""
    return cut_squares(images - ndimage.gaussian_filter(images, _HIGH_PASS_SIGMA_PX, axes=(-2, -1)), corners, size)


def correlate_squares(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the correlation coefficient of each pair of zero-mean squares."""
    product, first_power, second_power = (np.sum(x, axis=(1, 2)) for x in (first * second, first**2, second**2))
    return product / np.maximum(np.sqrt(first_power * second_power), 1e-12)


def get_slice_spacing_mm(series: Series) -> float | None:
    """Return the spacing of the longest run of adjacent slices, or None if no slices are adjacent."""
    run, positions_mm = max(series.runs, key=len), series.positions_mm
    return float(abs(positions_mm[run[-1]] - positions_mm[run[0]]) / (len(run) - 1)) if len(run) > 1 else None


def measure_slice_correlation(
    series: Series, corners_by_slice: Mapping[int, np.ndarray], size: int, max_lag: int
) -> np.ndarray | None:
    """Return the noise correlation at lags 0 to `max_lag`, or None if no site has an adjacent slice.

    Each value is a median over sites and neighbours. It is zero from the first lag that is negligible or unavailable.
    """

    def read_noise(slice_index: int, corners: np.ndarray) -> np.ndarray:
        return extract_fine_noise(series.take([slice_index]).filled, corners, size)

    correlation = np.eye(max_lag + 1)[0]
    for lag in range(1, max_lag + 1):
        samples = [
            correlate_squares(read_noise(index, corners), read_noise(neighbour, corners))
            for index, corners in corners_by_slice.items()
            for neighbour in (index - lag, index + lag)
            if any(index in run and neighbour in run for run in series.runs)
        ]
        if not samples and lag == 1:
            return None
        if not samples or (median := np.median(np.concatenate(samples))) < _MIN_CORRELATION:
            break
        correlation[lag] = median
    return correlation


def create_mixing_matrix(correlation: np.ndarray) -> np.ndarray:
    """Return M such that `M @ fields` has `correlation` between slices, for an odd number of independent fields.

    The centre slice equals the first field. Measured values may not form a positive semidefinite matrix; negative
    eigenvalues of the other slices' conditional covariance are then set to zero.
    """
    covariance = linalg.toeplitz(correlation)
    centre = len(covariance) // 2
    neighbours = np.delete(np.arange(len(covariance)), centre)
    conditional = covariance - np.outer(covariance[centre], covariance[centre])
    values, vectors = np.linalg.eigh(conditional[np.ix_(neighbours, neighbours)])
    matrix = np.zeros_like(covariance)
    matrix[:, 0] = covariance[centre]
    matrix[neighbours, 1:] = vectors * np.sqrt(np.maximum(values, 0))
    return (matrix / np.linalg.norm(matrix, axis=1, keepdims=True)).astype(np.float32)


def iterate_noise_stacks(fields: np.ndarray, correlation: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Yield `count` stacks (len(correlation), rows, columns), from at least as many independent `fields` as either.

    Stack i has field i as its centre slice, so centre slices are independent. Its other slices reuse the next fields,
    which avoids one back-projection for each slice. Their signs are Walsh functions of the field index. These are
    orthogonal, so the covariances between stacks cancel and the sample variance over stacks is unbiased.
    """
    matrix, offsets = create_mixing_matrix(correlation), np.arange(len(correlation))
    for index in range(count):
        field_indices = (index + offsets) % len(fields)
        signs = np.where(np.bitwise_count(field_indices & offsets) % 2, np.float32(-1), np.float32(1))
        yield np.tensordot(matrix * signs, fields[field_indices], axes=1)
