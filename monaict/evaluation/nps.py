"""The noise power spectrum (NPS) of square, uniform ROIs, as in AAPM Report 233."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import j1


@dataclass(frozen=True)
class NoiseSpectrum:
    """A two-dimensional NPS in HU² mm², in the order of `numpy.fft.fft2`."""

    power: np.ndarray
    pixel_spacing_mm: tuple[float, float]

    @property
    def noise_sd_hu(self) -> float:
        """The square root of the spectrum's integral."""
        return float(np.sqrt(self.power.mean() / np.prod(self.pixel_spacing_mm)))

    def compute_radial_profile(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the frequency in cycles/mm and the mean power of each ring, up to the Nyquist frequency."""
        size = len(self.power)
        frequency = np.hypot(*np.meshgrid(*(np.fft.fftfreq(size, d) for d in self.pixel_spacing_mm), indexing="ij"))
        ring = np.rint(frequency * size * max(self.pixel_spacing_mm)).astype(int).ravel()
        count, frequency, power = (
            np.bincount(ring, weights)[: size // 2 + 1] for weights in (None, frequency.ravel(), self.power.ravel())
        )
        return frequency / count, power / count

    @property
    def mean_frequency_per_mm(self) -> float:
        """The centre of mass of the radial curve. It falls as the noise gets coarser."""
        frequency, power = self.compute_radial_profile()
        area = np.trapezoid(power, frequency)
        return float(np.trapezoid(frequency * power, frequency) / area) if area else np.nan

    def compute_disc_mean_sd_hu(self, diameter_mm: float) -> float:
        """Return the SD of the mean over a disc, which is the noise that hides a lesion of that size."""
        frequencies = map(np.fft.fftfreq, self.power.shape, self.pixel_spacing_mm)
        argument = np.pi * diameter_mm * np.hypot(*np.meshgrid(*frequencies, indexing="ij")) + 1e-12
        return NoiseSpectrum(self.power * (2 * j1(argument) / argument) ** 2, self.pixel_spacing_mm).noise_sd_hu

    def to_dict(self) -> dict[str, Any]:
        frequency, power = self.compute_radial_profile()
        return {
            "noise_sd_hu": self.noise_sd_hu,
            "mean_frequency_per_mm": self.mean_frequency_per_mm,
            "frequency_per_mm": frequency.tolist(),
            "power_hu2_mm2": power.tolist(),
        }


def subtract_plane(rois: np.ndarray) -> np.ndarray:
    """Subtract from each of `rois` (count, size, size) its least-squares plane, which is shading and not noise."""
    y, x = np.mgrid[-1 : 1 : rois.shape[-1] * 1j, -1 : 1 : rois.shape[-1] * 1j].reshape(2, -1)
    basis, _ = np.linalg.qr(np.stack([np.ones_like(x), x, y], axis=1))
    pixels = rois.reshape(len(rois), -1).astype(np.float64)
    return (pixels - pixels @ basis @ basis.T).reshape(rois.shape)


def compute_noise_spectrum(rois: np.ndarray, pixel_spacing_mm: tuple[float, float]) -> NoiseSpectrum:
    """Return the mean periodogram of `rois` (count, size, size) in HU, each detrended and tapered."""
    size = rois.shape[-1]
    # Without a taper, an ROI's edges leak power to the high frequencies, where a soft kernel has none.
    taper = np.sin(np.pi * (np.arange(size) + 0.5) / size)
    taper = np.outer(taper, taper)
    power = np.mean(np.abs(np.fft.fft2(subtract_plane(rois) * taper)) ** 2, axis=0)
    return NoiseSpectrum(power * np.prod(pixel_spacing_mm) / np.sum(taper**2), pixel_spacing_mm)


def cut_squares(images: np.ndarray, corners: np.ndarray, size: int) -> np.ndarray:
    """Return the squares (count, size, size) at the top left (row, column) `corners`, image by image."""
    windows = np.lib.stride_tricks.sliding_window_view(images, (size, size), axis=(-2, -1))
    return windows[..., corners[:, 0], corners[:, 1], :, :].reshape(-1, size, size)
