"""Reconstruction kernels: the window that multiplies the ramp filter."""

import math
from dataclasses import dataclass

import numpy as np

_LIMIT_ORDER = 12


@dataclass(frozen=True)
class Kernel:
    """`(1 + boost * u**2) * 2**-(u**order)`, where `u = frequency / cutoff_per_mm`. The default is the bare ramp.

    The response is 1 at zero frequency, so no kernel shifts the CT number of a uniform region.
    """

    cutoff_per_mm: float = math.inf
    """Cycles per mm at which the roll-off reaches 0.5."""
    order: float = 2.0
    """The steepness of the roll-off. Near 1 it gives the blotchy, long-tailed noise of iterative reconstruction."""
    boost: float = 0.0
    """Edge enhancement, as in lung and bone kernels."""
    limit_per_mm: float = math.inf
    """A second, steep roll-off. Many scanners put one near the image's Nyquist frequency, against aliasing."""

    def __post_init__(self) -> None:
        if not (self.cutoff_per_mm > 0 and self.order > 0 and self.limit_per_mm > 0 and self.boost >= 0):
            raise ValueError(f"cutoff_per_mm, order and limit_per_mm must be positive and boost >= 0, got {self}")

    def compute_response(self, frequency_per_mm: np.ndarray) -> np.ndarray:
        relative = np.abs(frequency_per_mm) / self.cutoff_per_mm
        attenuation_log2 = relative**self.order + (frequency_per_mm / self.limit_per_mm) ** _LIMIT_ORDER
        return (1 + self.boost * relative**2) * np.exp2(-np.minimum(attenuation_log2, 40))

    def compute_noise_power(self, frequency_per_mm: np.ndarray, ray_spacing_mm: float) -> np.ndarray:
        """The shape of the radial noise power spectrum, which rises as the frequency itself from zero.

        It includes the back-projector's linear interpolation, which blurs, and replicates the filtered rays' spectrum
        above their Nyquist frequency.
        """
        cycles = frequency_per_mm * ray_spacing_mm
        aliased_per_mm = np.abs(cycles - np.rint(cycles)) / ray_spacing_mm
        return (aliased_per_mm * self.compute_response(aliased_per_mm) * np.sinc(cycles) ** 2) ** 2 / np.maximum(
            frequency_per_mm, 1e-12
        )


RAMP = Kernel()
KERNELS = {
    "soft": Kernel(0.38, 2.2),
    "standard": Kernel(0.5, 3.0),
    "sharp": Kernel(0.5, 2.8, 1.0),
    "lung": Kernel(0.7, 6.0, 2.0),
    "ramp": RAMP,
}
