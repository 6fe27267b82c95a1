"""Noise insertion: reconstruct only the noise of a scan, so that adding it preserves the resolution."""

from collections.abc import Sequence

import numpy as np

from monaict.simulation.body import TISSUE_DENSITY, compute_density, compute_water_paths_mm
from monaict.simulation.geometry import FanBeam
from monaict.simulation.protocol import Protocol
from monaict.simulation.reconstruction import apply_ramp_filter, back_project
from monaict.simulation.symmetry import split_into_groups
from monaict.utils.constants import AIR_HU
from monaict.utils.parallel import map_parallel

Seed = int | Sequence[int]


def create_slice_rng(seed: Seed, index: int) -> np.random.Generator:
    """The generator for the slice at `index` in its series, so that slabs and threads do not change the result."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(index,))))


class NoiseSimulator:
    """Projects images (..., rows, columns) in HU once, and then draws any number of noise fields for them."""

    def __init__(self, hu: np.ndarray, geometry: FanBeam, *, padding: np.ndarray | None = None) -> None:
        self.geometry, self.shape = geometry, np.shape(hu)
        self.densities = compute_density(hu, padding).reshape(-1, *self.shape[-2:])
        self._padding = None if padding is None else np.reshape(padding, self.densities.shape)
        self.paths_mm = compute_water_paths_mm(self.densities, geometry)

    def draw(
        self,
        protocol: Protocol | Sequence[Protocol],
        seed: Seed,
        *,
        first_slice: int = 0,
        down_to_dose: float | None = None,
    ) -> np.ndarray:
        """One float32 noise field in HU for each slice, by one protocol or by one for each slice. Zero on padding.

        Each ray's noise is Gaussian with the variance of its logged counts. It has zero mean, and shifts no CT number.
        With `down_to_dose`, it is only the extra noise of a scan at that fraction of the protocol's photons.
        """
        if down_to_dose is not None and not 0 < down_to_dose <= 1:
            raise ValueError(f"down_to_dose must be in (0, 1], got {down_to_dose}")
        slice_count = len(self.paths_mm)
        protocols = [protocol] * slice_count if isinstance(protocol, Protocol) else protocol
        if len(protocols) != slice_count or any(
            slice_protocol.geometry != self.geometry for slice_protocol in protocols
        ):
            raise ValueError(f"expected one protocol, or {slice_count}, with the geometry {self.geometry}")
        fields = np.zeros(self.densities.shape, np.float32)

        def draw_group(group: slice) -> None:
            sinograms = np.empty_like(self.paths_mm[group])
            for index, sinogram in enumerate(sinograms, group.start):
                slice_protocol = protocols[index]
                create_slice_rng(seed, first_slice + index).standard_normal(dtype=np.float32, out=sinogram)
                counts = slice_protocol.compute_expected_counts(self.paths_mm[index])
                variance = slice_protocol.compute_variance(counts)
                if down_to_dose is not None:
                    # At least the quantum-noise increase, even for a photon-starved ray.
                    variance = (
                        np.maximum(slice_protocol.compute_variance(counts * down_to_dose), variance / down_to_dose)
                        - variance
                    )
                sinogram *= np.sqrt(variance)
                sinogram *= -AIR_HU / slice_protocol.water_per_mm
                apply_ramp_filter(sinogram, self.geometry, slice_protocol.kernel, sinogram)
            back_project(sinograms, self.geometry, fields[group])

        map_parallel(draw_group, split_into_groups(slice_count))
        if self._padding is not None:
            fields[self._padding] = 0
        return fields.reshape(self.shape)

    def measure_body_sd_hu(self, fields: np.ndarray) -> np.ndarray:
        """Each field's RMS over the tissue that is denser than lung, or over the whole slice if it has none."""
        bodies = self.densities > TISSUE_DENSITY
        pairs = zip(fields.reshape(bodies.shape), bodies, strict=True)
        return np.sqrt([np.square(field[body] if body.any() else field).mean() for field, body in pairs])


def simulate_noise(
    hu: np.ndarray, protocol: Protocol, seed: Seed, *, padding: np.ndarray | None = None, first_slice: int = 0
) -> np.ndarray:
    """The noise alone, in HU, of scanning `hu` (..., rows, columns). Add it to `hu` for a low-dose image."""
    return NoiseSimulator(hu, protocol.geometry, padding=padding).draw(protocol, seed, first_slice=first_slice)
