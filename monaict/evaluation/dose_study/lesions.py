"""The lesions of a dose study, and their images through a scan's in-plane and slice blur."""

import math
from dataclasses import dataclass

import numpy as np

from monaict.simulation.lesions import paint_sphere
from monaict.simulation.protocol import Protocol
from monaict.utils.errors import MonaictError

DIAMETER_RANGE_MM = (0.5, 20.0)
CONTRAST_RANGE_HU = (1.0, 2000.0)
_APERTURE_SD_MM = 0.2
"""The blur of the detector element and the focal spot. It affects the signal only, so the noise cannot reveal it."""
_PASS_BAND_PER_MM = 0.15
_OVERSAMPLING = 3


@dataclass(frozen=True)
class Lesion:
    """A sphere. `contrast_hu` is its difference from the surrounding tissue before any blur."""

    diameter_mm: float
    contrast_hu: float
    name: str = "lesion"

    def __post_init__(self) -> None:
        (min_mm, max_mm), (min_hu, max_hu) = DIAMETER_RANGE_MM, CONTRAST_RANGE_HU
        if not (min_mm <= self.diameter_mm <= max_mm and min_hu <= abs(self.contrast_hu) <= max_hu):
            raise MonaictError(
                f"A lesion needs a diameter of {min_mm:g} to {max_mm:g} mm and a contrast of {min_hu:g} to {max_hu:g} "
                f"HU of either sign, got {self.diameter_mm:g} mm and {self.contrast_hu:g} HU."
            )

    @property
    def label(self) -> str:
        return f"{self.name} ({self.diameter_mm:g} mm, {self.contrast_hu:+g} HU)"


DEFAULT_LESIONS = (Lesion(8.0, -20.0, "liver lesion"), Lesion(1.5, 300.0, "calcification"))


def compute_mtf(protocol: Protocol, frequency_per_mm: np.ndarray) -> np.ndarray:
    """Return the transfer function of the fitted reconstruction: its kernel and the back-projector's interpolation."""
    kernel = protocol.kernel
    # The noise fit cannot separate a kernel's low-frequency gain from the photon count, so any gain there is removed.
    gain = np.maximum(kernel.compute_response(np.minimum(frequency_per_mm, _PASS_BAND_PER_MM)), 1)
    return (
        kernel.compute_response(frequency_per_mm)
        / gain
        * np.sinc(frequency_per_mm * protocol.geometry.ray_spacing_mm) ** 2
    )


def render_lesion(
    lesion: Lesion, protocol: Protocol, size: int, *, slice_thickness_mm: float, slice_offsets_mm: np.ndarray
) -> np.ndarray:
    """Return the lesion's contrast in HU (slices, size, size), in slices at `slice_offsets_mm` from its centre."""
    fine_spacing_mm, fine_size = protocol.geometry.pixel_spacing_mm / _OVERSAMPLING, size * _OVERSAMPLING
    distances_mm, slice_indices = np.unique(np.abs(slice_offsets_mm), return_inverse=True)
    spheres = [
        paint_sphere(
            fine_size,
            lesion.diameter_mm,
            pixel_spacing_mm=fine_spacing_mm,
            blur_mm=_APERTURE_SD_MM,
            slice_thickness_mm=slice_thickness_mm,
            slice_offset_mm=distance_mm,
        )
        for distance_mm in distances_mm
    ]
    frequency = np.fft.fftfreq(fine_size, fine_spacing_mm)
    blurred = np.fft.ifft2(np.fft.fft2(spheres) * compute_mtf(protocol, np.hypot(frequency[:, None], frequency))).real
    pixel_centres = slice(_OVERSAMPLING // 2, None, _OVERSAMPLING)
    return (lesion.contrast_hu * blurred[slice_indices, pixel_centres, pixel_centres]).astype(np.float32)


def compute_apparent_diameter_px(signal: np.ndarray) -> float:
    """Return the diameter of the disc whose area equals that of `signal` above half its peak."""
    magnitude = np.abs(signal)
    return 2 * math.sqrt(np.count_nonzero(magnitude >= magnitude.max() / 2) / math.pi)
