"""The noise power spectrum of small patches of a scan: as observed, and as a protocol predicts it.

The noise at a point, in the direction of frequency `theta`, comes from the two opposite rays through that point at
right angles to `theta`. So its spectrum is the variance of those rays times the kernel's radial spectrum.
"""

from dataclasses import replace

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from monaict.simulation.body import compute_density, compute_water_paths_mm
from monaict.simulation.geometry import FanBeam
from monaict.simulation.protocol import Protocol
from monaict.utils.constants import AIR_HU

SECTORS = 24
_WEDGES = 8
_SOFT_TISSUE_HU = (-300, 500)
_MAX_CLIPPED_FRACTION = 0.05
_COARSE_VIEWS, _COARSE_DETECTORS = 96, 128
_PATCHES_PER_SLICE = 120


class PatchGrid:
    """The taper and frequency bins of a square patch, and the expected periodogram of a spectrum."""

    def __init__(self, geometry: FanBeam, *, soft_tissue: bool = True) -> None:
        self.pixel_mm, self.soft_tissue = geometry.pixel_spacing_mm, soft_tissue
        self.size = size = 8 * int(np.clip(round(2 / self.pixel_mm), 4, 6))
        taper = np.hanning(size + 2)[1:-1].astype(np.float32)
        self.taper = np.outer(taper, taper) / np.sum(taper**2)
        rows, columns = np.meshgrid(np.fft.fftfreq(size, 1 / size), np.arange(size // 2 + 1), indexing="ij")
        distinct, ring = (columns > 0) | (rows > 0), np.hypot(rows, columns)
        self._coarse, self._bins = distinct & (ring < 2), distinct & (ring >= 2)
        # Neighbouring bins are pooled into cells of a ring and a wedge, which speeds up the fit.
        wedge = np.rint(np.arctan2(rows, columns) * _WEDGES / np.pi).astype(int) % _WEDGES
        label = (np.floor(np.minimum(ring, 3 + ring / 2)).astype(int) * _WEDGES + wedge)[self._bins]
        members = label[:, None] == np.unique(label)
        rings = np.unique(label) // _WEDGES
        self.bins_per_cell = members.sum(axis=0)
        self._pool = (members / self.bins_per_cell).astype(np.float32)
        same_ring = (rings[:, None] == rings) * self.bins_per_cell[:, None]
        self.ring_mean = same_ring / same_ring.sum(axis=0)
        """A matrix that replaces each cell by the mean of its ring."""
        # Frequencies up to twice Nyquist, sampled twice as finely as the bins, and where each aliases to.
        fine = 2 * size
        v, u = np.indices((2 * fine, 2 * fine)).reshape(2, -1) - fine
        self.frequency_per_mm, self._ring = np.unique(np.hypot(v, u) / (fine * self.pixel_mm), return_inverse=True)
        sector = np.rint(np.arctan2(v, u) * SECTORS / np.pi).astype(int) % SECTORS
        self._alias = (sector * fine + v % fine) * fine + u % fine
        self._overlap = scipy.fft.irfft2(np.abs(scipy.fft.rfft2(self.taper, (fine, fine))) ** 2)

    def find_patch_corners(self, hu: np.ndarray, padding: np.ndarray | None) -> np.ndarray:
        """The top left (row, column) of patches of soft tissue, or else of any whose noise is not clipped."""
        if min(hu.shape) < self.size:
            return np.zeros((0, 2), int)
        step = self.size // 4

        def compute_fraction(mask: np.ndarray) -> np.ndarray:
            return sliding_window_view(mask, self.taper.shape)[::step, ::step].mean(axis=(2, 3))

        is_scanned = np.ones(hu.shape, bool) if padding is None else ~padding
        if self.soft_tissue:
            local_mean = ndimage.uniform_filter(hu, 5)
            return step * np.argwhere(
                compute_fraction(is_scanned & (local_mean > _SOFT_TISSUE_HU[0]) & (local_mean < _SOFT_TISSUE_HU[1]))
                == 1
            )
        clipped = compute_fraction(hu == hu.min(where=is_scanned, initial=np.inf))
        return step * np.argwhere(
            (compute_fraction(is_scanned) == 1) & ((clipped < _MAX_CLIPPED_FRACTION) | (clipped == 1))
        )

    def compute_periodograms(self, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Power in the coarsest bins (patches) and in each cell (patches, cells). White noise gives its variance."""
        means = np.sum(patches * self.taper, axis=(1, 2), keepdims=True) / self.taper.sum()
        power = np.abs(scipy.fft.rfft2((patches - means) * self.taper)) ** 2
        return power[:, self._coarse].mean(axis=1), power[:, self._bins] @ self._pool

    def compute_sector_periodograms(self, power: np.ndarray) -> np.ndarray:
        """The mean periodogram (sectors, cells) of each sector of a radial spectrum at `frequency_per_mm`."""
        size, fine = self.size, 2 * self.size
        spectra = np.bincount(self._alias, power[self._ring], SECTORS * fine**2).reshape(SECTORS, fine, fine)
        covariance = scipy.fft.irfft2(spectra[..., : size + 1].astype(np.complex64)) * self._overlap
        folded = covariance.reshape(SECTORS, 2, size, 2, size).sum(axis=(1, 3))
        return np.maximum(scipy.fft.rfft2(folded).real[:, self._bins], 0) @ self._pool / self.pixel_mm**2


class SlicePatches:
    """The flattest patches in one slice, and the rays that pass through them."""

    def __init__(self, hu: np.ndarray, padding: np.ndarray | None, geometry: FanBeam, grid: PatchGrid) -> None:
        densities = compute_density(hu, padding)
        self.geometry = _create_coarse_geometry(geometry)
        self.paths_mm = compute_water_paths_mm(densities[None], self.geometry)[0]
        corners = grid.find_patch_corners(np.asarray(hu, np.float32), padding)
        patches = np.zeros((0, grid.size, grid.size), np.float32)
        if len(corners):
            patches = sliding_window_view(np.asarray(hu, np.float32), grid.taper.shape)[tuple(corners.T)]
        coarse, fine = grid.compute_periodograms(patches)
        # Rank by the coarsest bins alone. They are not fitted, so this does not favour patches whose noise is low.
        selected = np.argsort(coarse, kind="stable")[: min(_PATCHES_PER_SLICE, max(len(coarse) // 3, 8))]
        self.power, self.structure = fine[selected], coarse[selected]
        y, x = geometry.get_pixel_centres_mm()
        centres_mm = (
            np.array([y[corners[selected, 0], 0], x[0, corners[selected, 1]]]) + (grid.size - 1) / 2 * grid.pixel_mm
        )
        self._rays = _find_rays(centres_mm, self.geometry)
        self._width = max(grid.size * grid.pixel_mm / 2 / self.geometry.ray_spacing_mm, 1.0)

    def compute_noise_scale(self, protocol: Protocol) -> np.ndarray:
        """The factor (patches, sectors) from `compute_noise_power` to the noise power spectrum in HU² mm²."""
        coarse = replace(protocol, geometry=self.geometry)
        variance = ndimage.uniform_filter1d(
            coarse.compute_variance(coarse.compute_expected_counts(self.paths_mm)), round(self._width)
        )
        per_view = np.pi * protocol.geometry.ray_spacing_mm / protocol.geometry.views
        return variance.take(self._rays).mean(axis=0) * (per_view * (AIR_HU / protocol.water_per_mm) ** 2)


def _create_coarse_geometry(geometry: FanBeam) -> FanBeam:
    """Return the same fan with fewer rays, since the variance changes slowly from ray to ray."""
    spacing_mm = geometry.detector_spacing_mm * geometry.detectors / _COARSE_DETECTORS
    return replace(geometry, views=_COARSE_VIEWS, detectors=_COARSE_DETECTORS, detector_spacing_mm=spacing_mm)


def _find_rays(centres_mm: np.ndarray, geometry: FanBeam) -> np.ndarray:
    """Flat sinogram indices (2 opposite rays, points, sectors) for points (y, x)."""
    angles = np.arange(2 * SECTORS).reshape(2, 1, SECTORS) * np.pi / SECTORS
    y, x = centres_mm[:, :, None]
    fan = np.arcsin((x * np.cos(angles) + y * np.sin(angles)) / geometry.source_distance_mm)
    view = np.floor((angles + fan) * geometry.views / (2 * np.pi)).astype(int) % geometry.views
    detector = np.rint(np.interp(fan, geometry.fan_angles_rad, np.arange(geometry.detectors))).astype(int)
    return view * geometry.detectors + detector
