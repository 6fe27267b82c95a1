"""Siddon's projector (Medical Physics 12(2), 1985), which weights each pixel by the length of ray inside it.

A ray within 45 degrees of vertical crosses at most two pixels of each row, so its exact lengths come from one
multiplication and a clamp, without Siddon's merging of crossings. Other rays do the same by columns.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from monaict.simulation.geometry import SYMMETRIES, FanBeam
from monaict.simulation.symmetry import (
    MARGIN,
    allocate_lanes,
    create_lane_tuple,
    get_padded_length,
    get_pixel_table,
    get_ray_table,
    map_groups,
    pack_lanes,
    unpack_lanes,
)
from monaict.utils.jit import compile_kernel
from monaict.utils.parallel import run_partitioned
from monaict.utils.simd import create_zero_vector, load_from_array, multiply_add, store_to_array

# A bundle of neighbouring rays crosses a band of rows, which together fit the first-level cache.
_BUNDLE_RAYS, _BUNDLE_DETECTORS, _BAND_ROWS = 64, 16, 16


class _Rays(NamedTuple):
    """The rays that step by rows, or else by columns, as arrays of (bundles, rays in a bundle)."""

    start: np.ndarray
    """The lowest coordinate across the first row, in pixels from the edge of the margin."""
    slope: np.ndarray
    length_mm: np.ndarray
    """Within one row."""
    table: np.ndarray
    size: int
    stride_along: int
    stride_across: int


def project(stack: np.ndarray, geometry: FanBeam) -> np.ndarray:
    """Line integrals (value times mm) of images (..., rows, columns), as float32 sinograms (..., views, detectors)."""
    pixels, ray_sets = get_pixel_table(geometry.shape), _trace_rays(geometry)

    def project_group(images: np.ndarray, sinograms: np.ndarray) -> None:
        image_lanes = pack_lanes(images, pixels)
        for rays in ray_sets:
            ray_lanes = allocate_lanes(rays.table, len(images))
            run_partitioned(_integrate_rays, image_lanes, ray_lanes, rays, False, create_lane_tuple(len(images)))
            unpack_lanes(ray_lanes, rays.table, sinograms)

    return map_groups(project_group, stack, geometry.shape, (geometry.views, geometry.detectors))


def adjoint(sinograms: np.ndarray, geometry: FanBeam) -> np.ndarray:
    """The exact transpose of `project`, for iterative reconstruction."""
    pixels, ray_sets = get_pixel_table(geometry.shape), _trace_rays(geometry)

    def back_project_group(sinograms: np.ndarray, images: np.ndarray) -> None:
        image_lanes = allocate_lanes(pixels, len(images))
        for rays in ray_sets:
            run_partitioned(
                _integrate_rays,
                image_lanes,
                pack_lanes(sinograms, rays.table),
                rays,
                True,
                create_lane_tuple(len(images)),
            )
        unpack_lanes(image_lanes, pixels, images)

    return map_groups(back_project_group, sinograms, (geometry.views, geometry.detectors), geometry.shape)


@lru_cache(maxsize=8)
def _trace_rays(geometry: FanBeam) -> list[_Rays]:
    view, detector = np.indices((geometry.views // SYMMETRIES, geometry.detectors)).reshape(2, -1)
    order = np.argsort(detector // _BUNDLE_DETECTORS, kind="stable")
    view, detector = view[order], detector[order]
    fan = geometry.fan_angles_rad[detector]
    angle = geometry.view_angles_rad[view] - fan
    offset = geometry.source_distance_mm * np.sin(fan) / geometry.pixel_spacing_mm
    cos, sin, half, row = np.cos(angle), np.sin(angle), geometry.size / 2, get_padded_length(geometry.size)
    steep = np.abs(cos) >= np.abs(sin)
    ray_sets = []
    for mask, across, along, strides in ((steep, cos, sin, (row, 1)), (~steep, sin, cos, (1, row))):
        members = np.flatnonzero(mask)
        padding_count = -len(members) % _BUNDLE_RAYS
        ray_indices = np.concatenate([members, members[-1:].repeat(padding_count)]).reshape(-1, _BUNDLE_RAYS)
        table = get_ray_table(geometry)[view[ray_indices], detector[ray_indices] + MARGIN]
        table[-1:, _BUNDLE_RAYS - padding_count :] = -1
        slope = -along[ray_indices] / across[ray_indices]
        start = offset[ray_indices] / across[ray_indices] - slope * half + np.minimum(slope, 0) + half + MARGIN
        length_mm = geometry.pixel_spacing_mm / np.abs(across[ray_indices])
        arrays = (start.astype(np.float32), slope.astype(np.float32), length_mm.astype(np.float32))
        ray_sets.append(_Rays(*arrays, table, geometry.size, *strides))
    return ray_sets


@compile_kernel
def _intersect_band(
    start: np.ndarray, slope: np.ndarray, bundle: int, top: int, size: int, pixel: np.ndarray, fraction: np.ndarray
) -> bool:
    """Find each ray's first pixel in each row of a band, and its length fraction. Return False if all rays miss."""
    zero, one, last = np.float32(0), np.float32(1), np.float32(size + MARGIN)
    hit_count = 0
    for ray in range(_BUNDLE_RAYS):
        band_entry = start[bundle, ray] + slope[bundle, ray] * np.float32(top)
        band_exit = start[bundle, ray] + slope[bundle, ray] * np.float32(top + _BAND_ROWS)
        hit_count += (max(band_entry, band_exit) > zero) & (min(band_entry, band_exit) < last)
        fraction[_BAND_ROWS, ray] = one / max(abs(slope[bundle, ray]), np.float32(1e-12))
    if not hit_count:
        return False
    for row in range(_BAND_ROWS):
        for ray in range(_BUNDLE_RAYS):
            low = min(max(start[bundle, ray] + slope[bundle, ray] * np.float32(top + row), zero), last)
            first = np.floor(low)
            pixel[row, ray] = np.int32(first)
            fraction[row, ray] = min((first + one - low) * fraction[_BAND_ROWS, ray], one)
    return True


