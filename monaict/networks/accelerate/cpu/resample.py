"""The layers of a U-Net that need no Fourier transform, on channels-last arrays."""

import numpy as np

from monaict.networks.accelerate.cpu.products import BLOCK_ROWS, count_vectors, get_panel_width, multiply_panel
from monaict.networks.accelerate.cpu.workspace import Workspace
from monaict.utils.jit import compile_kernel
from monaict.utils.simd import (
    CACHE_LINE,
    LANES,
    claim_job,
    get_address,
    load_masked,
    load_vector,
    prefetch_line,
    select_maximum,
    store_masked,
)


@compile_kernel
def _pool_rows(counter: np.ndarray, job_count: int, scratch: np.ndarray, x: np.ndarray, output: np.ndarray) -> None:
    _, rows, columns, channels = output.shape
    row_stride = x.shape[2] * channels
    while True:
        job = claim_job(get_address(counter))
        if job >= job_count:
            return
        line = get_address(x) + (job // rows * x.shape[1] + job % rows * 2) * row_stride
        for column in range(columns):
            for channel in range(0, channels, LANES):
                corner, count = line + 2 * column * channels + channel, channels - channel
                upper = select_maximum(load_masked(corner, count), load_masked(corner + channels, count))
                lower = select_maximum(
                    load_masked(corner + row_stride, count), load_masked(corner + row_stride + channels, count)
                )
                store_masked(
                    get_address(output) + (job * columns + column) * channels + channel,
                    count,
                    select_maximum(upper, lower),
                )


def apply_max_pool(workspace: Workspace, x: np.ndarray) -> np.ndarray:
    """Return the maximum of each 2x2 block."""
    batch, rows, columns, channels = x.shape
    output = workspace.allocate_array(batch, rows // 2, columns // 2, channels)
    workspace.run_kernel(_pool_rows, batch * (rows // 2), 0, x, output)
    return output


@compile_kernel
def _multiply_rows(
    counter: np.ndarray,
    job_count: int,
    scratch: np.ndarray,
    x: np.ndarray,
    panels: np.ndarray,
    bias: np.ndarray,
    output: np.ndarray,
) -> None:
    size, _, depth, panel_length = panels.shape
    _, _, columns, length = output.shape
    while True:
        line = claim_job(get_address(counter))
        if line >= job_count:
            return
        for first in range(0, columns, BLOCK_ROWS):
            left, panel = (get_address(x) + (line * x.shape[1] + first) * depth, depth, 1), get_address(panels)
            for row in range(line * size, (line + 1) * size):
                target = get_address(output) + (row * columns + first) * length
                for prefetch_offset in range(4 * BLOCK_ROWS * length, 5 * BLOCK_ROWS * length, CACHE_LINE):
                    prefetch_line(target + prefetch_offset)
                for start in range(0, length, panel_length):
                    is_full_block = first + BLOCK_ROWS <= columns and start + panel_length <= length
                    sums = (
                        (target + start, length, LANES)
                        if is_full_block
                        else (get_address(scratch), panel_length, LANES)
                    )
                    offsets = (get_address(bias) + start, 0, LANES)
                    multiply_panel(
                        panel_length // LANES,
                        depth,
                        left,
                        panel,
                        offsets,
                        sums,
                        False,
                        (left[0] + 4 * BLOCK_ROWS * depth, BLOCK_ROWS),
                    )
                    panel += depth * panel_length
                    for lane in range(start, start if is_full_block else start + panel_length, LANES):
                        for i in range(min(BLOCK_ROWS, columns - first)):
                            value = load_vector(get_address(scratch) + i * panel_length + lane - start)
                            store_masked(target + i * length + lane, length - lane, value)


def apply_block_convolution(workspace: Workspace, x: np.ndarray, filters: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Apply a transposed convolution whose stride equals its size. With size 1 this is a pointwise convolution.

    `filters` is (inputs, size, size, outputs). One row of a block is contiguous in memory, so it is one product.
    """
    (batch, rows, columns, _), (depth, size, _, channels) = x.shape, filters.shape
    line_count, length = batch * rows, size * channels
    panel_length, padding = get_panel_width(length) * LANES, (0, count_vectors(length) * LANES - length)
    padded = np.pad(filters.reshape(depth, size, length), [(0, 0), (0, 0), padding])
    panels = workspace.allocate_array(size, padded.shape[2] // panel_length, depth, panel_length)
    panels[:] = padded.reshape(depth, size, -1, panel_length).transpose(1, 2, 0, 3)
    x = x.reshape(line_count, columns, depth)
    if columns % BLOCK_ROWS:
        x = np.pad(x, [(0, 0), (0, BLOCK_ROWS), (0, 0)])
    output = workspace.allocate_array(line_count, size, columns, length)
    workspace.run_kernel(
        _multiply_rows, line_count, BLOCK_ROWS * panel_length, x, panels, np.pad(np.tile(bias, size), padding), output
    )
    return output.reshape(batch, rows * size, columns * size, channels)
