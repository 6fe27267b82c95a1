"""SIMD vectors of float32 for numba kernels.

They are LLVM's generic vectors, which it lowers to AVX-512, AVX2 or NEON registers. An instruction works at the width
of its vector operands, or at `LANES` if it has none.

An *address* here is a memory address divided by four, so that all offsets count floats. Bounds are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# numba keys its cache on these same CPU features. Eight lanes are one AVX2 register, or two NEON registers.
LANES = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8
CACHE_LINE = 16
"""In floats."""

FLOAT, INT32 = ir.FloatType(), ir.IntType(32)


class VectorType(types.Type):
    """numba's type for a vector of `lane_count` floats."""

    def __init__(self, lane_count: int) -> None:
        self.lane_count = lane_count
        super().__init__(name=f"float32x{lane_count}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, ir.VectorType(FLOAT, vector_type.lane_count))


vector = VectorType(LANES)
"""In the signature of an instruction, a vector of any width."""
float_array = types.CPointer(types.float32)
"""In the signature of an instruction, a contiguous array. The generator receives the pointer to its data."""


class Emitter:
    """Emits LLVM instructions on vectors of `lane_count` floats."""

    def __init__(self, builder: ir.IRBuilder, lane_count: int) -> None:
        self.builder, self.lane_count = builder, lane_count
        self.float_vector, self.integer_vector = ir.VectorType(FLOAT, lane_count), ir.VectorType(INT32, lane_count)

    def call_intrinsic(self, name: str, return_type: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Call `llvm.NAME`. `{}` in `name` is replaced by the suffix of the vector type, such as `v8f32`."""
        function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
        name = "llvm." + name.format(f"v{self.lane_count}f32")
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, function_type, name), arguments)

    def get_pointer(self, address: ir.Value) -> ir.Value:
        return self.builder.inttoptr(self.builder.shl(address, address.type(2)), FLOAT.as_pointer())

    def offset_pointer(self, pointer: ir.Value, count: ir.Value | int, stride: ir.Value | None = None) -> ir.Value:
        count = cgutils.intp_t(count) if isinstance(count, int) else count
        return self.builder.gep(pointer, [count if stride is None else self.builder.mul(count, stride)])

    def cast_pointer(self, pointer: ir.Value) -> ir.Value:
        return self.builder.bitcast(pointer, self.float_vector.as_pointer())

    def load_vector(self, pointer: ir.Value) -> ir.Value:
        return self.builder.load(self.cast_pointer(pointer), align=4)

    def store_vector(self, pointer: ir.Value, value: ir.Value) -> None:
        self.builder.store(value, self.cast_pointer(pointer), align=4)

    def splat_scalar(self, value: ir.Value | float) -> ir.Value:
        if not isinstance(value, ir.Value):
            return self.float_vector([float(value)] * self.lane_count)
        undefined = ir.VectorType(value.type, self.lane_count)(ir.Undefined)
        first_lane = self.builder.insert_element(undefined, value, INT32(0))
        return self.builder.shuffle_vector(first_lane, undefined, self.integer_vector(None))

    def multiply_add(self, a: ir.Value | float, b: ir.Value, c: ir.Value) -> ir.Value:
        """Return `a * b + c`, fused where the processor supports it."""
        factor = a if isinstance(a, ir.Value) else self.splat_scalar(a)
        return self.call_intrinsic("fmuladd.{}", self.float_vector, factor, b, c)

    def select_lanes(self, a: ir.Value, comparison: str, b: ir.Value, then: ir.Value, otherwise: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.fcmp_ordered(comparison, a, b), then, otherwise)

    def create_prefix_mask(self, count: ir.Value) -> ir.Value:
        lane_indices = self.integer_vector(list(range(self.lane_count)))
        return self.builder.icmp_signed("<", lane_indices, self.splat_scalar(self.builder.trunc(count, INT32)))

    def prefetch_line(self, pointer: ir.Value) -> None:
        self.call_intrinsic("prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))


def _cast_argument(
    context: Any, builder: ir.IRBuilder, value: ir.Value, source_type: types.Type, target_type: types.Type
) -> ir.Value:
    if target_type == float_array:
        return context.make_array(source_type)(context, builder, value).data
    return context.cast(builder, value, source_type, target_type)


def define_instruction(
    return_type: types.Type, *parameter_types: types.Type
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `generate(emitter, *values)` into a numba intrinsic that kernels call without the emitter."""

    def decorate_generator(generate: Callable[..., Any]) -> Callable[..., Any]:
        def resolve_types(typing_context: Any, *argument_types: types.Type) -> Any:
            operand_type = next((type_ for type_ in argument_types if isinstance(type_, VectorType)), vector)
            result_type, *target_types = (
                operand_type if type_ == vector else type_ for type_ in (return_type, *parameter_types)
            )

            def lower_call(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
                casts = zip(cgutils.unpack_tuple(builder, arguments[0]), signature.args[0], target_types, strict=True)
                emitter = Emitter(builder, operand_type.lane_count)
                result = generate(emitter, *(_cast_argument(context, builder, *cast) for cast in casts))
                return context.get_dummy_value() if result is None else result

            return result_type(types.StarArgTuple(argument_types)), lower_call

        return intrinsic(resolve_types)

    return decorate_generator


for _operator, _name in (
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
):
    type_callable(_operator)(lambda context: lambda a, b: a if isinstance(a, VectorType) and a == b else None)
    lower_builtin(_operator, VectorType, VectorType)(
        lambda _, builder, __, operands, name=_name: getattr(builder, name)(*operands)
    )


def _get_address(typing_context: Any, array: types.Array) -> Any:
    """Return the address of a contiguous array's first element."""

    def lower_call(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        data = _cast_argument(context, builder, arguments[0], array, float_array)
        return builder.lshr(builder.ptrtoint(data, cgutils.intp_t), cgutils.intp_t(2))

    return types.intp(array), lower_call


def _create_zero_vector(typing_context: Any, lanes: types.UniTuple) -> Any:
    """Return a zero vector with one lane for each item of `lanes`. A tuple's length is a compile-time constant."""
    vector_type = VectorType(len(lanes))
    return vector_type(lanes), lambda context, *_: ir.Constant(context.get_value_type(vector_type), None)


get_address: Callable[..., int] = intrinsic(_get_address)
create_zero_vector: Callable[..., Any] = intrinsic(_create_zero_vector)


@define_instruction(types.intp, types.intp)
def claim_job(emitter: Emitter, counter: ir.Value) -> ir.Value:
    """Atomically increment the integer at the address `counter`, and return its previous value."""
    pointer = emitter.builder.bitcast(emitter.get_pointer(counter), cgutils.intp_t.as_pointer())
    return emitter.builder.atomic_rmw("add", pointer, cgutils.intp_t(1), "monotonic")


@define_instruction(vector, types.float32)
def splat_scalar(emitter: Emitter, value: ir.Value) -> ir.Value:
    return emitter.splat_scalar(value)


@define_instruction(vector, types.intp)
def load_vector(emitter: Emitter, source: ir.Value) -> ir.Value:
    return emitter.load_vector(emitter.get_pointer(source))


@define_instruction(types.void, types.intp, vector)
def store_vector(emitter: Emitter, target: ir.Value, value: ir.Value) -> None:
    emitter.store_vector(emitter.get_pointer(target), value)


@define_instruction(vector, float_array, types.intp, vector)
def load_from_array(emitter: Emitter, array: ir.Value, offset: ir.Value, template: ir.Value) -> ir.Value:
    """Load a vector as wide as `template`. The processor scales `offset`, so this saves the shift of an address."""
    return emitter.load_vector(emitter.offset_pointer(array, offset))


@define_instruction(types.void, float_array, types.intp, vector)
def store_to_array(emitter: Emitter, array: ir.Value, offset: ir.Value, value: ir.Value) -> None:
    emitter.store_vector(emitter.offset_pointer(array, offset), value)


@define_instruction(vector, types.intp, types.intp)
def load_masked(emitter: Emitter, source: ir.Value, count: ir.Value) -> ir.Value:
    """Load at most `count` floats, and fill the other lanes with zero."""
    builder, pointer = emitter.builder, emitter.get_pointer(source)
    result = cgutils.alloca_once(builder, emitter.float_vector)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(emitter.lane_count))) as (full, partial):
        with full:
            builder.store(emitter.load_vector(pointer), result)
        with partial:
            mask, zero = emitter.create_prefix_mask(count), emitter.splat_scalar(0)
            arguments = (emitter.cast_pointer(pointer), INT32(4), mask, zero)
            builder.store(emitter.call_intrinsic("masked.load.{}.p0", emitter.float_vector, *arguments), result)
    return builder.load(result)


@define_instruction(types.void, types.intp, types.intp, vector)
def store_masked(emitter: Emitter, target: ir.Value, count: ir.Value, value: ir.Value) -> None:
    """Store at most `count` floats."""
    builder, pointer = emitter.builder, emitter.get_pointer(target)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(emitter.lane_count))) as (full, partial):
        with full:
            emitter.store_vector(pointer, value)
        with partial:
            arguments = (value, emitter.cast_pointer(pointer), INT32(4), emitter.create_prefix_mask(count))
            emitter.call_intrinsic("masked.store.{}.p0", ir.VoidType(), *arguments)


@define_instruction(types.void, types.intp)
def prefetch_line(emitter: Emitter, source: ir.Value) -> None:
    """Prefetch the cache line at `source`, which may be an invalid address."""
    emitter.prefetch_line(emitter.get_pointer(source))


@define_instruction(vector, types.float32, vector, vector)
def multiply_add(emitter: Emitter, weight: ir.Value, value: ir.Value, total: ir.Value) -> ir.Value:
    """Return `weight * value + total`, for a scalar `weight`."""
    return emitter.multiply_add(emitter.splat_scalar(weight), value, total)


@define_instruction(vector, vector, vector)
def select_maximum(emitter: Emitter, a: ir.Value, b: ir.Value) -> ir.Value:
    """Return the lane-wise maximum, or `a` where either operand is NaN."""
    return emitter.select_lanes(a, "<", b, b, a)


@define_instruction(vector, vector, vector)
def select_where_positive(emitter: Emitter, condition: ir.Value, value: ir.Value) -> ir.Value:
    """Return `value` in the lanes where `condition` is positive, and zero in the others."""
    return emitter.select_lanes(condition, ">", emitter.splat_scalar(0), value, emitter.splat_scalar(0))