@compile_kernel
def _integrate_rays(
    image: np.ndarray,
    sums: np.ndarray,
    rays: _Rays,
    transpose: bool,
    lanes: tuple[int, ...],
    thread_index: int,
    thread_count: int,
) -> None:
    """Add the image along each ray into `sums`, or with `transpose` back-project `sums` into the image."""
    start, slope, length_mm, _, size, stride_along, stride_across = rays
    zero, lane_count, one = create_zero_vector(lanes), len(lanes), np.float32(1)
    row_stride, pixel_stride = stride_along * lane_count, stride_across * lane_count
    pixel, fraction = (
        np.empty((_BAND_ROWS, _BUNDLE_RAYS), np.int32),
        np.empty((_BAND_ROWS + 1, _BUNDLE_RAYS), np.float32),
    )
    # The output is partitioned among the threads, so that no two write to the same memory.
    if transpose:
        tops, bundles = range(thread_index * _BAND_ROWS, size, thread_count * _BAND_ROWS), range(len(start))
    else:
        tops, bundles = (
            range(0, size, _BAND_ROWS),
            range(len(start) * thread_index // thread_count, len(start) * (thread_index + 1) // thread_count),
        )
    for top in tops:
        for bundle in bundles:
            if not _intersect_band(start, slope, bundle, top, size, pixel, fraction):
                continue
            for ray in range(_BUNDLE_RAYS):
                ray_offset, length = (bundle * _BUNDLE_RAYS + ray) * lane_count, length_mm[bundle, ray]
                total = load_from_array(sums, ray_offset, zero)
                if transpose:
                    value = multiply_add(length, total, zero)
                    for row in range(min(_BAND_ROWS, size - top)):
                        offset, weight = (
                            (top + row + MARGIN) * row_stride + pixel[row, ray] * pixel_stride,
                            fraction[row, ray],
                        )
                        store_to_array(
                            image,
                            offset,
                            multiply_add(weight, value, load_from_array(image, offset, zero)),
                        )
                        store_to_array(
                            image,
                            offset + pixel_stride,
                            multiply_add(one - weight, value, load_from_array(image, offset + pixel_stride, zero)),
                        )
                else:
                    first = second = zero
                    for row in range(min(_BAND_ROWS, size - top)):
                        offset, weight = (
                            (top + row + MARGIN) * row_stride + pixel[row, ray] * pixel_stride,
                            fraction[row, ray],
                        )
                        first = multiply_add(weight, load_from_array(image, offset, zero), first)
                        second = multiply_add(one - weight, load_from_array(image, offset + pixel_stride, zero), second)
                    store_to_array(sums, ray_offset, multiply_add(length, first, multiply_add(length, second, total)))
