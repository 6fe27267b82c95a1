"""Scan protocols: how many photons each ray gets, and how the image is reconstructed."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from monaict.simulation.geometry import FanBeam
from monaict.simulation.kernel import KERNELS, RAMP, Kernel

WATER_PER_MM = 0.0192
"""The attenuation of water near 70 keV, the mean energy of a 120 kV beam behind a patient."""
READOUT_SD = math.sqrt(10)
_REFERENCE_RAY_MM, _REFERENCE_VIEWS = 0.6, 1024


@dataclass(frozen=True)
class Bowtie:
    """A filter that attenuates the beam away from the axis, where the body is thin. The default suits an adult."""

    depth: float = 2.5
    """The line integral that it adds far from the axis."""
    width_mm: float = 190.0
    """The distance at which it has added 63% of that."""
    centre_mm: tuple[float, float] = (0.0, 0.0)
    """The scanner's axis (y, x) from the centre of the image, for a body or a field of view that is off centre."""

    def compute_line_integrals(self, geometry: FanBeam) -> np.ndarray:
        """What the filter adds to each ray, as float32 that broadcasts to (views, detectors)."""
        fan = geometry.fan_angles_rad.astype(np.float32)
        offset_mm = geometry.source_distance_mm * np.sin(fan)
        if any(self.centre_mm):
            angles = geometry.view_angles_rad.astype(np.float32)[:, None] - math.atan2(*self.centre_mm)
            offset_mm = offset_mm - math.hypot(*self.centre_mm) * np.cos(angles - fan)
        return self.depth * (1 - np.exp(-np.square(offset_mm / self.width_mm)))


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """Scan settings. Counts are `Poisson(blank * exp(-line integral)) + Normal(0, readout_sd)`."""

    geometry: FanBeam
    photons: float = 1e5
    """The blank-scan factor: photons in one reading at the middle of the beam, with no object."""
    readout_sd: float = READOUT_SD
    """Electronic noise in one reading, in photons."""
    readings_per_ray: float = 1.0
    """How many of the scanner's readings one simulated ray represents."""
    kernel: Kernel = RAMP
    bowtie: Bowtie | None = None
    modulation: float = 0.0
    """The tube current follows each view's attenuation to this power, around the same mean. 0.5 minimises noise."""
    starvation_photons: float = 0.0
    """Readings weaker than this are smoothed, as scanners do to suppress streaks."""
    water_per_mm: float = WATER_PER_MM

    def __post_init__(self) -> None:
        if not (0 < self.photons < math.inf and self.readings_per_ray > 0 and self.water_per_mm > 0):
            raise ValueError(f"photons, readings_per_ray and water_per_mm must be positive and finite, got {self}")
        if not (self.readout_sd >= 0 and self.starvation_photons >= 0):
            raise ValueError(f"readout_sd and starvation_photons must be non-negative, got {self}")

    @classmethod
    def paper(cls, size: int = 256, photons: float = 1e5) -> Self:
        """The RED-CNN paper's simulation: a uniform beam and a bare ramp filter."""
        return cls(geometry=FanBeam.paper(size), photons=photons)

    @classmethod
    def clinical(cls, geometry: FanBeam, photons: float = 1e5, **settings: Any) -> Self:
        """A body scan, with any field overridden by `settings`.

        A reading is a typical scanner's, 0.6 mm wide in one of 1,024 views. So `photons` stands for the same dose at
        every pixel size and number of views.
        """
        readings = geometry.ray_spacing_mm / _REFERENCE_RAY_MM * _REFERENCE_VIEWS / geometry.views
        body = cls(geometry=geometry, photons=photons, readings_per_ray=readings, kernel=KERNELS["standard"])
        return replace(replace(body, bowtie=Bowtie(), modulation=0.3, starvation_photons=10.0), **settings)

    def compute_expected_counts(self, path_mm: np.ndarray) -> np.ndarray:
        """Mean photons in each reading, behind one slice's water-equivalent paths (views, detectors)."""
        exponent = path_mm * np.float32(-self.water_per_mm)
        if self.modulation:
            view = -self.modulation * exponent.min(axis=1, keepdims=True)
            view -= view.max()
            exponent += view - np.log(np.exp(view).mean())
        if self.bowtie:
            exponent -= self.bowtie.compute_line_integrals(self.geometry)
        exponent += math.log(self.photons)
        return np.exp(np.maximum(exponent, -20, out=exponent), out=exponent)

    def compute_variance(self, counts: np.ndarray) -> np.ndarray:
        """The variance of each ray's line integral, `(counts + readout_sd**2) / counts**2` until it is starved."""
        smoothed_square = np.square(counts) + max(self.starvation_photons, 1.0) ** 2
        return (np.sqrt(smoothed_square) + self.readout_sd**2) / (smoothed_square * self.readings_per_ray)
