"""The simulation chain of the RED-CNN paper: projection, photon counts, logarithm and filtered back-projection."""

import numpy as np
from scipy import ndimage

from monaict.simulation.body import compute_density, compute_water_paths_mm
from monaict.simulation.noise import Seed, create_slice_rng
from monaict.simulation.projector import project
from monaict.simulation.protocol import Protocol
from monaict.simulation.reconstruction import fbp
from monaict.utils.constants import AIR_HU
from monaict.utils.parallel import map_parallel

_POISSON_LIMIT = 1e15
"""numpy cannot draw much larger counts, whose noise is below float32's precision anyway."""


def simulate_scan(
    hu: np.ndarray, protocol: Protocol, seed: Seed | None, *, padding: np.ndarray | None = None, first_slice: int = 0
) -> np.ndarray:
    """Scan `hu` (..., rows, columns) and reconstruct it, in float32 HU. With no seed the scan is free of noise.

    Tissue outside the fan or the image attenuates the beam, but is not reconstructed, so it causes no cupping.
    Pixels outside the fan, and padding, are returned unchanged.
    """
    geometry = protocol.geometry
    densities, field_of_view = (
        compute_density(hu, padding).reshape(-1, *np.shape(hu)[-2:]),
        geometry.get_field_of_view(),
    )
    sinograms = project(densities * field_of_view, geometry)
    if seed is not None:
        paths_mm = compute_water_paths_mm(densities, geometry)

        def add_noise(index: int) -> None:
            sinograms[index] += draw_reading_error_mm(
                paths_mm[index], protocol, create_slice_rng(seed, first_slice + index)
            )

        map_parallel(add_noise, range(len(sinograms)))
    scanned = (AIR_HU * (1 - fbp(sinograms, geometry, protocol.kernel))).reshape(np.shape(hu))
    return np.where(field_of_view if padding is None else field_of_view & ~padding, scanned, np.asarray(hu, np.float32))


def draw_reading_error_mm(path_mm: np.ndarray, protocol: Protocol, rng: np.random.Generator) -> np.ndarray:
    """Count photons behind one slice's water-equivalent paths (views, detectors); return measured minus true path."""
    readings = protocol.readings_per_ray
    expected = np.minimum(protocol.compute_expected_counts(path_mm).astype(np.float64) * readings, _POISSON_LIMIT)
    counts = rng.poisson(expected) + rng.normal(0, protocol.readout_sd * np.sqrt(readings), expected.shape)
    if protocol.starvation_photons:
        # Average before the logarithm, which would turn counts near zero into bright streaks and a bias.
        local_mean = ndimage.uniform_filter(counts, (3, 5), mode=("wrap", "nearest"))
        relative_counts = np.maximum(local_mean, 0) / (protocol.starvation_photons * readings)
        counts += (local_mean - counts) / (1 + relative_counts**2) ** 0.5
    # Half a photon cancels the logarithm's bias to second order.
    return (np.log(expected / np.maximum(counts + 0.5, 0.5)) / protocol.water_per_mm).astype(np.float32)
