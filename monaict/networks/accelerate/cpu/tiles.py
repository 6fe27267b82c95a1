"""Transfer of tiles between channels-last images and planes of frequencies.

An `Image` is (address, batch, rows, columns, channels), and a `TileOrigin` is (batch index, top row, left column).
"""

import numpy as np

from monaict.networks.accelerate.cpu.fft import (
    FREQUENCIES,
    PAIR,
    PLANE,
    ROW,
    TILE,
    invert_column,
    invert_row,
    transform_column,
    transform_row,
)
from monaict.networks.accelerate.cpu.functions import compute_elu
from monaict.utils.jit import compile_subroutine
from monaict.utils.simd import (
    CACHE_LINE,
    LANES,
    get_address,
    load_masked,
    load_vector,
    prefetch_line,
    select_maximum,
    splat_scalar,
    store_masked,
    store_vector,
)

Image = tuple[int, int, int, int, int]
TileOrigin = tuple[int, int, int]

IDENTITY, RELU, ELU = range(3)


@compile_subroutine
def describe_image(array: np.ndarray) -> Image:
    batch, rows, columns, channels = array.shape
    return get_address(array), batch, rows, columns, channels


@compile_subroutine
def locate_tile(tile: int, image: Image, size: int) -> TileOrigin:
    """Return the origin of `tile`, when tiles of `size` pixels cover each image of the batch in row-major order."""
    tile_rows, tile_columns = (image[2] + size - 1) // size, (image[3] + size - 1) // size
    return tile // (tile_rows * tile_columns), tile // tile_columns % tile_rows * size, tile % tile_columns * size


@compile_subroutine
def read_tile(image: Image, origin: TileOrigin, size: int, planes: int) -> int:
    """Transform `size` by `size` pixels, zero outside the image, into planes, and return their end address."""
    base_address, batch, rows, columns, channels = image
    index, top, left = origin
    corner = base_address + ((index * rows + top) * columns + left) * channels
    start, stop = max(0, -left), min(size, columns - left)
    for channel in range(0, channels, LANES):
        for y in range(TILE):
            row, line = planes + y * ROW, corner + y * columns * channels
            inside = index < batch and y < size and 0 <= top + y < rows
            if inside and stop - start == TILE and channels - channel >= LANES:
                for x in range(TILE):
                    store_vector(row + x * LANES, load_vector(line + x * channels + channel))
            else:
                for x in range(TILE):
                    store_vector(row + x * LANES, splat_scalar(0))
                for x in range(start, stop if inside else 0):
                    store_vector(row + x * LANES, load_masked(line + x * channels + channel, channels - channel))
            if inside:
                for x in range(0, ROW, CACHE_LINE):
                    prefetch_line(line + 2 * size * channels + channel * TILE + x)
                transform_row(row)
        for x in range(TILE // 2):
            transform_column(planes + x * PAIR)
        planes += PLANE
    return planes


@compile_subroutine
def write_tile(
    planes: int, image: Image, origin: TileOrigin, size: int, bias: int, shortcut: int, activation: int
) -> None:
    """Invert planes, and write their first `size` by `size` pixels with the bias, any shortcut and the activation."""
    base_address, _, rows, columns, channels = image
    index, top, left = origin
    corner = ((index * rows + top) * columns + left) * channels
    height, width = min(size, rows - top), min(size, columns - left)
    for channel in range(0, channels, LANES):
        for x in range(TILE // 2):
            invert_column(planes + x * PAIR)
        count = channels - channel
        bias_vector = load_masked(bias + channel, count)
        for y in range(height):
            row, line = planes + y * ROW, corner + y * columns * channels
            prefetch_offset = line + size * (channels + channel)
            for x in range(0, size * LANES, CACHE_LINE):
                prefetch_line(base_address + prefetch_offset + x)
                if shortcut:
                    prefetch_line(shortcut + prefetch_offset + x)
            invert_row(row)
            for x in range(width):
                pixel = line + x * channels + channel
                value = load_vector(row + x * LANES) * splat_scalar(1 / FREQUENCIES) + bias_vector
                if shortcut:
                    value = value + load_masked(shortcut + pixel, count)
                if activation == RELU:
                    value = select_maximum(value, splat_scalar(0))
                elif activation == ELU:
                    value = compute_elu(value)
                store_masked(base_address + pixel, count, value)
        planes += PLANE
