"""The settings of a photon-counting scan."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from monaict.simulation.kernel import Kernel
from monaict.simulation.spectral.detector import Detector
from monaict.simulation.spectral.materials import ENERGY_RANGE_KEV
from monaict.utils.errors import MonaictError

_SHARP_CUTOFF_PER_MM, _SHARP_CUTOFF_PER_PIXEL = 1.15, 0.42


@dataclass(frozen=True, kw_only=True)
class SpectralProtocol:
    """The defaults follow the PKAID-Net paper's coronary angiograms."""

    noise_sd_hu: float = 1200.0
    """FBP noise in the middle of every slice, at `noise_energy_kev`. The tube current is set to give it."""
    noise_energy_kev: float = 50.0
    kernel: Kernel | None = None
    """By default a sharp vascular kernel, softened where the pixels are too coarse to hold it."""
    slice_overlap: int = 2
    """Slice thickness over slice spacing. At 2, neighbours share half of their photons; at 1, none."""
    ir_noise_fraction: float = 0.13
    """How much of FBP's noise the iterative reconstruction leaves in a uniform region."""
    decomposition_noise: float = 1.0
    """Scales the noise that an energy does not share with 70 keV. Scanners suppress it; 1 is a raw decomposition."""
    detector: Detector = field(default_factory=Detector)

    def __post_init__(self) -> None:
        validate_energies([self.noise_energy_kev])
        if not 0 <= self.noise_sd_hu < math.inf:
            raise MonaictError(f"noise_sd_hu must be finite and non-negative, got {self.noise_sd_hu}.")
        if not (self.slice_overlap >= 1 and 0 < self.ir_noise_fraction < 1 and self.decomposition_noise >= 0):
            raise ValueError(
                f"expected slice_overlap >= 1, 0 < ir_noise_fraction < 1, decomposition_noise >= 0: {self}"
            )

    def get_kernel(self, pixel_spacing_mm: float) -> Kernel:
        return self.kernel or Kernel(min(_SHARP_CUTOFF_PER_MM, _SHARP_CUTOFF_PER_PIXEL / pixel_spacing_mm), 3.5, 0.4)


def validate_energies(energies_kev: Iterable[float]) -> None:
    low, high = ENERGY_RANGE_KEV
    for energy in energies_kev:
        if not low <= energy <= high:
            raise MonaictError(f"{energy:g} keV cannot be simulated; give an energy from {low:g} to {high:g} keV.")
