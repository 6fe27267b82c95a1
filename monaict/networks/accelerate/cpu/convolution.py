"""Convolution as a product of spectra, on channels-last arrays (batch, rows, columns, channels).

A 16x16 tile yields 12x12 outputs of a 5x5 filter for 384 real multiplications for each pair of channels, where the
direct sum takes 3,600. Filters are laid out as images too, (inputs, size, size, outputs), and are transformed in every
call: that costs little more than reading cached spectra from memory, and leaves no cache to invalidate.
"""

import math

import numpy as np
import torch

from monaict.networks.accelerate.cpu.fft import FREQUENCIES, PAIR, PLANE, TILE
from monaict.networks.accelerate.cpu.products import (
    ACCUMULATOR_SIZE,
    BLOCK_ROWS,
    count_vectors,
    get_panel_width,
    multiply_complex,
    pack_left_matrix,
    pack_right_matrix,
)
from monaict.networks.accelerate.cpu.tiles import IDENTITY, describe_image, locate_tile, read_tile, write_tile
from monaict.networks.accelerate.cpu.workspace import Workspace
from monaict.utils.jit import compile_kernel
from monaict.utils.simd import LANES, claim_job, get_address, splat_scalar, store_vector

EMPTY_ARRAY = np.empty((0, 0, 0, 0), np.float32)
# Tiles that a thread multiplies in one job. A larger block reuses each filter more; a smaller one fits a faster cache.
TILES_PER_BLOCK = 32
FILTERS_PER_JOB = 8


def count_tiles(image: np.ndarray, size: int) -> int:
    return image.shape[0] * math.ceil(image.shape[1] / size) * math.ceil(image.shape[2] / size)


@compile_kernel
def _transform_filters(
    counter: np.ndarray, job_count: int, scratch: np.ndarray, filters: np.ndarray, width: int, spectra: np.ndarray
) -> None:
    depth, vectors = filters.shape[0], spectra.shape[1] * width
    image, planes = describe_image(filters), get_address(scratch)
    part_stride = depth * width * LANES
    while True:
        job = claim_job(get_address(counter))
        if job >= job_count:
            return
        first = job * FILTERS_PER_JOB
        count = min(FILTERS_PER_JOB, depth - first)
        for i in range(count):
            read_tile(image, (first + i, np.intp(0), np.intp(0)), filters.shape[1], planes + i * vectors * PLANE)
        target = get_address(spectra) + first * width * LANES
        for frequency in range(FREQUENCIES):
            for column in range(0, vectors, width):
                pack_right_matrix(
                    planes + column * PLANE + frequency * PAIR, vectors * PLANE, count, width, target, part_stride
                )
                target += 3 * part_stride


