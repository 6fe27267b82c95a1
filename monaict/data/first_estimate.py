"""PKAID-Net's first signal-only image, for a scan that has no iterative reconstruction."""

import numpy as np
from scipy import ndimage

from monaict.simulation.tv_pocs import tv_pocs_from_fbp

_TISSUE_HU = -500.0
# The 0.3 quantile of |a - b|, for independent normal a and b of unit SD.
_QUANTILE, _QUANTILE_OF_UNIT_NOISE = 0.3, 0.545


def estimate_noise_sd(hu: np.ndarray, block: int) -> float:
    """The noise SD of a slice's tissue after averaging square blocks, from the smaller steps between them."""
    means = ndimage.uniform_filter(hu, block)[::block, ::block]
    tissue = (ndimage.uniform_filter(hu, 16) > _TISSUE_HU)[::block, ::block]
    tissue |= not tissue.any()
    steps = [np.diff(means, axis=axis, append=np.take(means, [0], axis))[tissue] for axis in (0, 1)]
    return float(np.quantile(np.abs(steps), _QUANTILE)) / _QUANTILE_OF_UNIT_NOISE


def estimate_signal(hu: np.ndarray) -> np.ndarray:
    """A (rows, columns) slice smoothed by total variation, with the mean of every wide region kept.

    The strength follows the noise that is left after averaging small blocks. That is the noise which is hard to
    remove, and a soft kernel has far more of it than a sharp one of the same SD.
    """
    return tv_pocs_from_fbp(hu, weight_hu=0.9 * estimate_noise_sd(hu, 4), sweep_per_pixel=0.012, iterations=12)
