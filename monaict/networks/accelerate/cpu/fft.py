"""The Fourier transform of a real 16x16 tile, in place, with one channel in each vector lane.

A *plane* holds 16 rows of 16 vectors: pixels before the transform, and after it 128 (real, imaginary) pairs.

Along a row the transform takes the odd frequencies (k + 1/4) / 8, which is a complex transform of length 8 of
`(x[n] + i x[n + 8]) exp(-i pi n / 16)` up to conjugation. Products then wrap around with a change of sign, which is
harmless because wrapped pixels are discarded. No frequency is then real or redundant, so all 128 use the same code.
"""

import cmath
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from monaict.utils.simd import CACHE_LINE, LANES, Emitter, define_instruction

TILE = 16
FREQUENCIES = TILE * TILE // 2
PAIR = 2 * LANES
ROW = TILE * LANES
# The padding prevents one frequency of many planes from mapping to one cache set.
PLANE = TILE * ROW + 2 * CACHE_LINE

Complex = tuple[ir.Value, ir.Value]


def _apply_twiddle(emitter: Emitter, z: Complex, twiddle: complex) -> Complex:
    if twiddle == 1:
        return z
    real, imaginary = (emitter.builder.fmul(emitter.splat_scalar(twiddle.real), part) for part in z)
    return emitter.multiply_add(-twiddle.imag, z[1], real), emitter.multiply_add(twiddle.imag, z[0], imaginary)


def _apply_butterfly(emitter: Emitter, a: Complex, b: Complex, twiddle: complex) -> tuple[Complex, Complex]:
    """Return a + twiddle * b and a - twiddle * b, in four additions or six fused operations."""
    add, subtract = emitter.builder.fadd, emitter.builder.fsub
    if twiddle == 1:
        return (add(a[0], b[0]), add(a[1], b[1])), (subtract(a[0], b[0]), subtract(a[1], b[1]))
    if abs(twiddle.real) < 1e-9:
        left, right = (subtract(a[0], b[1]), add(a[1], b[0])), (add(a[0], b[1]), subtract(a[1], b[0]))
        return (left, right) if twiddle.imag > 0 else (right, left)
    slope = twiddle.imag / twiddle.real
    real, imaginary = emitter.multiply_add(-slope, b[1], b[0]), emitter.multiply_add(slope, b[0], b[1])
    plus, minus = (
        (emitter.multiply_add(c, real, a[0]), emitter.multiply_add(c, imaginary, a[1]))
        for c in (twiddle.real, -twiddle.real)
    )
    return plus, minus


def _compute_fft(emitter: Emitter, z: list[Complex], sign: int) -> list[Complex]:
    if len(z) == 1:
        return z
    halves = enumerate(zip(_compute_fft(emitter, z[::2], sign), _compute_fft(emitter, z[1::2], sign), strict=True))
    pairs = [
        _apply_butterfly(emitter, even, odd, cmath.exp(sign * 2j * math.pi * k / len(z))) for k, (even, odd) in halves
    ]
    return [pair[0] for pair in pairs] + [pair[1] for pair in pairs]


def _shift_frequencies(emitter: Emitter, z: list[Complex], sign: int) -> list[Complex]:
    return [_apply_twiddle(emitter, value, cmath.exp(sign * 1j * math.pi * n / TILE)) for n, value in enumerate(z)]


Offsets = list[tuple[int, int]]
_PIXEL_OFFSETS = [(n * LANES, n * LANES + ROW // 2) for n in range(TILE // 2)]
_ROW_OFFSETS = [(n * PAIR, n * PAIR + LANES) for n in range(TILE // 2)]
_COLUMN_OFFSETS = [(n * ROW, n * ROW + LANES) for n in range(TILE)]


def _define_in_place_transform(
    source: Offsets, target: Offsets, transform: Callable[[Emitter, list[Complex]], list[Complex]]
) -> Callable[..., Any]:
    @define_instruction(types.void, types.intp)
    def transform_in_place(emitter: Emitter, start: ir.Value) -> None:
        base = emitter.get_pointer(start)
        z = [
            (
                emitter.load_vector(emitter.offset_pointer(base, real)),
                emitter.load_vector(emitter.offset_pointer(base, imaginary)),
            )
            for real, imaginary in source
        ]
        for offsets, value in zip(target, transform(emitter, z), strict=True):
            for offset, part in zip(offsets, value, strict=True):
                emitter.store_vector(emitter.offset_pointer(base, offset), part)

    return transform_in_place


# A round trip multiplies by FREQUENCIES.
transform_row = _define_in_place_transform(
    _PIXEL_OFFSETS, _ROW_OFFSETS, lambda emitter, z: _compute_fft(emitter, _shift_frequencies(emitter, z, 1), -1)
)
transform_column = _define_in_place_transform(
    _COLUMN_OFFSETS, _COLUMN_OFFSETS, lambda emitter, z: _compute_fft(emitter, z, -1)
)
invert_column = _define_in_place_transform(
    _COLUMN_OFFSETS, _COLUMN_OFFSETS, lambda emitter, z: _compute_fft(emitter, z, 1)
)
invert_row = _define_in_place_transform(
    _ROW_OFFSETS, _PIXEL_OFFSETS, lambda emitter, z: _shift_frequencies(emitter, _compute_fft(emitter, z, 1), -1)
)
