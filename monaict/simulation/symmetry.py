"""Fill vector lanes with a slice's eight rotations and reflections, and with its neighbours in the stack.

Tracing the first eighth of the views through all eight copies of an image gives the whole sinogram. So each ray's
pixels and weights are computed once for 8 lanes (one slice) or 32 (four slices). Every lane does the same
arithmetic in the same order, so a slice's result does not depend on what else is in the stack.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from monaict.simulation.geometry import SYMMETRIES, FanBeam
from monaict.utils.jit import compile_kernel
from monaict.utils.parallel import map_parallel
from monaict.utils.simd import CACHE_LINE

GROUP = 4
MARGIN = 2
"""Zeros before the first pixel or detector. Rays that miss are clamped into the margins, which needs no branch."""


def map_groups(
    function: Callable[[np.ndarray, np.ndarray], None],
    stack: np.ndarray,
    shape: tuple[int, int],
    output_shape: tuple[int, int],
) -> np.ndarray:
    """Call `function(source, target)` on groups of the `shape` planes in `stack`. Targets start as zeros."""
    if np.shape(stack)[-2:] != shape:
        raise ValueError(f"expected an array of shape (..., {shape[0]}, {shape[1]}), got {np.shape(stack)}")
    sources = np.ascontiguousarray(stack, np.float32).reshape(-1, *shape)
    targets = np.zeros((len(sources), *output_shape), np.float32)
    map_parallel(lambda group: function(sources[group], targets[group]), split_into_groups(len(sources)))
    return targets.reshape(*np.shape(stack)[:-2], *output_shape)


def split_into_groups(count: int) -> list[slice]:
    """Split `count` slices into groups of `GROUP`, and the remainder into single slices."""
    grouped_count = count - count % GROUP
    return [slice(i, i + GROUP) for i in range(0, grouped_count, GROUP)] + [
        slice(i, i + 1) for i in range(grouped_count, count)
    ]


def create_lane_tuple(slice_count: int) -> tuple[int, ...]:
    """Return a tuple with one item for each lane, which makes the vector width part of a kernel's signature."""
    return (0,) * (SYMMETRIES * slice_count)


def get_padded_length(count: int) -> int:
    """Add both margins to `count`, and round up to an odd length so that a column spans many cache sets."""
    return (count + 2 * MARGIN) | 1


@lru_cache(maxsize=4)
def get_pixel_table(shape: tuple[int, int]) -> np.ndarray:
    """The flat pixel index for each (row, column, symmetry) of the padded square, or -1 outside the image."""
    size = max(shape)
    square = np.full((size, size), -1, np.int32)
    top, left = (size - shape[0]) // 2, (size - shape[1]) // 2
    square[top : top + shape[0], left : left + shape[1]] = np.arange(shape[0] * shape[1]).reshape(shape)
    rotations = [np.rot90(square, k) for k in range(4)]
    return _add_margins(np.stack(rotations + [rotation[:, ::-1] for rotation in rotations], axis=-1), axes=(0, 1))


def get_ray_table(geometry: FanBeam) -> np.ndarray:
    """The flat sinogram index for each (view in the first eighth, padded detector, symmetry), or -1 in the margins."""
    return _build_ray_table(geometry.views, geometry.detectors)


@lru_cache(maxsize=4)
def _build_ray_table(view_count: int, detector_count: int) -> np.ndarray:
    rays = np.arange(view_count * detector_count, dtype=np.int32).reshape(view_count, detector_count)
    first, quarters = np.arange(view_count // SYMMETRIES), range(0, view_count, view_count // 4)
    copies = [rays[quarter + first] for quarter in quarters] + [rays[quarter - 1 - first, ::-1] for quarter in quarters]
    return _add_margins(np.stack(copies, axis=-1), axes=(1,))


def _add_margins(table: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    widths = [
        (MARGIN, get_padded_length(n) - n - MARGIN) if axis in axes else (0, 0) for axis, n in enumerate(table.shape)
    ]
    return np.ascontiguousarray(np.pad(table, widths, constant_values=-1))


def allocate_lanes(table: np.ndarray, slice_count: int) -> np.ndarray:
    """Return flat zeros for every entry of `table` and every slice, aligned to a cache line."""
    buffer = np.zeros(table.size * slice_count + CACHE_LINE, np.float32)
    start = -(buffer.ctypes.data // buffer.itemsize) % CACHE_LINE
    return buffer[start : start + table.size * slice_count]


def pack_lanes(planes: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Copy `planes` into a flat array of (table rows, table columns, slices, symmetries)."""
    lanes = allocate_lanes(table, len(planes))
    _copy_lanes(planes.reshape(len(planes), -1), table, lanes.reshape(*table.shape[:2], len(planes), SYMMETRIES), False)
    return lanes


def unpack_lanes(lanes: np.ndarray, table: np.ndarray, planes: np.ndarray) -> None:
    """Add every lane to its element of `planes`: the transpose of `pack_lanes`."""
    _copy_lanes(planes.reshape(len(planes), -1), table, lanes.reshape(*table.shape[:2], len(planes), SYMMETRIES), True)


@compile_kernel
def _copy_lanes(planes: np.ndarray, table: np.ndarray, lanes: np.ndarray, transpose: bool) -> None:
    # Half of the symmetries traverse columns, so the copy is tiled for cache locality.
    rows, columns, _ = table.shape
    for top in range(0, rows, 8):
        for left in range(0, columns, 8):
            for plane in range(len(planes)):
                for row in range(top, min(top + 8, rows)):
                    for column in range(left, min(left + 8, columns)):
                        r, c = np.uint64(row), np.uint64(column)
                        for symmetry in range(SYMMETRIES):
                            index = table[r, c, symmetry]
                            if index < 0:
                                continue
                            if transpose:
                                planes[plane, np.uint32(index)] += lanes[r, c, plane, symmetry]
                            else:
                                lanes[r, c, plane, symmetry] = planes[plane, np.uint32(index)]
