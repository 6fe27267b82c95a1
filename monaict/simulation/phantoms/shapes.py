"""Solids with smooth outlines, and their rasterization on a voxel grid.

Coordinates are (x, y, z) in mm: x runs to the patient's left (along a row), y to the back (down a column) and z to the
head. An anatomy is a list of `Part`s that is independent of any grid, so every slab, field of view and pixel size shows
the same patient.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import cos, hypot, radians, sin
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from monaict.utils.constants import AIR_HU

Point = tuple[float, float, float]

UNBOUNDED_MM = 1e5
# With the one-pixel ramp at each outline, this leaves little above the Nyquist frequency, as a reconstruction does.
_BLUR_PIXELS = 0.55


class Tissue(NamedTuple):
    """A CT number at 70 keV, and the contributions of iodine and calcium to it."""

    hu: float
    iodine_hu: float = 0.0
    calcium_hu: float = 0.0


def create_enhanced_tissue(base_hu: float, iodine_hu: float) -> Tissue:
    return Tissue(base_hu + iodine_hu, iodine_hu=iodine_hu)


def create_calcified_tissue(base_hu: float, calcium_hu: float) -> Tissue:
    return Tissue(base_hu + calcium_hu, calcium_hu=calcium_hu)


AIR = Tissue(AIR_HU)


@dataclass(frozen=True)
class Blob:
    """An ellipsoid, rotated about z.

    `ripple_mm` perturbs its outline, and an `exponent` above 2 makes its cross-section a superellipse.
    """

    centre: Point
    radii: Point
    angle_deg: float = 0.0
    ripple_mm: float = 0.0
    phase: float = 0.0
    exponent: float = 2.0
    wavelength_mm: float = 90.0

    def get_bounds(self) -> tuple[Point, Point]:
        (x, y, z), (a, b, c) = self.centre, self.radii
        along, across = cos(radians(self.angle_deg)), sin(radians(self.angle_deg))
        squareness = 2 ** (0.5 - 1 / self.exponent)
        half_x = hypot(a * along, b * across) * squareness + 1.4 * self.ripple_mm
        half_y = hypot(a * across, b * along) * squareness + 1.4 * self.ripple_mm
        return (x - half_x, y - half_y, z - c), (x + half_x, y + half_y, z + c)

    def compute_coverage(self, x: np.ndarray, y: np.ndarray, z: np.ndarray, pixel_mm: float) -> np.ndarray:
        x, y, z = x - self.centre[0], y - self.centre[1], z - self.centre[2]
        a, b, c = self.radii
        if self.ripple_mm:
            x, y = (
                x + self._compute_displacement(y, z, self.phase),
                y + self._compute_displacement(x, z, 2.3 * self.phase + 1),
            )
        along, across = cos(radians(self.angle_deg)), sin(radians(self.angle_deg))
        u, v = np.square((x * along + y * across) / a), np.square((y * along - x * across) / b)
        half = self.exponent / 2
        in_plane = u + v if half == 1 else (u**half + v**half) ** (1 / half)
        w = np.square(z / c)
        radius = np.sqrt(in_plane + w) + 1e-6
        slope = np.sqrt(u / a**2 + v / b**2 + w / c**2) + 1e-9
        return _compute_edge_ramp((radius - 1) * radius / slope, pixel_mm) * min(1.0, 2 * min(a, b) / pixel_mm)

    def _compute_displacement(self, across: np.ndarray, z: np.ndarray, phase: float) -> np.ndarray:
        wavenumber = 2 * np.pi / self.wavelength_mm
        ripple = 0.4 * np.sin(2.3 * wavenumber * across - 0.7 * wavenumber * z + 3.1 * phase)
        return self.ripple_mm * (np.sin(wavenumber * (across + 0.4 * z) + phase) + ripple)


@dataclass(frozen=True)
class Tube:
    """A straight vessel segment with round ends, whose radius changes linearly from one end to the other."""

    start: Point
    end: Point
    start_radius: float
    end_radius: float

    def get_bounds(self) -> tuple[Point, Point]:
        r = max(self.start_radius, self.end_radius)
        (x0, x1), (y0, y1), (z0, z1) = (sorted(pair) for pair in zip(self.start, self.end, strict=True))
        return (x0 - r, y0 - r, z0 - r), (x1 + r, y1 + r, z1 + r)

    def compute_coverage(self, x: np.ndarray, y: np.ndarray, z: np.ndarray, pixel_mm: float) -> np.ndarray:
        x, y, z = x - self.start[0], y - self.start[1], z - self.start[2]
        dx, dy, dz = (end - start for start, end in zip(self.start, self.end, strict=True))
        along = np.clip((x * dx + y * dy + z * dz) / (dx * dx + dy * dy + dz * dz + 1e-9), 0, 1)
        distance = np.sqrt(np.square(x - along * dx) + np.square(y - along * dy) + np.square(z - along * dz))
        radius = self.start_radius + along * (self.end_radius - self.start_radius)
        # A vessel thinner than a pixel fills only part of it.
        return _compute_edge_ramp(distance - radius, pixel_mm) * np.minimum(2 * radius / pixel_mm, 1)


class Part(NamedTuple):
    """A solid of one tissue, clipped to `within`. Later parts cover earlier ones."""

    solid: Blob | Tube
    tissue: Tissue
    within: Blob | None = None


def create_point(values: Iterable[float]) -> Point:
    """Convert to Python floats, which do not promote float32 grids to float64."""
    x, y, z = map(float, values)
    return x, y, z


def create_vessel(
    path: np.ndarray, radii: np.ndarray | float, tissue: Tissue, within: Blob | None = None
) -> list[Part]:
    """A vessel through the (n, 3) points of `path`, with one radius in mm or one for each point."""
    r = np.broadcast_to(radii, len(path)).tolist()
    return [
        Part(Tube(create_point(path[i]), create_point(path[i + 1]), r[i], r[i + 1]), tissue, within)
        for i in range(len(r) - 1)
    ]


def create_vessel_tree(
    rng: np.random.Generator, root: Point, heading: Point, *, length_mm: float, radius_mm: float, generations: int
) -> list[Tube]:
    """Vessels that bifurcate at each generation, getting shorter and thinner."""
    starts, headings, tubes = np.array([root]), np.array([heading]), []
    for _ in range(generations):
        headings = headings / np.linalg.norm(headings, axis=1, keepdims=True)
        ends = starts + headings * length_mm * rng.uniform(0.6, 1.3, (len(starts), 1))
        tubes += [
            Tube(create_point(a), create_point(b), radius_mm, 0.76 * radius_mm)
            for a, b in zip(starts, ends, strict=True)
        ]
        branch_offset = np.cross(headings, rng.normal(size=headings.shape))
        branch_offset *= rng.uniform(0.4, 0.8, (len(branch_offset), 1)) / np.linalg.norm(
            branch_offset, axis=1, keepdims=True
        )
        starts, headings = (
            np.concatenate([ends, ends]),
            np.concatenate([headings + branch_offset, headings - branch_offset]),
        )
        length_mm, radius_mm = 0.8 * length_mm, 0.76 * radius_mm
    return tubes


def rasterize_parts(parts: Iterable[Part], x: np.ndarray, y: np.ndarray, z: np.ndarray, pixel_mm: float) -> np.ndarray:
    """The three values of `Tissue` at ascending coordinates, as float32 (3, slices, rows, columns), air elsewhere."""
    axes = [axis.astype(np.float32) for axis in (x, y, z)]
    extent = [(float(axis[0]) - pixel_mm, float(axis[-1]) + pixel_mm) for axis in axes]
    volume = np.zeros((3, len(z), len(y), len(x)), np.float32)
    volume[0] = AIR.hu
    for solid, tissue, within in parts:
        spans = list(zip(*solid.get_bounds(), strict=True))
        if any(high < first or low > last for (low, high), (first, last) in zip(spans, extent, strict=True)):
            continue
        columns, rows, slices = (
            slice(*axis.searchsorted((low - pixel_mm, high + pixel_mm)))
            for axis, (low, high) in zip(axes, spans, strict=True)
        )
        grid = axes[0][columns], axes[1][rows, None], axes[2][slices, None, None]
        coverage = solid.compute_coverage(*grid, pixel_mm)
        if within is not None:
            coverage = coverage * within.compute_coverage(*grid, pixel_mm)
        for channel, value in zip(volume[:, slices, rows, columns], tissue, strict=True):
            channel += coverage * (value - channel)
    return gaussian_filter(volume, _BLUR_PIXELS, axes=(2, 3), mode="nearest", radius=2)


def _compute_edge_ramp(distance_mm: np.ndarray, pixel_mm: float) -> np.ndarray:
    return np.clip(0.5 - distance_mm / pixel_mm, 0, 1)
