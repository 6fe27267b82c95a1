"""A photon-counting scan of material maps, reconstructed as virtual monoenergetic images (VMIs)."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.fft

from monaict.simulation.body import compute_density, compute_water_paths_mm
from monaict.simulation.geometry import FanBeam
from monaict.simulation.kernel import Kernel
from monaict.simulation.noise import Seed, create_slice_rng
from monaict.simulation.projector import project
from monaict.simulation.protocol import WATER_PER_MM, Bowtie
from monaict.simulation.reconstruction import fbp
from monaict.simulation.spectral.detector import get_noise_factors
from monaict.simulation.spectral.iterative import reconstruct_iteratively
from monaict.simulation.spectral.materials import Materials, compute_contrast_gain
from monaict.simulation.spectral.protocol import SpectralProtocol, validate_energies
from monaict.simulation.symmetry import GROUP
from monaict.utils.constants import AIR_HU
from monaict.utils.parallel import map_parallel

_HU_PER_DENSITY = -AIR_HU
# A field that holds less than this is taken to lie inside a body.
_THINNEST_BODY_MM = 220.0


class Vmi(NamedTuple):
    """One energy, as float32 HU (slices, rows, columns). `truth` is the FBP with no noise."""

    fbp: np.ndarray
    ir: np.ndarray | None
    truth: np.ndarray


def simulate_vmi(
    materials: Materials,
    pixel_spacing_mm: float | tuple[float, float],
    energies_kev: Sequence[float] = (50.0, 70.0),
    protocol: SpectralProtocol | None = None,
    seed: Seed = 0,
    *,
    ir: bool | Collection[float] = True,
    first_slice: int = 0,
) -> dict[float, Vmi]:
    """Scan `materials` once, and reconstruct each energy. `ir` says whether, or at which energies, to add the IR.

    The energies share their photons, so their noise is correlated, and more of them cost almost nothing. A slice's
    result depends on `seed` and on its index in the series alone: give `first_slice` to process one in slabs.
    """
    validate_energies(energies_kev)
    protocol = protocol or SpectralProtocol()
    geometry = FanBeam.clinical(np.shape(materials.hu), pixel_spacing_mm)
    kernel = protocol.get_kernel(geometry.pixel_spacing_mm)
    total = compute_density(materials.hu)
    # To the detector, calcium is part iodine and part water.
    like_iodine = (materials.compute_hu(50) - materials.hu) / (compute_contrast_gain("iodine", 50) * _HU_PER_DENSITY)
    errors = np.empty((2, *total.shape), np.float32)
    for start in range(0, len(total), GROUP):
        slab = slice(start, start + GROUP)
        sinograms = _draw_decomposition_errors_mm(
            total[slab], like_iodine[slab], geometry, protocol, seed, first_slice + start
        )
        errors[:, slab] = _HU_PER_DENSITY * fbp(sinograms, geometry, kernel)
    signal = replace(materials, hu=AIR_HU + _HU_PER_DENSITY * total)

    images = {}
    for energy in energies_kev:
        truth = compute_noise_free_fbp(signal.compute_hu(energy), geometry, kernel)
        noise = errors[0] + compute_contrast_gain("iodine", energy) * errors[1]
        noisy, iterated = truth + noise, None
        if ir if isinstance(ir, bool) else energy in ir:
            fraction = protocol.ir_noise_fraction
            iterated = reconstruct_iteratively(noisy, noise, kernel, geometry.pixel_spacing_mm, fraction)
        images[energy] = Vmi(noisy, iterated, truth)
    return images


def compute_noise_free_fbp(hu: np.ndarray, geometry: FanBeam, kernel: Kernel) -> np.ndarray:
    """`fbp(project(hu))` as a filter: the kernel, the square pixels and the interpolation between rays.

    It lacks the moire that tracing thin rays through square pixels leaves, which a scanner does not have and which
    would swamp the noise of a high-dose scan. A body that the field of view cuts does not ring at the cut.
    """
    down, across = np.ix_(*(np.arange(count) / (2 * count) for count in geometry.shape))
    per_mm = np.hypot(down, across) / geometry.pixel_spacing_mm
    response = (
        kernel.compute_response(per_mm)
        * np.sinc(down)
        * np.sinc(across)
        * np.sinc(per_mm * geometry.ray_spacing_mm) ** 2
    )
    spectrum = scipy.fft.dctn(np.asarray(hu, np.float32), axes=(-2, -1)) * response.astype(np.float32)
    return scipy.fft.idctn(spectrum, axes=(-2, -1), overwrite_x=True)


def _draw_decomposition_errors_mm(
    total: np.ndarray, iodine: np.ndarray, geometry: FanBeam, protocol: SpectralProtocol, seed: Seed, first_slice: int
) -> np.ndarray:
    """For two maps of relative density, the error of each ray's path through them, as (2, slices, views, detectors)."""
    sinograms = np.stack([compute_water_paths_mm(total, geometry), project(iodine, geometry)])
    draws = np.empty((len(total) + protocol.slice_overlap - 1, 2, geometry.views, geometry.detectors), np.float32)

    def draw_noise(index: int) -> None:
        create_slice_rng(seed, first_slice + index).standard_normal(dtype=np.float32, out=draws[index])

    def decompose_slice(index: int) -> None:
        a, b, c = _compute_ray_noise_mm(sinograms[0, index], sinograms[1, index], geometry, protocol)
        u, v = draws[index : index + protocol.slice_overlap].sum(axis=0) / protocol.slice_overlap**0.5
        sinograms[0, index], sinograms[1, index] = a * u, b * u + c * v

    map_parallel(draw_noise, range(len(draws)))
    map_parallel(decompose_slice, range(len(total)))
    return sinograms


def _compute_ray_noise_mm(
    total_mm: np.ndarray, iodine_mm: np.ndarray, geometry: FanBeam, protocol: SpectralProtocol
) -> np.ndarray:
    """`get_noise_factors` of one slice's rays, at the tube current that gives the protocol's noise."""
    kernel, half_width = protocol.get_kernel(geometry.pixel_spacing_mm), max(geometry.detectors // 40, 1)
    middle = np.s_[..., geometry.detectors // 2 - half_width : geometry.detectors // 2 + half_width]
    added_mm = Bowtie().compute_line_integrals(geometry) / WATER_PER_MM + max(
        _THINNEST_BODY_MM - total_mm[middle].mean(), 0
    )
    factors = get_noise_factors(protocol.detector, total_mm + added_mm, iodine_mm)
    factors[2] *= protocol.decomposition_noise
    (a, b, c), gain = factors[middle], compute_contrast_gain("iodine", protocol.noise_energy_kev)
    variance = np.mean(np.square(a + gain * b) + np.square(gain * c)) * _compute_variance_gain(geometry, kernel)
    factors *= protocol.noise_sd_hu / _HU_PER_DENSITY / float(np.sqrt(variance))
    return factors


def _compute_variance_gain(geometry: FanBeam, kernel: Kernel) -> float:
    """The variance of an FBP pixel over that of white ray noise: ramp, kernel and linear interpolation."""
    frequency = (np.arange(256) + 0.5) / 512
    power = np.square(frequency * kernel.compute_response(frequency / geometry.ray_spacing_mm))
    power *= (2 + np.cos(2 * np.pi * frequency)) / 3
    return float(power.mean() * (np.pi / geometry.ray_spacing_mm) ** 2 / geometry.views)
