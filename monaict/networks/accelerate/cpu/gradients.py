"""The gradients of a convolution's filters and bias. The input gradient is another convolution.

Every sum runs in one fixed order, so the result is bit-identical for any number of threads.
"""

import math

import numpy as np

from monaict.networks.accelerate.cpu.convolution import count_tiles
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
from monaict.utils.simd import (
    LANES,
    claim_job,
    get_address,
    load_masked,
    load_vector,
    prefetch_line,
    select_where_positive,
    splat_scalar,
    store_masked,
    store_vector,
)

TILES_PER_PASS = 96
TILES_PER_JOB = 4
FREQUENCIES_PER_JOB = 8


@compile_kernel
def _mask_gradient(
    counter: np.ndarray,
    job_count: int,
    scratch: np.ndarray,
    gradient: np.ndarray,
    output: np.ndarray,
    masked: np.ndarray,
    sums: np.ndarray,
) -> None:
    _, _, columns, channels = gradient.shape
    while True:
        job = claim_job(get_address(counter))
        if job >= job_count:
            return
        total = get_address(sums) + job * sums.shape[1]
        for channel in range(0, channels, LANES):
            store_vector(total + channel, splat_scalar(0))
        for pixel in range(job * columns * channels, (job + 1) * columns * channels, channels):
            for channel in range(0, channels, LANES):
                offset, count = pixel + channel, channels - channel
                value = load_masked(get_address(gradient) + offset, count)
                if output.size:
                    value = select_where_positive(load_masked(get_address(output) + offset, count), value)
                    store_masked(get_address(masked) + offset, count, value)
                store_vector(total + channel, load_vector(total + channel) + value)


def backpropagate_relu(workspace: Workspace, gradient: np.ndarray, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient before the ReLU that produced `output` (empty if there was none), and the bias gradient."""
    batch, rows, _, channels = gradient.shape
    masked = workspace.allocate_array(*gradient.shape) if output.size else gradient
    sums = workspace.allocate_array(batch * rows, count_vectors(channels) * LANES)
    workspace.run_kernel(_mask_gradient, batch * rows, 0, gradient, output, masked, sums)
    return masked, sums[:, :channels].sum(axis=0, dtype=np.float64).astype(np.float32)


@compile_kernel
def _transform_tiles(
    counter: np.ndarray,
    job_count: int,
    scratch: np.ndarray,
    x: np.ndarray,
    gradient: np.ndarray,
    planes: np.ndarray,
    plan: tuple[int, int, int],
) -> None:
    first, size, padding = plan
    while True:
        job = claim_job(get_address(counter))
        if job >= job_count:
            return
        for i in range(job * TILES_PER_JOB, min((job + 1) * TILES_PER_JOB, planes.shape[0])):
            index, top, left = locate_tile(first + i, describe_image(gradient), size)
            plane = get_address(planes) + i * planes.shape[1] * PLANE
            plane = read_tile(describe_image(x), (index, top - padding, left - padding), np.intp(TILE), plane)
            read_tile(describe_image(gradient), (index, top, left), size, plane)


@compile_kernel
def _correlate_spectra(
    counter: np.ndarray,
    job_count: int,
    scratch: np.ndarray,
    planes: np.ndarray,
    sums: np.ndarray,
    width: int,
    accumulate: bool,
) -> None:
    tile_count, tile_stride = planes.shape[0], planes.shape[1] * PLANE
    rows, outputs = sums.shape[0], sums.shape[1]
    inputs, part_stride = planes.shape[1] - outputs, tile_count * LANES
    scratch_address = get_address(scratch)
    packed = scratch_address + LANES + ACCUMULATOR_SIZE
    panels = packed + 3 * part_stride
    store_vector(scratch_address, splat_scalar(0))
    while True:
        job = claim_job(get_address(counter))
        if job >= job_count:
            return
        for frequency in range(job * FREQUENCIES_PER_JOB, (job + 1) * FREQUENCIES_PER_JOB):
            pairs = get_address(planes) + frequency * PAIR
            for column in range(0, outputs, width):
                source = pairs + (inputs + column) * PLANE
                pack_right_matrix(
                    source, tile_stride, tile_count, width, panels + column * 3 * part_stride, width * part_stride
                )
            for row in range(0, rows, BLOCK_ROWS):
                if row % LANES == 0:
                    pack_left_matrix(pairs + row // LANES * PLANE, tile_stride, tile_count, packed, part_stride)
                output = get_address(sums) + row * outputs * PLANE + frequency * PAIR
                for plane in range(BLOCK_ROWS * outputs):
                    prefetch_line(output + plane * PLANE + PAIR)
                    prefetch_line(output + plane * PLANE + PAIR + LANES)
                left_matrix = (packed + row % LANES, part_stride, 1, LANES)
                multiply_complex(
                    outputs,
                    width,
                    tile_count,
                    left_matrix,
                    panels,
                    (output, outputs * PLANE),
                    accumulate,
                    scratch_address,
                    (scratch_address, 0),
                )


@compile_kernel
def _invert_filters(
    counter: np.ndarray, job_count: int, scratch: np.ndarray, sums: np.ndarray, zeros: np.ndarray, filters: np.ndarray
) -> None:
    zero = np.intp(0)
    while True:
        job = claim_job(get_address(counter))
        if job >= job_count:
            return
        planes = get_address(sums) + job * sums.shape[1] * PLANE
        write_tile(
            planes,
            describe_image(filters),
            (job, zero, zero),
            filters.shape[1],
            get_address(zeros),
            zero,
            np.intp(IDENTITY),
        )


def compute_filter_gradient(
    workspace: Workspace, x: np.ndarray, gradient: np.ndarray, filter_size: int, padding: int
) -> np.ndarray:
    """Return the gradient of the filters of `convolve_images`, given that of its output before the activation."""
    depth, channels, size = x.shape[3], gradient.shape[3], TILE - filter_size + 1
    outputs, tile_count = count_vectors(channels), count_tiles(gradient, size)
    sums = workspace.allocate_array(math.ceil(depth / BLOCK_ROWS) * BLOCK_ROWS, outputs, PLANE)
    plane_buffer = workspace.allocate_array(TILES_PER_PASS, count_vectors(depth) + outputs, PLANE)
    scratch_size = LANES + ACCUMULATOR_SIZE + 3 * TILES_PER_PASS * LANES * (1 + outputs)
    for first in range(0, max(tile_count, 1), TILES_PER_PASS):
        planes = plane_buffer[: tile_count - first]
        job_count = math.ceil(len(planes) / TILES_PER_JOB)
        workspace.run_kernel(_transform_tiles, job_count, 0, x, gradient, planes, (first, size, padding))
        job_count = FREQUENCIES // FREQUENCIES_PER_JOB
        workspace.run_kernel(
            _correlate_spectra, job_count, scratch_size, planes, sums, get_panel_width(channels), first > 0
        )
    filters = np.empty((depth, filter_size, filter_size, channels), np.float32)
    workspace.run_kernel(_invert_filters, depth, 0, sums, np.zeros(channels, np.float32), filters)
    return filters
