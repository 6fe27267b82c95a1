"""A photon-counting detector, and the noise of decomposing its counts into water and iodine.

A ray is described by two lengths, each in mm of water that would attenuate as much at 70 keV: `total_mm` for all
that it crosses, and `iodine_mm` for the part of that which is iodine.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtr

from monaict.simulation.spectral.materials import FORMULAS, REFERENCE_KEV, compute_mass_attenuation

_ALUMINIUM_G_CM3 = 2.7
_TOTAL_STEP_MM, _TOTAL_STEPS = 1.0, 600
_IODINE_STEP_MM, _IODINE_STEPS = 2.0, 80


@dataclass(frozen=True)
class Detector:
    """A tungsten tube, and energy bins that start at `thresholds_kev`.

    `charge_sharing` is the fraction of photons that are recorded with only a random part of their energy.
    """

    tube_kv: float = 120.0
    aluminium_mm: float = 8.0
    thresholds_kev: tuple[float, ...] = (20.0, 50.0, 65.0, 80.0)
    resolution_sd_kev: float = 4.0
    charge_sharing: float = 0.2

    @property
    def energies_kev(self) -> np.ndarray:
        return np.arange(21.0, self.tube_kv, 2.0)

    def compute_spectrum(self) -> np.ndarray:
        """Return the fraction of photons at each energy: Kramers' law and tungsten's K lines, after filtration."""
        energies = self.energies_kev
        photons = (self.tube_kv - energies) / energies
        photons[np.searchsorted(energies, (59, 67))] += photons.sum() * np.array([0.03, 0.009])
        photons *= np.exp(-compute_mass_attenuation("Al", energies) * _ALUMINIUM_G_CM3 * self.aluminium_mm / 10)
        return photons / photons.sum()

    def compute_response(self) -> np.ndarray:
        """Return the probability that a photon is counted in a bin, as (bins, energies)."""
        thresholds, energies = np.array([*self.thresholds_kev, np.inf])[:, None], self.energies_kev
        whole, shared = ndtr((energies - thresholds) / self.resolution_sd_kev), np.clip(1 - thresholds / energies, 0, 1)
        return -np.diff((1 - self.charge_sharing) * whole + self.charge_sharing * shared, axis=0)

    def compute_attenuation_per_mm(self) -> np.ndarray:
        """Return what 1 mm of `total_mm` and of `iodine_mm` add to the line integral, as (2, energies)."""
        energies = np.append(self.energies_kev, REFERENCE_KEV)
        water, iodine = (compute_mass_attenuation(FORMULAS[name], energies) / 10 for name in ("water", "iodine"))
        return np.stack([water, iodine * water[-1] / iodine[-1] - water])[:, :-1]

    def compute_counts(self, paths_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For paths (..., 2), return the mean counts per photon (..., bins) and their gradient (..., 2, bins)."""
        attenuation, weights = self.compute_attenuation_per_mm(), (self.compute_spectrum() * self.compute_response()).T
        transmitted = np.exp(-paths_mm @ attenuation)
        return transmitted @ weights, np.stack([-transmitted @ (row[:, None] * weights) for row in attenuation], -2)

    def compute_covariance(self, paths_mm: np.ndarray) -> np.ndarray:
        """Return the covariance (..., 2, 2) of the decomposed paths per incident photon. It falls as 1 / photons.

        Decomposition is weighted least squares on the bins' Poisson counts, linearised about the ray's true path.
        That estimate is unbiased however few photons arrive, and its covariance is the inverse of the Fisher
        information, which maximum likelihood approaches as counts grow.
        """
        counts, gradient = self.compute_counts(paths_mm)
        return np.linalg.inv(np.einsum("...ib,...jb->...ij", gradient / counts[..., None, :], gradient))


def get_noise_factors(detector: Detector, total_mm: np.ndarray, iodine_mm: np.ndarray) -> np.ndarray:
    """Look up the Cholesky factor (a, b, c) of each ray's `Detector.compute_covariance`, as float32 (3, ...).

    With unit normal u and v, the errors of `total_mm` and `iodine_mm` are a u and b u + c v.
    """
    total = np.clip(total_mm / _TOTAL_STEP_MM + 0.5, 0, _TOTAL_STEPS - 1).astype(np.int32)
    iodine = np.clip(np.minimum(iodine_mm, total_mm) / _IODINE_STEP_MM + 0.5, 0, _IODINE_STEPS - 1).astype(np.int32)
    return _build_factor_table(detector).take(total * _IODINE_STEPS + iodine, axis=1)


@cache
def _build_factor_table(detector: Detector) -> np.ndarray:
    total, iodine = np.indices((_TOTAL_STEPS, _IODINE_STEPS))
    total_mm = total * _TOTAL_STEP_MM
    paths_mm = np.stack([total_mm, np.minimum(iodine * _IODINE_STEP_MM, total_mm)], -1).reshape(-1, 2)
    factor = np.linalg.cholesky(detector.compute_covariance(paths_mm))
    return np.ascontiguousarray(factor[:, (0, 1, 1), (0, 0, 1)].T, np.float32)
