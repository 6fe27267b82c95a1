"""Small matrix products whose accumulators stay in registers, and complex ones made from three of them.

The right-hand matrix comes in *panels* of one to three vectors' width, each stored row after row.
"""

from llvmlite import ir
from numba import types
from numba.core import cgutils

from monaict.networks.accelerate.cpu.fft import PAIR, PLANE
from monaict.utils.jit import compile_subroutine
from monaict.utils.simd import (
    LANES,
    Emitter,
    define_instruction,
    load_vector,
    prefetch_line,
    splat_scalar,
    store_vector,
)

# With the widest panel, the sums fill 24 of AVX-512's or NEON's 32 registers, and 12 of AVX2's 16.
BLOCK_ROWS = LANES // 2
MAX_PANEL_WIDTH = 3
ACCUMULATOR_SIZE = BLOCK_ROWS * MAX_PANEL_WIDTH * LANES

_ADDRESS_AND_STRIDE = types.UniTuple(types.intp, 2)
_MATRIX = types.UniTuple(types.intp, 3)


def count_vectors(channels: int) -> int:
    return -(-channels // LANES)


def get_panel_width(channels: int) -> int:
    """Return the largest panel width, in vectors, that divides the vector count of `channels`."""
    return max(width for width in range(1, MAX_PANEL_WIDTH + 1) if count_vectors(channels) % width == 0)


@define_instruction(
    types.void, types.intp, types.intp, _MATRIX, types.intp, _MATRIX, _MATRIX, types.boolean, _ADDRESS_AND_STRIDE
)
def multiply_panel(
    emitter: Emitter,
    width: ir.Value,
    depth: ir.Value,
    left: ir.Value,
    panel: ir.Value,
    start: ir.Value,
    output: ir.Value,
    accumulate: ir.Value,
    prefetch_range: ir.Value,
) -> None:
    """Set `output` to `start + left @ panel`, or with `accumulate` add that to it.

    The result is BLOCK_ROWS by `width` vectors. A matrix is (address, row stride, column stride). `prefetch_range` is
    the (address, stride) of memory to prefetch during the product.
    """
    builder = emitter.builder

    def get_element_pointer(matrix: ir.Value, row: int, column: ir.Value | int) -> ir.Value:
        first, row_stride, column_stride = cgutils.unpack_tuple(builder, matrix)
        return emitter.offset_pointer(
            emitter.offset_pointer(emitter.get_pointer(first), column, column_stride), row, row_stride
        )

    for vector_count in range(1, MAX_PANEL_WIDTH + 1):
        with builder.if_then(builder.icmp_signed("==", width, width.type(vector_count))):
            accumulators = {
                (i, j): cgutils.alloca_once(builder, emitter.float_vector)
                for i in range(BLOCK_ROWS)
                for j in range(vector_count)
            }
            for index, total in accumulators.items():
                builder.store(emitter.load_vector(get_element_pointer(start, *index)), total)
            with cgutils.for_range(builder, depth) as loop:
                prefetch_address, prefetch_stride = cgutils.unpack_tuple(builder, prefetch_range)
                emitter.prefetch_line(
                    emitter.offset_pointer(emitter.get_pointer(prefetch_address), loop.index, prefetch_stride)
                )
                row = emitter.offset_pointer(emitter.get_pointer(panel), loop.index, depth.type(vector_count * LANES))
                right = [emitter.load_vector(emitter.offset_pointer(row, j * LANES)) for j in range(vector_count)]
                for i in range(BLOCK_ROWS):
                    factor = emitter.splat_scalar(builder.load(get_element_pointer(left, i, loop.index)))
                    for j in range(vector_count):
                        builder.store(
                            emitter.multiply_add(factor, right[j], builder.load(accumulators[i, j])), accumulators[i, j]
                        )
            with builder.if_then(accumulate):
                for index, total in accumulators.items():
                    builder.store(
                        builder.fadd(builder.load(total), emitter.load_vector(get_element_pointer(output, *index))),
                        total,
                    )
            for index, total in accumulators.items():
                emitter.store_vector(get_element_pointer(output, *index), builder.load(total))


@compile_subroutine
def pack_left_matrix(source: int, source_stride: int, count: int, target: int, part_stride: int) -> None:
    """Pack `count` pairs a + ib as three arrays a + b, b and a, which start `part_stride` floats apart."""
    for _ in range(count):
        a, b = load_vector(source), load_vector(source + LANES)
        prefetch_line(source + PAIR)
        prefetch_line(source + PAIR + LANES)
        store_vector(target, a + b)
        store_vector(target + part_stride, b)
        store_vector(target + 2 * part_stride, a)
        source += source_stride
        target += LANES


@compile_subroutine
def pack_right_matrix(source: int, source_stride: int, count: int, width: int, target: int, part_stride: int) -> None:
    """Pack `count` rows of pairs c + id as the panels c, d - c and -d - c, to multiply by the conjugate."""
    for row in range(count):
        for column in range(width):
            pair = source + row * source_stride + column * PLANE
            c, d = load_vector(pair), load_vector(pair + LANES)
            prefetch_line(pair + PAIR)
            prefetch_line(pair + PAIR + LANES)
            store_vector(target, c)
            store_vector(target + part_stride, d - c)
            store_vector(target + 2 * part_stride, splat_scalar(0) - d - c)
            target += LANES


@compile_subroutine
def multiply_complex(
    vector_count: int,
    width: int,
    depth: int,
    left: tuple[int, int, int, int],
    panels: int,
    output: tuple[int, int],
    accumulate: bool,
    scratch_address: int,
    prefetch_range: tuple[int, int],
) -> None:
    """Multiply one frequency of BLOCK_ROWS rows of `vector_count` planes.

    With s = (a + b)c, (a + ib)(c - id) = s + b(d - c) + i(s - a(d + c)). `left` is (address, part stride, row stride,
    column stride), and `output` is (address, row stride). `scratch_address` holds a zero vector followed by
    ACCUMULATOR_SIZE floats.
    """
    zeros, shared = (scratch_address, 0, 0), (scratch_address + LANES, MAX_PANEL_WIDTH * LANES, LANES)
    prefetch_address, prefetch_stride = prefetch_range
    part = column = 0
    while column < vector_count:
        target = (output[0] + column * PLANE + (part - 1) * LANES, output[1], PLANE)
        multiply_panel(
            width,
            depth,
            (left[0] + part * left[1], left[2], left[3]),
            panels,
            shared if part else zeros,
            target if part else shared,
            accumulate and part > 0,
            (prefetch_address, prefetch_stride),
        )
        panels += depth * width * LANES
        prefetch_address += depth * prefetch_stride
        part += 1
        if part == 3:
            part = 0
            column += width
