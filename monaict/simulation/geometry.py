"""Fan-beam geometry with a flat detector and a full turn of views."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from monaict.utils.errors import MonaictError

MAX_SIZE = 2048
SYMMETRIES = 8
_REBINNED_DISTANCE = 100


@dataclass(frozen=True, kw_only=True)
class FanBeam:
    """A scanner and the grid of square pixels that it images.

    x runs along the columns and y down the rows, from the centre of rotation. At view angle b the source is at
    `source_distance_mm * (sin b, -cos b)`, and the detector elements are numbered along `(cos b, sin b)`. Sinograms are
    (slices, views, detectors). An oblong image is padded to a square, with any odd row or column last, and the centre
    of rotation is the centre of that square.
    """

    shape: tuple[int, int]
    pixel_spacing_mm: float
    source_distance_mm: float
    """From the source to the centre of rotation."""
    detector_distance_mm: float
    """From the centre of rotation to the detector."""
    detectors: int
    detector_spacing_mm: float
    views: int

    def __post_init__(self) -> None:
        _validate_grid(self.shape, self.pixel_spacing_mm)
        if self.views < SYMMETRIES or self.views % SYMMETRIES:
            raise ValueError(f"views must be a positive multiple of {SYMMETRIES}, got {self.views}")
        if self.detectors < 2 or not self.detector_spacing_mm > 0 or not self.detector_distance_mm >= 0:
            raise ValueError(
                f"expected detectors >= 2, detector_spacing_mm > 0 and detector_distance_mm >= 0, got {self}"
            )
        if not self.source_distance_mm > self.size * self.pixel_spacing_mm / math.sqrt(2):
            raise ValueError(f"source_distance_mm must put the source outside the image, got {self.source_distance_mm}")

    @classmethod
    def paper(cls, size: int = 256) -> Self:
        """The RED-CNN paper's scanner. Its image is 20 cm wide whatever the size, with corners outside the fan."""
        return cls(
            shape=(size, size),
            pixel_spacing_mm=200 / size,
            source_distance_mm=400.0,
            detector_distance_mm=400.0,
            detectors=512,
            detector_spacing_mm=413 / 512,
            views=1024,
        )

    @classmethod
    def clinical(
        cls, shape: tuple[int, ...], pixel_spacing_mm: float | tuple[float, float], *, views: int | None = None
    ) -> Self:
        """A scanner whose fan covers every pixel of an image of `shape` (..., rows, columns), and resolves them all.

        Rays are 0.73 pixels apart at the centre. Real scanners rebin to parallel rays, which gives the same kernel all
        over the image; keeping the source three half-diagonals away comes close to that.
        """
        grid, pixel_mm = (int(shape[-2]), int(shape[-1])), get_square_pixel_mm(pixel_spacing_mm)
        _validate_grid(grid, pixel_mm)
        size = max(grid)
        radius_mm = (size + 4) * pixel_mm / math.sqrt(2)
        source_mm = max(570.0, 3 * radius_mm)
        width_mm = 2 * source_mm * math.tan(math.asin(radius_mm / source_mm))
        detectors = 2 * size + 16
        return cls(
            shape=grid,
            pixel_spacing_mm=pixel_mm,
            source_distance_mm=source_mm,
            detector_distance_mm=source_mm,
            detectors=detectors,
            detector_spacing_mm=2 * width_mm / detectors,
            views=views or SYMMETRIES * min(max(math.ceil(size / 4), 16), 192),
        )

    def rebin_to_parallel(self) -> Self:
        """Return a geometry with the same ray spacing and a distant source, so that the kernel is shift-invariant."""
        distance_mm = _REBINNED_DISTANCE * self.size * self.pixel_spacing_mm
        return replace(
            self, source_distance_mm=distance_mm, detector_distance_mm=0.0, detector_spacing_mm=self.ray_spacing_mm
        )

    @property
    def size(self) -> int:
        """Pixels along a side of the square that holds the image."""
        return max(self.shape)

    @property
    def ray_spacing_mm(self) -> float:
        """The detector spacing as seen at the centre of rotation."""
        magnification = 1 + self.detector_distance_mm / self.source_distance_mm
        return self.detector_spacing_mm / magnification

    @property
    def view_angles_rad(self) -> np.ndarray:
        """Half a step off the axes, so that the square's eight symmetries map each view to seven others."""
        return (np.arange(self.views) + 0.5) * (2 * np.pi / self.views)

    @property
    def fan_angles_rad(self) -> np.ndarray:
        """Each detector's angle from the central ray."""
        centred = np.arange(self.detectors) - (self.detectors - 1) / 2
        return np.arctan(centred * self.ray_spacing_mm / self.source_distance_mm)

    def get_pixel_centres_mm(self) -> tuple[np.ndarray, np.ndarray]:
        """Return y as a column and x as a row, which broadcast to `shape`."""
        y, x = ((np.arange(n) + (self.size - n) // 2 - (self.size - 1) / 2) * self.pixel_spacing_mm for n in self.shape)
        return y[:, None], x[None, :]

    def get_field_of_view(self) -> np.ndarray:
        """Return the mask of the pixels that lie inside the fan in every view."""
        return np.hypot(*self.get_pixel_centres_mm()) <= self.source_distance_mm * math.sin(self.fan_angles_rad[-1])


def get_square_pixel_mm(pixel_spacing_mm: float | tuple[float, float]) -> float:
    """Return the side of a square pixel, from one spacing or from a (row, column) pair."""
    row_mm, column_mm = np.broadcast_to(pixel_spacing_mm, 2)
    if abs(row_mm - column_mm) > 0.01 * row_mm:
        raise MonaictError(
            f"the pixels are {row_mm:.3g} by {column_mm:.3g} mm, but a scan can be simulated only on square pixels; "
            "use the scanner's axial series."
        )
    return float(row_mm + column_mm) / 2


def _validate_grid(shape: tuple[int, int], pixel_spacing_mm: float) -> None:
    if min(shape) < 1 or max(shape) > MAX_SIZE:
        raise MonaictError(f"slices of {shape[0]}x{shape[1]} cannot be simulated; use 1 to {MAX_SIZE} pixels a side.")
    if not 0 < pixel_spacing_mm < math.inf:
        raise MonaictError(f"pixel_spacing_mm must be positive and finite, got {pixel_spacing_mm}.")
