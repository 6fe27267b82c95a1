"""Find the uniform regions of a scan, and place square ROIs in them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monaict.evaluation.phantom.inserts import Insert
from monaict.evaluation.phantom.pyramid import Level, build_pyramid
from monaict.evaluation.phantom.volume import Volume

_SQUARE_MM, _MIN_SQUARE_MM, _SQUARE_RANGE_PX = 24.0, 16.0, (32, 64)
_MAX_SLICE_COUNT, _MAX_SQUARES_PER_SLICE, _MIN_SQUARE_COUNT = 128, 81, 3
# Gaussian noise exceeds this gradient magnitude in fewer than one pixel in a million.
_EDGE_SDS, _MIN_EDGE_HU_PER_PX, _MAX_EDGE_PIXEL_MM = 5.5, 0.5, 1.7
_EDGE_MARGIN_MM, _MIN_MATERIAL_HU, _MATERIAL_TOLERANCE_HU = 2.0, -250.0, 12.0
# Adjacent slices belong to different regions if they differ by more than this.
_MAX_STEP_HU, _MAX_AREA_RATIO, _MAX_NOISE_RATIO = 6.0, 1.15, 1.3
_MIN_REGION_MM = 8.0


@dataclass(frozen=True)
class UniformRegion:
    """Square ROIs in one material. `corners` maps a slice index to their top left (row, column) pixels."""

    corners: dict[int, np.ndarray]
    size_px: int
    has_inserts: bool

    @property
    def slices(self) -> range:
        return range(min(self.corners), max(self.corners) + 1)

    @property
    def square_count(self) -> int:
        return sum(map(len, self.corners.values()))


class _UniformSlice(NamedTuple):
    slice_index: int
    corners: np.ndarray
    mean_hu: float
    solid_area_px: int
    noise_level: float
    has_inserts: bool

    def resembles(self, other: "_UniformSlice") -> bool:
        return (
            self.has_inserts == other.has_inserts
            and abs(self.mean_hu - other.mean_hu) <= _MAX_STEP_HU
            and 1 / _MAX_AREA_RATIO <= self.solid_area_px / other.solid_area_px <= _MAX_AREA_RATIO
            and 1 / _MAX_NOISE_RATIO <= self.noise_level / other.noise_level <= _MAX_NOISE_RATIO
        )


def select_region_slices(volume: Volume) -> range:
    """Return the slices that are searched. A long scan of thin slices is subsampled."""
    return range(0, len(volume.hu), math.ceil(len(volume.hu) / _MAX_SLICE_COUNT))


def find_uniform_regions(
    volume: Volume, inserts: Sequence[Insert], advance: Callable[[], None] = lambda: None
) -> list[UniformRegion]:
    """Return one region for each stretch of the scan with one material, phantom size and noise level.

    `advance` is called for each of `select_region_slices(volume)`.
    """
    size_px = 8 * round(
        max(np.clip(_SQUARE_MM / volume.pixel_mm, *_SQUARE_RANGE_PX), _MIN_SQUARE_MM / volume.pixel_mm) / 8
    )
    # The mean of a thick slab reveals edges that are too faint for one slice.
    slab_edges = {slab: _find_edges(volume.build_slab_pyramid(slab)) for slab in volume.thick_slabs}
    groups: list[list[_UniformSlice]] = []
    for index in select_region_slices(volume):
        levels = build_pyramid(volume.hu[index], volume.pixel_mm)
        nearest_slab = min(slab_edges, key=lambda slab: abs(slab.start + slab.stop - 1 - 2 * index))
        excluded = _upsample(_find_edges(levels) | slab_edges[nearest_slab], levels[0].factor, volume.hu.shape[1:])
        circles = [insert.disc.circle for insert in inserts if index in insert.extent]
        for circle in circles:
            window, distance_mm = volume.locate_window(circle[:2], circle.radius_mm + 1)
            excluded[window] |= distance_mm < circle.radius_mm + 1
        corners, mean_hu = _place_squares(volume.hu[index], excluded, size_px, round(_EDGE_MARGIN_MM / volume.pixel_mm))
        if len(corners):
            current = _UniformSlice(
                index, corners, mean_hu, int(levels[0].solid.sum()), levels[0].gradient_sd, bool(circles)
            )
            if not (groups and current.resembles(groups[-1][len(groups[-1]) // 2])):
                groups.append([])
            groups[-1].append(current)
        advance()
    regions = [
        UniformRegion({item.slice_index: item.corners for item in group}, size_px, group[0].has_inserts)
        for group in groups
    ]
    regions = [region for region in regions if region.square_count >= _MIN_SQUARE_COUNT]
    # In a whole scan, a short region is the transition between two modules.
    long_regions = [r for r in regions if len(r.corners) > 1 and len(r.slices) * volume.step_mm >= _MIN_REGION_MM]
    return long_regions or regions


def _find_edges(levels: Sequence[Level]) -> np.ndarray:
    """Return the mask of pixels of the finest level that are not solid, or have a significant gradient at any scale."""
    edges = ~levels[0].solid
    for level in levels:
        if level.pixel_mm <= _MAX_EDGE_PIXEL_MM:
            mask = np.abs(level.gradient) > max(_EDGE_SDS * level.gradient_sd, _MIN_EDGE_HU_PER_PX)
            edges |= _upsample(mask, level.factor // levels[0].factor, edges.shape)
    return edges


def _upsample(mask: np.ndarray, factor: int, shape: tuple[int, ...]) -> np.ndarray:
    mask = mask.repeat(factor, axis=0).repeat(factor, axis=1)
    return np.pad(mask, [(0, length - current) for length, current in zip(shape, mask.shape, strict=True)], "edge")


def _place_squares(image: np.ndarray, excluded: np.ndarray, size_px: int, margin_px: int) -> tuple[np.ndarray, float]:
    """Return the corners and the mean HU of squares in the most common material, nearest its centre.

    They overlap by up to half, which recovers the data that the taper of the NPS discards.
    """
    stride = size_px // 8
    start = size_px // 2 + margin_px
    grid = np.s_[start::stride, start::stride]
    is_blocked = ndimage.maximum_filter(excluded, size_px + 2 * margin_px, mode="constant", cval=True)[grid]
    means_hu = ndimage.uniform_filter(image, size_px)[grid]
    is_free = ~is_blocked & (means_hu > _MIN_MATERIAL_HU)
    corners, means_hu = np.argwhere(is_free) * stride + margin_px, means_hu[is_free]
    if not len(corners):
        return corners, math.nan
    values = np.sort(means_hu)
    counts = np.searchsorted(values, values + 2 * _MATERIAL_TOLERANCE_HU) - np.arange(len(values))
    material_hu = values[counts.argmax() + counts.max() // 2]
    is_material = np.abs(means_hu - material_hu) <= _MATERIAL_TOLERANCE_HU
    corners, means_hu = corners[is_material], means_hu[is_material]
    remaining, selected = np.argsort(np.hypot(*(corners - corners.mean(axis=0)).T), kind="stable"), list[int]()
    while len(remaining) and len(selected) < _MAX_SQUARES_PER_SLICE:
        selected.append(remaining[0])
        remaining = remaining[np.abs(corners[remaining] - corners[remaining[0]]).max(axis=1) >= size_px // 2]
    return corners[selected], float(means_hu[selected].mean())
