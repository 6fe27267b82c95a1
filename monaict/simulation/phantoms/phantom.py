"""An anatomy sampled on a voxel grid."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from monaict.simulation.phantoms.shapes import Part, Point, rasterize_parts
from monaict.simulation.spectral.materials import Materials


class Site(NamedTuple):
    """A measurement region in an anatomy. An `upright` one is the same circle in every slice."""

    kind: str
    centre_mm: Point
    diameter_mm: float
    upright: bool = True


@dataclass(frozen=True)
class Landmark:
    """A `Site` on a grid. `radius` is in pixels. `slice` is None if it runs through every slice."""

    kind: str
    diameter_mm: float
    slice: int | None
    row: float
    column: float
    radius: float

    def mask(self, shape: tuple[int, ...], fraction: float = 0.6) -> np.ndarray:
        """A (rows, columns) ROI over the inner `fraction` of the radius, clear of the edge's blur."""
        rows, columns = np.ogrid[: shape[-2], : shape[-1]]
        return np.hypot(rows - self.row, columns - self.column) <= fraction * self.radius


@dataclass(frozen=True)
class Phantom:
    """Square slices from feet to head, float32 (slices, rows, columns). They are rasterized on first access.

    `hu` is the CT number at 70 keV, which is close to that of a 120 kV scan.
    `centre_mm` is the anatomy's (x, y, z) at the middle of the grid.
    With a `slice_overlap` of 2, each slice is twice as thick as the spacing.
    """

    parts: list[Part] = field(repr=False)
    slices: int
    size: int
    pixel_spacing_mm: float
    slice_spacing_mm: float
    centre_mm: Point
    slice_overlap: int = 1
    sites: tuple[Site, ...] = field(default=(), repr=False)

    @property
    def slice_thickness_mm(self) -> float:
        return self.slice_overlap * self.slice_spacing_mm

    @property
    def materials(self) -> Materials:
        return Materials(*self._volume)

    @property
    def hu(self) -> np.ndarray:
        return self._volume[0]

    @property
    def landmarks(self) -> list[Landmark]:
        """The sites that lie wholly in view, in voxel coordinates."""
        x, y, z = self.get_axes_mm()
        landmarks = []
        for kind, (site_x, site_y, site_z), diameter_mm, upright in self.sites:
            row, column = float(site_y - y[0]) / self.pixel_spacing_mm, float(site_x - x[0]) / self.pixel_spacing_mm
            index = None if upright else round((site_z - z[0]) / self.slice_spacing_mm)
            radius = diameter_mm / 2 / self.pixel_spacing_mm
            if radius <= min(row, column) and max(row, column) <= self.size - 1 - radius:
                landmarks.append(Landmark(kind, diameter_mm, index, row, column, radius))
        return [landmark for landmark in landmarks if landmark.slice is None or 0 <= landmark.slice < self.slices]

    def select_slab(self, start: int, stop: int) -> Self:
        """Slices `start` to `stop` alone, without rasterizing the others. The anatomy continues beyond either end."""
        x, y, z = self.centre_mm
        shift_mm = (start + stop - self.slices) / 2 * self.slice_spacing_mm
        return replace(self, slices=stop - start, centre_mm=(x, y, z + shift_mm))

    def get_axes_mm(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The anatomy's x at each column, y at each row and z at each slice."""
        in_plane_mm = (np.arange(self.size) - (self.size - 1) / 2) * self.pixel_spacing_mm
        axial_mm = (np.arange(self.slices) - (self.slices - 1) / 2) * self.slice_spacing_mm
        return self.centre_mm[0] + in_plane_mm, self.centre_mm[1] + in_plane_mm, self.centre_mm[2] + axial_mm

    @cached_property
    def _volume(self) -> np.ndarray:
        thin_slices = replace(self, slices=self.slices + self.slice_overlap - 1)
        volume = rasterize_parts(self.parts, *thin_slices.get_axes_mm(), self.pixel_spacing_mm)
        return sliding_window_view(volume, self.slice_overlap, axis=1).mean(axis=-1)
