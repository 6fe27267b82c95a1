"""Measure a scan's own noise, and add what a scan at a lower dose would have had. No header is consulted for dose."""

import math
from dataclasses import dataclass, replace

import numpy as np

from monaict.simulation.geometry import FanBeam
from monaict.simulation.kernel import Kernel
from monaict.simulation.local_spectra import PatchGrid, SlicePatches
from monaict.simulation.noise import NoiseSimulator, Seed
from monaict.simulation.noise_fit import SpectrumFit, fit_spectrum
from monaict.simulation.protocol import READOUT_SD, Protocol
from monaict.utils.errors import MonaictError
from monaict.utils.parallel import map_parallel

FITTED_SLICES = 12
_MIN_PATCH_COUNT = 4
_MIN_NOISE_SD_HU = 0.7
_READINGS_PER_MM = 1.5 * 2 / 0.6
"""Readings behind each reference ray, for each mm of slice thickness. Every one adds its own electronic noise.

A helical slice's triangular profile averages over 1.5 times its thickness, rows are 0.6 mm wide, and a turn has about
twice the reference number of views.
"""
_PASS_BAND_PER_MM = 0.15
"""A frequency at which every real kernel is close to 1."""


class UnmeasurableNoiseError(MonaictError):
    """The scan has no flat region, or no noise in it."""


@dataclass(frozen=True)
class NoiseModel:
    """A scan's noise, as the protocol that reproduces it."""

    protocol: Protocol
    """At the dose of the median slice."""
    noise_sd_hu: float
    """In the flat soft tissue of the median slice."""
    _fit: SpectrumFit

    @property
    def kernel(self) -> Kernel:
        return self.protocol.kernel

    @property
    def mean_frequency_per_mm(self) -> float:
        """The centre of mass of the radial noise power spectrum, up to the Nyquist frequency."""
        frequency = np.linspace(0, 0.5 / self.protocol.geometry.pixel_spacing_mm, 129)
        power = self.kernel.compute_noise_power(frequency, self.protocol.geometry.ray_spacing_mm)
        return float(power @ frequency / power.sum())

    def fit_protocols(self, hu: np.ndarray, *, padding: np.ndarray | None = None) -> list[Protocol]:
        """The protocol at each slice's own dose, which follows the tube current along the body.

        A slice with no flat soft tissue gets the median dose.
        """
        slices = _extract_patches(hu, padding, self.protocol.geometry, self._fit.grid)
        return [
            _match_dose(patches, self.protocol, self._fit) if _is_measurable(patches) else self.protocol
            for patches in slices
        ]

    def added_noise(
        self, hu: np.ndarray, dose: float, seed: Seed, *, padding: np.ndarray | None = None, first_slice: int = 0
    ) -> np.ndarray:
        """The noise to add to slices of this scan, for a scan at the fraction `dose` of its tube current."""
        simulator = NoiseSimulator(hu, self.protocol.geometry, padding=padding)
        return simulator.draw(self.fit_protocols(hu, padding=padding), seed, first_slice=first_slice, down_to_dose=dose)


def select_fit_slices(count: int) -> list[int]:
    """The slices, spread through a series, that `measure_noise` fits. Reading only these gives the same model."""
    sample_count = min(count, FITTED_SLICES)
    return [(2 * i + 1) * count // (2 * sample_count) for i in range(sample_count)]


def measure_noise(
    hu: np.ndarray,
    pixel_spacing_mm: float | tuple[float, float],
    *,
    slice_thickness_mm: float | None = None,
    padding: np.ndarray | None = None,
) -> NoiseModel:
    """Measure the noise of one axial slice, or of a stack of them from one series, which need not be adjacent.

    The slice thickness (by default 2 mm) tells how many detector rows add their electronic noise, which grows faster
    than quantum noise as the dose falls.
    """
    geometry = FanBeam.clinical(np.shape(hu), pixel_spacing_mm).rebin_to_parallel()
    stack = np.reshape(hu, (-1, *geometry.shape))
    slice_indices = select_fit_slices(len(stack))
    masks = None if padding is None else np.reshape(padding, stack.shape)[slice_indices]
    # A hollow phantom or a hand is too thin for a soft-tissue patch, so fall back to the surrounding air.
    for soft_tissue in (True, False):
        grid = PatchGrid(geometry, soft_tissue=soft_tissue)
        if slices := [
            patches
            for patches in _extract_patches(stack[slice_indices], masks, geometry, grid)
            if _is_measurable(patches)
        ]:
            break
    else:
        raise UnmeasurableNoiseError("it has no flat region with noise to measure; set `photons` instead of `dose`.")
    fit = fit_spectrum(slices, geometry, grid)
    # The kernel's gain and the photon count trade off in the fit, but only real photons compete with read-out noise.
    gain = float(fit.protocol.kernel.compute_response(np.array(_PASS_BAND_PER_MM))) ** 2
    readings = np.clip(slice_thickness_mm or 2.0, 0.2, 10.0).item() * _READINGS_PER_MM * gain
    # A reading counts as starved once it is no stronger than its own read-out noise.
    protocol = replace(
        fit.protocol, readout_sd=READOUT_SD * math.sqrt(readings), starvation_photons=READOUT_SD * readings
    )
    matched = [_match_dose(patches, protocol, fit) for patches in slices]
    powers = [
        (patches.compute_noise_scale(matched_protocol) @ fit.noise).mean(axis=0)
        for patches, matched_protocol in zip(slices, matched, strict=True)
    ]
    sd_hu = math.sqrt(np.median(np.average(powers, axis=1, weights=grid.bins_per_cell)))
    return NoiseModel(
        replace(protocol, photons=float(np.median([matched_protocol.photons for matched_protocol in matched]))),
        sd_hu,
        fit,
    )


def _extract_patches(
    hu: np.ndarray, padding: np.ndarray | None, geometry: FanBeam, grid: PatchGrid
) -> list[SlicePatches]:
    stack = np.reshape(hu, (-1, *geometry.shape))
    masks = [None] * len(stack) if padding is None else np.reshape(padding, stack.shape)
    return map_parallel(lambda index: SlicePatches(stack[index], masks[index], geometry, grid), range(len(stack)))


def _is_measurable(patches: SlicePatches) -> bool:
    return len(patches.power) >= _MIN_PATCH_COUNT and np.median(patches.power.mean(axis=1)) > _MIN_NOISE_SD_HU**2


def _match_dose(patches: SlicePatches, protocol: Protocol, fit: SpectrumFit) -> Protocol:
    """`protocol` with the photons that give this slice's noise. Read-out noise makes the relation nonlinear."""
    protocol = replace(protocol, photons=fit.protocol.photons / fit.fit_slice(patches, fit.protocol).level)
    for _ in range(3):
        level = np.clip(fit.fit_slice(patches, protocol).level, 0.5, 2)
        protocol = replace(protocol, photons=float(protocol.photons / level**0.85))
    return protocol
