"""Elementary functions of vectors, each accurate to about 2e-7. LLVM's own would call the C library lane by lane."""

import math

from llvmlite import ir

from monaict.utils.simd import INT32, Emitter, define_instruction, vector

_MANTISSA_BITS = 23


def _evaluate_polynomial(emitter: Emitter, x: ir.Value, coefficients: list[float]) -> ir.Value:
    total = emitter.splat_scalar(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = emitter.multiply_add(total, x, emitter.splat_scalar(coefficient))
    return total


def _compute_expm1(emitter: Emitter, x: ir.Value) -> ir.Value:
    """For x <= 0, as 2 ** n * exp(r) - 1 with |r| < 0.35."""
    builder = emitter.builder
    x = emitter.select_lanes(x, "<", emitter.splat_scalar(-30), emitter.splat_scalar(-30), x)
    # Adding 1.5 * 2 ** 23 rounds to an integer, which the lowest bits then hold together with the exponent bias.
    rounder = emitter.splat_scalar(1.5 * 2**23 + 127)
    rounded = emitter.multiply_add(1 / math.log(2), x, rounder)
    remainder = emitter.multiply_add(-math.log(2), builder.fsub(rounded, rounder), x)
    scale = builder.bitcast(
        builder.shl(builder.bitcast(rounded, emitter.integer_vector), emitter.splat_scalar(INT32(_MANTISSA_BITS))),
        emitter.float_vector,
    )
    return emitter.multiply_add(
        _evaluate_polynomial(emitter, remainder, [1 / math.factorial(n) for n in range(7)]),
        scale,
        emitter.splat_scalar(-1),
    )


def _compute_log(emitter: Emitter, x: ir.Value) -> ir.Value:
    """For x = 2 ** n * m with m between 0.71 and 1.41, as n log 2 + 2 atanh((m - 1) / (m + 1))."""
    builder, one = emitter.builder, emitter.splat_scalar(1)
    bits = builder.bitcast(x, emitter.integer_vector)
    power = builder.ashr(
        builder.sub(bits, builder.bitcast(emitter.splat_scalar(0.5**0.5), emitter.integer_vector)),
        emitter.splat_scalar(INT32(_MANTISSA_BITS)),
    )
    m = builder.bitcast(
        builder.sub(bits, builder.shl(power, emitter.splat_scalar(INT32(_MANTISSA_BITS)))), emitter.float_vector
    )
    z = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
    series = _evaluate_polynomial(emitter, builder.fmul(z, z), [2 / n for n in (1, 3, 5, 7)])
    return emitter.multiply_add(math.log(2), builder.sitofp(power, emitter.float_vector), builder.fmul(z, series))


def _call_builtin(emitter: Emitter, name: str, *arguments: ir.Value) -> ir.Value:
    return emitter.call_intrinsic(name + ".{}", emitter.float_vector, *arguments)


@define_instruction(vector, vector)
def compute_elu(emitter: Emitter, x: ir.Value) -> ir.Value:
    return emitter.select_lanes(x, "<", emitter.splat_scalar(0), _compute_expm1(emitter, x), x)


@define_instruction(vector, vector)
def compute_tanh(emitter: Emitter, x: ir.Value) -> ir.Value:
    e = _compute_expm1(emitter, emitter.builder.fmul(emitter.splat_scalar(-2), _call_builtin(emitter, "fabs", x)))
    return _call_builtin(
        emitter, "copysign", emitter.builder.fdiv(e, emitter.builder.fadd(e, emitter.splat_scalar(2))), x
    )


@define_instruction(vector, vector)
def compute_asinh(emitter: Emitter, x: ir.Value) -> ir.Value:
    root = _call_builtin(emitter, "sqrt", emitter.multiply_add(x, x, emitter.splat_scalar(1)))
    return _call_builtin(
        emitter, "copysign", _compute_log(emitter, emitter.builder.fadd(_call_builtin(emitter, "fabs", x), root)), x
    )
