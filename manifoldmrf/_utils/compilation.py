"""The numba decorators for sequential kernels, and SIMD intrinsics for their loops over labels or knots.

LLVM's own vectorizer spends more on entering a loop over 16 labels than on running it. With arrays padded
to whole vectors, explicit ones need no such preamble. LLVM maps them to the processor's instructions.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from manifoldmrf._utils.kernel_cache import enable_cache
from manifoldmrf._utils.kernel_compiler import create_compiler_class

Decorator = Callable[[Callable[..., Any]], Any]


class Decorators(NamedTuple):
    kernel: Decorator
    """For functions that Python calls."""
    allocating: Decorator
    """For functions that Python calls and that allocate arrays."""
    inner: Decorator
    """For functions that only kernels call."""
    inlined: Decorator
    """For functions that kernels call in their innermost loops."""


def create_decorators(*fastmath: str, vectorize: bool = True, unroll: bool = True) -> Decorators:
    """The decorators with these LLVM `fastmath` flags. No function inherits its caller's flags.

    `vectorize` and `unroll` enable LLVM's loop transformations in a `kernel` and its callees.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": set(fastmath) or False}
    options |= {"no_cfunc_wrapper": True, "pipeline_class": create_compiler_class(vectorize, unroll)}
    # Most kernels allocate nothing, so they can do without reference counts, which would dominate small calls.
    options_without_runtime: dict[str, Any] = options | {"_nrt": False}
    internal_options: dict[str, Any] = options_without_runtime | {"no_cpython_wrapper": True}
    return Decorators(
        lambda function: enable_cache(numba.njit(**options_without_runtime)(function)),
        lambda function: enable_cache(numba.njit(**options)(function)),
        numba.njit(**internal_options),
        numba.njit(forceinline=True, **internal_options),
    )


kernel, allocating_kernel, internal_function, inline_function = create_decorators()
compact_kernel = create_decorators(unroll=False).kernel
"""A `kernel` whose loops gain from vectorization but not from unrolling. LLVM compiles it in 60% of the time."""
scalar_kernel = create_decorators(vectorize=False, unroll=False).kernel
"""A `kernel` whose loops are short, branch or use explicit vectors. LLVM compiles it in about half the time."""
_intrinsic: Decorator = intrinsic

FLOAT64_LANES = 4
"""The length of a vector of float64."""
FLOAT32_LANES = 16
"""The length of a vector of float32."""
_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self, element: Any, layout: Any) -> None:
        super().__init__(f"manifoldmrf.vector({element})")
        self.element, self.layout = element, layout


_VECTORS = {
    types.float64: _VectorType(types.float64, ir.VectorType(ir.DoubleType(), FLOAT64_LANES)),
    types.float32: _VectorType(types.float32, ir.VectorType(ir.FloatType(), FLOAT32_LANES)),
}
register_model(_VectorType)(
    lambda manager, vector_type: models.PrimitiveModel(manager, vector_type, vector_type.layout)
)


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _VECTORS[array.dtype].layout.as_pointer())


def _emit_select(builder: Any, comparison: str, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, first, second), first, second)


def _emit_shuffle(builder: Any, vector: Any, source: Callable[[int], int]) -> Any:
    count = vector.type.count
    order = [source(lane) % count for lane in range(count)]
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, count), order))


def _get_lane_bits(vector: Any) -> list[int]:
    return [1 << bit for bit in range(vector.type.count.bit_length() - 1)]


@_intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at array[index], of a flat contiguous array."""
    vector_type = _VECTORS[array.dtype]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _emit_address(context, builder, signature, values)
        return builder.load(address, align=array.dtype.bitwidth // 8, typ=vector_type.layout)

    return vector_type(array, types.int64), emit


@_intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector from array[index] on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _emit_address(context, builder, signature, values)
        builder.store(values[2], address, align=array.dtype.bitwidth // 8)

    return types.void(array, types.int64, _VECTORS[array.dtype]), emit


@_intrinsic
def broadcast_scalar(_: Any, number: Any) -> Any:
    """One number in every lane."""
    vector_type = _VECTORS.get(number, _VECTORS[types.float64])

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_shuffle(
            builder, builder.insert_element(vector_type.layout(None), values[0], _INDEX(0)), lambda _: 0
        )

    return vector_type(vector_type.element), emit


@_intrinsic
def select_minimum(_: Any, first: Any, second: Any) -> Any:
    """The minimum, lane by lane."""
    return first(first, first), lambda context, builder, signature, values: _emit_select(
        builder, "<", *values
    )


@_intrinsic
def select_maximum(_: Any, first: Any, second: Any) -> Any:
    """The maximum, lane by lane."""
    return first(first, first), lambda context, builder, signature, values: _emit_select(
        builder, ">", *values
    )


@_intrinsic
def reduce_min(_: Any, vector: Any) -> Any:
    """The minimum over the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        partial = values[0]
        for bit in reversed(_get_lane_bits(partial)):
            partial = _emit_select(builder, "<", partial, _emit_shuffle(builder, partial, bit.__xor__))
        return builder.extract_element(partial, _INDEX(0))

    return vector.element(vector), emit


@_intrinsic
def rotate_lanes(_: Any, vector: Any, lanes: Any) -> Any:
    """Lane k takes the value of lane k + `lanes`, cyclically. With a constant it is one instruction."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result, amount = values
        for bit in _get_lane_bits(result):
            is_set = builder.icmp_unsigned("!=", builder.and_(amount, amount.type(bit)), amount.type(0))
            result = builder.select(is_set, _emit_shuffle(builder, result, bit.__add__), result)
        return result

    return vector(vector, types.int64), emit


@_intrinsic
def evaluate_polynomial(_: Any, coefficients: Any, argument: Any) -> Any:
    """Estrin's scheme on a tuple of `coefficients`, lowest degree first. It has a lower latency than Horner's."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms, power = cgutils.unpack_tuple(builder, values[0]), values[1]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            terms = [builder.fadd(low, builder.fmul(high, power)) for low, high in pairs] + terms[
                len(terms) // 2 * 2 :
            ]
            power = builder.fmul(power, power)
        return terms[0]

    return types.float64(coefficients, types.float64), emit


def _define_operator(operation: Any, instruction: str) -> None:
    def infer_result_type(first: Any, second: Any) -> Any:
        return first if isinstance(first, _VectorType) and first == second else None

    type_callable(operation)(lambda _: infer_result_type)
    lower_builtin(operation, _VectorType, _VectorType)(
        lambda context, builder, signature, values: getattr(builder, instruction)(*values)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
