"""TV-POCS set up as a scanner's iterative reconstruction (IR), which leaves a chosen fraction of the noise."""

from functools import lru_cache

import numpy as np
from scipy.ndimage import uniform_filter

from monaict.simulation.geometry import FanBeam
from monaict.simulation.kernel import Kernel
from monaict.simulation.reconstruction import fbp
from monaict.simulation.tv_pocs import tv_pocs_from_fbp

_WINDOW_PIXELS = 33
# f0, relative to the noise's mean frequency and the fraction to retain. The data step then restores most of that.
_SWEEP = 0.6


def reconstruct_iteratively(
    hu: np.ndarray, noise: np.ndarray, kernel: Kernel, pixel_spacing_mm: float, fraction: float
) -> np.ndarray:
    """Return the IR of an FBP stack. Its strength follows the local level of `noise`, as in a scanner."""
    weight, sweep_per_pixel = _tune_parameters(kernel, pixel_spacing_mm, fraction)
    local_sd = np.sqrt(np.maximum(uniform_filter(np.square(noise), _WINDOW_PIXELS, axes=(1, 2)), 0))
    return tv_pocs_from_fbp(hu, weight_hu=weight * local_sd, sweep_per_pixel=sweep_per_pixel)


@lru_cache(maxsize=32)
def _tune_parameters(kernel: Kernel, pixel_spacing_mm: float, fraction: float) -> tuple[float, float]:
    """Return the weight for unit noise, and f0, by bisection on a noise-only scan."""
    geometry = FanBeam.clinical((64, 64), pixel_spacing_mm)
    white = np.random.default_rng(0).standard_normal((4, geometry.views, geometry.detectors), np.float32)
    noise = fbp(white, geometry, kernel)
    noise /= noise.std()
    power = np.square(np.abs(np.fft.fft2(noise))).mean(axis=0)
    frequency = np.hypot(*np.ix_(*map(np.fft.fftfreq, geometry.shape)))
    sweep_per_pixel = _SWEEP * fraction * float(np.average(frequency, weights=power))
    low, high = 1e-3, 1.0
    for _ in range(9):
        weight = (low * high) ** 0.5
        residual_sd = tv_pocs_from_fbp(noise, weight_hu=weight, sweep_per_pixel=sweep_per_pixel)[:, 6:-6, 6:-6].std()
        low, high = (weight, high) if residual_sd > fraction else (low, weight)
    return (low * high) ** 0.5, sweep_per_pixel