@compile_kernel
def _convolve_tiles(
    counter: np.ndarray,
    job_count: int,
    scratch: np.ndarray,
    x: np.ndarray,
    extra_channels: np.ndarray,
    spectra: np.ndarray,
    bias: np.ndarray,
    shortcut: np.ndarray,
    output: np.ndarray,
    plan: tuple[int, int, int, int, int, int],
) -> None:
    tile_count, group_count, tile_stride, size, padding, activation = plan
    depth, width = spectra.shape[3], spectra.shape[4] // LANES
    inputs, outputs = (depth + LANES - 1) // LANES, spectra.shape[1] * width
    sources, target = (describe_image(x), describe_image(extra_channels)), describe_image(output)
    shortcut_address = get_address(shortcut) if shortcut.size else 0
    part_stride, stride = BLOCK_ROWS * inputs * LANES, spectra.size // FREQUENCIES
    scratch_address = get_address(scratch)
    packed = scratch_address + LANES + ACCUMULATOR_SIZE
    planes = packed + 3 * part_stride
    store_vector(scratch_address, splat_scalar(0))
    while True:
        job = claim_job(get_address(counter))
        if job >= job_count:
            return
        first = job * group_count // job_count * BLOCK_ROWS
        count = (job + 1) * group_count // job_count * BLOCK_ROWS - first
        for i in range(count):
            index, top, left = locate_tile(first + i, target, size)
            plane = planes + i * tile_stride
            for source in sources:
                plane = read_tile(source, (index, top - padding, left - padding), np.intp(TILE), plane)
        # Each group of tiles prefetches an equal fraction of the next frequency's filters.
        prefetch_stride = (width * LANES * BLOCK_ROWS + count - 1) // count
        for frequency in range(FREQUENCIES):
            panels = get_address(spectra) + frequency * stride
            for i in range(0, count, BLOCK_ROWS):
                pairs = planes + i * tile_stride + frequency * PAIR
                for row in range(BLOCK_ROWS):
                    pack_left_matrix(
                        pairs + row * tile_stride, np.intp(PLANE), inputs, packed + row * inputs * LANES, part_stride
                    )
                prefetch_range = (panels + stride + stride * i // count, prefetch_stride)
                left_matrix = (packed, part_stride, inputs * LANES, 1)
                multiply_complex(
                    outputs,
                    width,
                    depth,
                    left_matrix,
                    panels,
                    (pairs, tile_stride),
                    False,
                    scratch_address,
                    prefetch_range,
                )
        for i in range(min(count, tile_count - first)):
            write_tile(
                planes + i * tile_stride,
                target,
                locate_tile(first + i, target, size),
                size,
                get_address(bias),
                shortcut_address,
                activation,
            )


def convolve_images(
    workspace: Workspace,
    x: np.ndarray,
    filters: np.ndarray,
    padding: int,
    *,
    extra_channels: np.ndarray = EMPTY_ARRAY,
    bias: np.ndarray | None = None,
    shortcut: np.ndarray = EMPTY_ARRAY,
    activation: int = IDENTITY,
) -> np.ndarray:
    """activation(correlation of zero-padded `x` with `filters` + bias + shortcut).

    `extra_channels` holds further channels of `x`, which avoids a concatenation.
    """
    if extra_channels.size and x.shape[3] % LANES:
        x, extra_channels = np.concatenate([x, extra_channels], axis=3), EMPTY_ARRAY
    depth, filter_size, _, channels = filters.shape
    shape = (
        x.shape[0],
        x.shape[1] + 2 * padding - filter_size + 1,
        x.shape[2] + 2 * padding - filter_size + 1,
        channels,
    )
    shapes_match = (not extra_channels.size or extra_channels.shape[:3] == x.shape[:3]) and (
        not shortcut.size or shortcut.shape == shape
    )
    if not shapes_match or x.shape[3] + extra_channels.shape[3] != depth or min(shape[1:]) < 1:
        raise ValueError(
            f"Incompatible shapes: filters {filters.shape}, x {x.shape}, extra_channels {extra_channels.shape}, "
            f"shortcut {shortcut.shape}."
        )
    bias = np.zeros(channels, np.float32) if bias is None else bias
    inputs, outputs, width = count_vectors(depth), count_vectors(channels), get_panel_width(channels)

    spectra = workspace.allocate_array(FREQUENCIES, outputs // width, 3, depth, width * LANES)
    filters = np.ascontiguousarray(filters)
    workspace.run_kernel(
        _transform_filters,
        math.ceil(depth / FILTERS_PER_JOB),
        FILTERS_PER_JOB * outputs * PLANE,
        filters,
        width,
        spectra,
    )

    output = workspace.allocate_array(*shape)
    size, tile_stride, thread_count = TILE - filter_size + 1, max(inputs, outputs) * PLANE, torch.get_num_threads()
    tile_count = count_tiles(output, size)
    group_count = math.ceil(tile_count / BLOCK_ROWS)
    job_count = min(group_count, math.ceil(tile_count / TILES_PER_BLOCK / thread_count) * thread_count)
    scratch_size = LANES + ACCUMULATOR_SIZE + 3 * BLOCK_ROWS * inputs * LANES + TILES_PER_BLOCK * tile_stride
    plan = (tile_count, group_count, tile_stride, size, padding, activation)
    workspace.run_kernel(
        _convolve_tiles, job_count, scratch_size, x, extra_channels, spectra, bias, shortcut, output, plan
    )
    return output
