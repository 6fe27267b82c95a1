"""Filtered back-projection for a flat detector (Kak and Slaney, Principles of CT Imaging, section 3.4.2)."""

from functools import lru_cache

import numpy as np
import scipy.fft

from monaict.simulation.geometry import SYMMETRIES, FanBeam
from monaict.simulation.kernel import RAMP, Kernel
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

# A tile of pixels and its projections in a few views fit the first-level cache.
_TILE_ROWS, _TILE_COLUMNS, _TILE_VIEWS = 8, 16, 8
_TILE = _TILE_ROWS * _TILE_COLUMNS
_FILTER_VIEWS = 64


def fbp(sinograms: np.ndarray, geometry: FanBeam, kernel: Kernel = RAMP) -> np.ndarray:
    """Invert `project`: sinograms (..., views, detectors) to float32 images (..., rows, columns).

    Only the pixels in `geometry.get_field_of_view()` are meaningful.
    """

    def reconstruct_group(group: np.ndarray, images: np.ndarray) -> None:
        filtered = np.empty_like(group)
        for sinogram, target in zip(group, filtered, strict=True):
            apply_ramp_filter(sinogram, geometry, kernel, target)
        back_project(filtered, geometry, images)

    return map_groups(reconstruct_group, sinograms, (geometry.views, geometry.detectors), geometry.shape)


def apply_ramp_filter(sinogram: np.ndarray, geometry: FanBeam, kernel: Kernel, out: np.ndarray) -> None:
    """Weight and filter one sinogram into `out`, which may be the sinogram itself."""
    length = scipy.fft.next_fast_len(2 * geometry.detectors - 1, real=True)
    window = kernel.compute_response(scipy.fft.rfftfreq(length, geometry.ray_spacing_mm))
    response = (_compute_ramp(length) * window * np.pi / (geometry.views * geometry.ray_spacing_mm)).astype(np.float32)
    cosines = np.cos(geometry.fan_angles_rad).astype(np.float32)
    for first in range(0, geometry.views, _FILTER_VIEWS):
        views = slice(first, first + _FILTER_VIEWS)
        spectrum = scipy.fft.rfft(sinogram[views] * cosines, length)
        spectrum *= response
        out[views] = scipy.fft.irfft(spectrum, length, overwrite_x=True)[:, : geometry.detectors]


@lru_cache(maxsize=8)
def _compute_ramp(length: int) -> np.ndarray:
    # Sampled in space, since a ramp sampled in frequency shifts the CT numbers.
    lag = np.minimum(np.arange(length), length - np.arange(length))
    taps = np.where(lag % 2, -1 / (np.pi * np.maximum(lag, 1)) ** 2, 0.0)
    taps[0] = 0.25
    return scipy.fft.rfft(taps).real


def back_project(filtered: np.ndarray, geometry: FanBeam, images: np.ndarray) -> None:
    """Add one group of filtered sinograms into `images`, with linear interpolation and the fan's distance weight."""
    pixels, angles = get_pixel_table(geometry.shape), geometry.view_angles_rad[: geometry.views // SYMMETRIES]
    image_lanes = allocate_lanes(pixels, len(images))
    run_partitioned(
        _back_project_tiles,
        pack_lanes(filtered, get_ray_table(geometry)),
        image_lanes,
        np.array([np.cos(angles), np.sin(angles)], np.float32),
        np.float32(geometry.pixel_spacing_mm / geometry.source_distance_mm),
        np.float32(geometry.pixel_spacing_mm / geometry.ray_spacing_mm),
        (geometry.size, get_padded_length(geometry.size)),
        (geometry.detectors, get_padded_length(geometry.detectors)),
        create_lane_tuple(len(images)),
    )
    unpack_lanes(image_lanes, pixels, images)


@compile_kernel
def _back_project_tiles(
    sinogram: np.ndarray,
    image: np.ndarray,
    directions: np.ndarray,
    pixel_over_distance: np.float32,
    pixel_over_ray: np.float32,
    sizes: tuple[int, int],
    widths: tuple[int, int],
    lanes: tuple[int, ...],
    thread_index: int,
    thread_count: int,
) -> None:
    (size, image_stride), (detector_count, view_stride), view_count = sizes, widths, directions.shape[1]
    zero, lane_count, one = create_zero_vector(lanes), len(lanes), np.float32(1)
    centre, last = np.float32((detector_count - 1) / 2 + MARGIN), np.float32(detector_count + MARGIN)
    x, y = np.empty(_TILE, np.float32), np.empty(_TILE, np.float32)
    detector, weights = np.empty((_TILE_VIEWS, _TILE), np.int32), np.empty((2, _TILE_VIEWS, _TILE), np.float32)
    for top in range(thread_index * _TILE_ROWS, size, thread_count * _TILE_ROWS):
        for left in range(0, size, _TILE_COLUMNS):
            for i in range(_TILE):
                y[i] = min(top + i // _TILE_COLUMNS, size - 1) - (size - 1) / 2
                x[i] = min(left + i % _TILE_COLUMNS, size - 1) - (size - 1) / 2
            for first in range(0, view_count, _TILE_VIEWS):
                count = min(_TILE_VIEWS, view_count - first)
                for view in range(count):
                    cos, sin = directions[0, first + view], directions[1, first + view]
                    for i in range(_TILE):
                        magnification = one / (one + (y[i] * cos - x[i] * sin) * pixel_over_distance)
                        position = centre + (x[i] * cos + y[i] * sin) * pixel_over_ray * magnification
                        position = min(max(position, np.float32(0)), last)
                        lower_detector = np.floor(position)
                        detector[view, i] = np.int32(lower_detector)
                        weights[0, view, i] = (one - (position - lower_detector)) * (magnification * magnification)
                        weights[1, view, i] = (position - lower_detector) * (magnification * magnification)
                for row in range(min(_TILE_ROWS, size - top)):
                    for column in range(min(_TILE_COLUMNS, size - left)):
                        i = row * _TILE_COLUMNS + column
                        pixel = ((top + row + MARGIN) * image_stride + left + column + MARGIN) * lane_count
                        lower, upper = load_from_array(image, pixel, zero), zero
                        for view in range(count):
                            offset = ((first + view) * view_stride + detector[view, i]) * lane_count
                            lower = multiply_add(weights[0, view, i], load_from_array(sinogram, offset, zero), lower)
                            upper = multiply_add(
                                weights[1, view, i],
                                load_from_array(sinogram, offset + lane_count, zero),
                                upper,
                            )
                        store_to_array(image, pixel, multiply_add(one, lower, upper))
