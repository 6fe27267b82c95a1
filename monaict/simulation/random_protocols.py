"""Random scanners, whose noise spans that of real ones, for training a network that is not told the protocol."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monaict.simulation.geometry import FanBeam
from monaict.simulation.kernel import Kernel
from monaict.simulation.noise import NoiseSimulator, Seed
from monaict.simulation.protocol import Bowtie, Protocol
from monaict.utils.sampling import sample_log_uniform


class KernelFamily(NamedTuple):
    """The probability of a kind of kernel, and the ranges to draw it from."""

    probability: float
    mean_frequency_per_pixel: tuple[float, float]
    """The centre of mass of the radial noise power spectrum. In pixels, since a network does not know their size."""
    order: tuple[float, float]
    boost: tuple[float, float]
    zoom: tuple[float, float] = (1.0, 1.0)
    """Scales the kernel's frequencies after it is drawn, as a small field of view does."""


FAMILIES = {
    "zoomed": KernelFamily(0.08, (0.15, 0.20), (1.5, 4.0), (0.0, 1.0), zoom=(0.12, 0.9)),
    "band-pass": KernelFamily(0.20, (0.22, 0.36), (2.2, 8.0), (0.5, 8.0), zoom=(0.15, 1.0)),
    "iterative": KernelFamily(0.10, (0.09, 0.20), (0.9, 1.7), (0.0, 0.3)),
    "soft": KernelFamily(0.32, (0.14, 0.24), (1.8, 3.4), (0.0, 0.6)),
    "sharp": KernelFamily(0.22, (0.22, 0.30), (2.2, 5.0), (0.0, 2.0)),
    "lung": KernelFamily(0.08, (0.28, 0.36), (4.0, 8.0), (1.5, 8.0)),
}


def draw_kernel(rng: np.random.Generator, geometry: FanBeam, family: str | None = None) -> Kernel:
    """A kernel from one of `FAMILIES`, by default a random one."""
    ranges = FAMILIES[family or str(rng.choice(list(FAMILIES), p=[entry.probability for entry in FAMILIES.values()]))]
    mean_frequency, order, boost, zoom = (rng.uniform(*bounds) for bounds in ranges[1:])
    limit = rng.uniform(0.5, 0.62) if rng.random() < 0.6 else math.inf
    frequency, cutoffs = np.linspace(0, 0.5, 65), np.geomspace(0.02, 0.7, 32)
    ray = geometry.ray_spacing_mm / geometry.pixel_spacing_mm
    spectra = np.array([Kernel(cutoff, order, boost, limit).compute_noise_power(frequency, ray) for cutoff in cutoffs])
    means = np.maximum.accumulate(spectra @ frequency / spectra.sum(axis=1))
    cutoff = float(np.interp(mean_frequency, means, cutoffs))
    scale_per_mm = zoom / geometry.pixel_spacing_mm
    return Kernel(cutoff * scale_per_mm, order, boost, limit * scale_per_mm)


def random_protocol(
    rng: np.random.Generator, geometry: FanBeam, *, thickest_mm: float = 300.0, family: str | None = None
) -> Protocol:
    """A random kernel, bowtie, centring, tube voltage and degree of photon starvation.

    The dose leaves between 5 and 3,000 photons in a reading behind `thickest_mm` of water, the body's longest path.
    The ranges cover fits to the streaks of routine scans from several vendors.
    """
    centre_y, centre_x = rng.normal(0, (20, 10))
    protocol = Protocol.clinical(
        geometry,
        kernel=draw_kernel(rng, geometry, family),
        bowtie=Bowtie(rng.uniform(1.0, 4.5), rng.uniform(140, 240), (centre_y, centre_x)),
        modulation=max(rng.uniform(-0.15, 0.65), 0.0),
        readout_sd=rng.uniform(0, 5),
        starvation_photons=sample_log_uniform(rng, 3, 40),
        water_per_mm=rng.uniform(0.013, 0.021),
    )
    return replace(protocol, photons=sample_log_uniform(rng, 5, 3000) * math.exp(protocol.water_per_mm * thickest_mm))


def random_noise(simulator: NoiseSimulator, seed: Seed, *, family: str | None = None) -> np.ndarray:
    """One field for each slice, each by its own random protocol, scaled to an SD of 1 HU in the body."""
    rng = np.random.default_rng(seed)
    protocols = [
        random_protocol(rng, simulator.geometry, thickest_mm=float(paths.max()), family=family)
        for paths in simulator.paths_mm
    ]
    fields = simulator.draw(protocols, seed)
    sd_hu = simulator.measure_body_sd_hu(fields).reshape(*simulator.shape[:-2], 1, 1)
    return np.divide(fields, sd_hu, out=fields, where=sd_hu > 0)
