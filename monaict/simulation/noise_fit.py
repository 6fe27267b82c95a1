"""Fit a scanner's kernel and beam to the spectra of patches of one of its scans.

Each patch's periodogram is modelled as noise plus anatomy, and fitted by Whittle's likelihood. The noise has the
protocol's spectrum, at a level free for each slice. The anatomy falls off as a power of frequency from the patch's
coarsest bins, where noise is weakest.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from monaict.simulation.geometry import FanBeam
from monaict.simulation.kernel import Kernel
from monaict.simulation.local_spectra import PatchGrid, SlicePatches
from monaict.simulation.protocol import Bowtie, Protocol

# The prior mean, prior SD and bounds of each parameter. The priors matter only for an uninformative scan.
_PARAMETERS = {
    "log_cutoff_per_mm": (-0.75, 0.5, -3.0, 1.5),
    "log_order": (1.0, 0.4, -0.2, 2.2),
    "boost": (0.3, 1.0, 0.0, 12.0),
    "limit_per_pixel": (0.6, 0.1, 0.45, 1.0),
    "modulation": (0.3, 0.25, 0.0, 0.9),
    "water_per_cm": (0.175, 0.02, 0.1, 0.24),
    "bowtie_depth": (2.5, 0.8, 0.0, 6.0),
    "anatomy_fraction": (0.5, 0.3, 0.0, 2.0),
    "anatomy_exponent": (3.0, 0.4, 2.0, 5.0),
}
_PRIOR_MEAN, _PRIOR_SD, _LOWER_BOUND, _UPPER_BOUND = np.array(list(_PARAMETERS.values())).T
_OFFSET = 10.0
"""Parameters are fitted as standard scores plus this, so that the Jacobian's relative steps are equal."""
_BIN_WEIGHT = 0.02
"""The weight of a bin relative to the priors: patches overlap, the taper correlates bins, and the model is inexact."""
_TAIL_UNCERTAINTY, _STREAK_UNCERTAINTY, _ANATOMY_UNCERTAINTY = 0.05, 0.3, 6.0
"""Uncertainty as a fraction of the patch's median power, of its ring's noise, and of the cell's anatomy."""
_COARSE_NOISE = 0.6
"""Noise power in the coarsest bins, over that in the first fitted ring: the ratio of their frequencies."""
_ROUNDING_HU2 = 1 / 12
UNSTARVED_PHOTONS = 1e12


class SpectrumFitResult(NamedTuple):
    level: float
    """The factor on a protocol's noise power that fits the slice."""
    expected: np.ndarray
    """Noise and anatomy together, (patches, cells)."""
    uncertainty: np.ndarray
    """Power that is added to both data and model, to down-weight the cells where the model is unreliable."""


@dataclass(frozen=True)
class SpectrumFit:
    """A fitted kernel and beam. The protocol has no read-out noise and `UNSTARVED_PHOTONS`: its level is still free."""

    protocol: Protocol
    noise: np.ndarray
    """The kernel's periodogram (sectors, cells), for rays of unit strength."""
    anatomy: np.ndarray
    """Anatomy's power in each cell, for unit power in the coarsest bins."""
    grid: PatchGrid

    def fit_slice(self, patches: SlicePatches, protocol: Protocol) -> SpectrumFitResult:
        """Scale `protocol`'s noise to one slice."""
        cells = patches.compute_noise_scale(protocol) @ self.noise
        # Fit the level to whole rings. Per cell, a direction with underestimated noise would inflate it.
        noise, observed = cells @ self.grid.ring_mean, patches.power @ self.grid.ring_mean
        tail = _TAIL_UNCERTAINTY * np.median(observed, axis=1, keepdims=True) + _ROUNDING_HU2
        level = observed.sum() / noise.sum()
        for _ in range(6):
            anatomy = np.maximum(patches.structure - _COARSE_NOISE * level * noise[:, 0], 0)[:, None] * self.anatomy
            uncertainty = tail + _ANATOMY_UNCERTAINTY * anatomy
            weights = self.grid.bins_per_cell * noise / (level * noise + anatomy + uncertainty) ** 2
            level = max(np.sum(weights * (observed - anatomy - _ROUNDING_HU2)) / np.sum(weights * noise), level / 10)
        return SpectrumFitResult(
            float(level), level * cells + anatomy + _ROUNDING_HU2, uncertainty + _STREAK_UNCERTAINTY * level * noise
        )


def fit_spectrum(slices: list[SlicePatches], geometry: FanBeam, grid: PatchGrid) -> SpectrumFit:
    """The kernel and beam that best fit `slices`, each of which has at least one patch."""

    @lru_cache(maxsize=8)
    def compute_noise_power(kernel: Kernel) -> np.ndarray:
        return grid.compute_sector_periodograms(
            kernel.compute_noise_power(grid.frequency_per_mm, geometry.ray_spacing_mm)
        )

    @lru_cache(maxsize=8)
    def compute_anatomy_power(kernel: Kernel, exponent: float) -> np.ndarray:
        cycles = grid.frequency_per_mm * grid.size * grid.pixel_mm
        power = np.maximum(cycles / 2, 1) ** -exponent * kernel.compute_response(grid.frequency_per_mm) ** 2
        cells = grid.compute_sector_periodograms(power).sum(axis=0)
        return cells / (cells @ grid.ring_mean)[0]

    def build_fit(scores: np.ndarray) -> SpectrumFit:
        values = _PRIOR_MEAN + (scores - _OFFSET) * _PRIOR_SD
        log_cutoff, log_order, boost, limit, modulation, water_per_cm, depth, anatomy_fraction, exponent = (
            values.tolist()
        )
        kernel = Kernel(float(np.exp(log_cutoff)), float(np.exp(log_order)), boost, limit / grid.pixel_mm)
        protocol = replace(
            Protocol.clinical(geometry, UNSTARVED_PHOTONS, kernel=kernel, readout_sd=0.0),
            bowtie=Bowtie(depth),
            modulation=modulation,
            water_per_mm=water_per_cm / 10,
        )
        return SpectrumFit(
            protocol, compute_noise_power(kernel), anatomy_fraction * compute_anatomy_power(kernel, exponent), grid
        )

    def compute_residuals(scores: np.ndarray, uncertainty: np.ndarray) -> np.ndarray:
        fit = build_fit(scores)
        expected = np.concatenate([fit.fit_slice(patches, fit.protocol).expected for patches in slices])
        ratio = (observed + uncertainty) / (expected + uncertainty)
        deviance = 2 * _BIN_WEIGHT * grid.bins_per_cell * np.maximum(ratio - 1 - np.log(ratio), 0)
        return np.append(np.sign(ratio - 1) * np.sqrt(deviance), scores - _OFFSET)

    observed, scores = np.concatenate([patches.power for patches in slices]), np.full(len(_PRIOR_MEAN), _OFFSET)
    bounds = _OFFSET + (np.array([_LOWER_BOUND, _UPPER_BOUND]) - _PRIOR_MEAN) / _PRIOR_SD
    # The uncertainty is fixed within a round; otherwise the fit could reduce its loss by increasing it.
    for _ in range(2):
        fit = build_fit(scores)
        uncertainty = np.concatenate([fit.fit_slice(patches, fit.protocol).uncertainty for patches in slices])
        scores = least_squares(
            compute_residuals, scores, bounds=bounds, diff_step=1e-3, ftol=1e-4, max_nfev=20, args=(uncertainty,)
        ).x
    return build_fit(scores)
