"""Numba intrinsics for float32 SIMD vectors, for inner loops that LLVM does not register-block automatically.

An `offset` is an element index into a C-contiguous float32 array, as if the array were flattened. Vectors support
`+`, `-` and `*`.
"""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from halfstar.utils.arrays import Array

_CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _CPU_FEATURES else 8  # float32 elements per vector
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_LLVM_INT32 = ir.IntType(32)
_FASTMATH_FLAGS = ("contract", "nsz")


def allocate_aligned_zeros(row_count: int, column_count: int) -> Array:
    """Return a float32 zero matrix aligned to 64 bytes, with `column_count` rounded up to a multiple of `LANES`."""
    padded_width = -(-column_count // LANES) * LANES
    element_count = row_count * padded_width
    buffer = np.zeros(element_count + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + element_count].reshape(row_count, padded_width)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_vector_type = _VectorType()


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


register_model(_VectorType)(_VectorModel)


def _emit_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit a pointer to element `args[1]` of the array `args[0]`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.intp)])


def _emit_shuffle(builder: Any, vector: Any, lane_indices: Iterable[int]) -> Any:
    mask = list(lane_indices)
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_LLVM_INT32, len(mask)), mask))


def _is_contiguous_float32(array_type: Any) -> bool:
    return bool(array_type.dtype == types.float32 and array_type.layout == "C")


def _load_vector(_: Any, array: Any, offset: Any) -> Any:
    """Load `LANES` elements of `array`, starting at `offset`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_emit_address(context, builder, signature, args), _LLVM_VECTOR.as_pointer())
        return builder.load(address, align=4)

    return (_vector_type(array, offset), emit_code) if _is_contiguous_float32(array) else None


def _store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Store `vector` in `array`, starting at `offset`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_emit_address(context, builder, signature, args), _LLVM_VECTOR.as_pointer())
        builder.store(args[2], address, align=4)

    return (types.void(array, offset, vector), emit_code) if _is_contiguous_float32(array) else None


def _prefetch_line(_: Any, array: Any, offset: Any) -> Any:
    """Prefetch the cache line that holds element `offset` of `array`. An out-of-bounds `offset` is safe."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _LLVM_INT32, _LLVM_INT32, _LLVM_INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        address = builder.bitcast(_emit_address(context, builder, signature, args), cgutils.voidptr_t)
        # The constants select a read, maximum locality and the data cache.
        builder.call(function, [address, _LLVM_INT32(0), _LLVM_INT32(3), _LLVM_INT32(1)])

    return types.void(array, offset), emit_code


def _broadcast_scalar(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = context.cast(builder, args[0], scalar, types.float32)
        vector = builder.insert_element(_LLVM_VECTOR(ir.Undefined), value, _LLVM_INT32(0))
        return _emit_shuffle(builder, vector, [0] * LANES)

    return _vector_type(scalar), emit_code


def _sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`, by pairwise reduction."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        partial_sums = args[0]
        half_width = LANES // 2
        while half_width:
            low_half = _emit_shuffle(builder, partial_sums, range(half_width))
            high_half = _emit_shuffle(builder, partial_sums, range(half_width, 2 * half_width))
            partial_sums = builder.fadd(low_half, high_half)
            half_width //= 2
        return builder.extract_element(partial_sums, _LLVM_INT32(0))

    return types.float32(vector), emit_code


def _select_if_less(_: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    """Return `np.where(left < right, if_true, if_false)`. A comparison with NaN is false."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return _vector_type(left, right, if_true, if_false), emit_code


load_vector: Any = intrinsic(_load_vector)
store_vector: Any = intrinsic(_store_vector)
prefetch_line: Any = intrinsic(_prefetch_line)
broadcast_scalar: Any = intrinsic(_broadcast_scalar)
sum_lanes: Any = intrinsic(_sum_lanes)
select_if_less: Any = intrinsic(_select_if_less)


def _register_operator(python_operator: Any, llvm_instruction: str) -> None:
    """Overload the binary `python_operator` for two vectors."""

    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, llvm_instruction)(*args, flags=_FASTMATH_FLAGS)

        return _vector_type(left, right), emit_code

    vector_intrinsic = intrinsic(apply_instruction)

    def select_implementation(left: Any, right: Any) -> Any:
        def apply_operator(left: Any, right: Any) -> Any:
            return vector_intrinsic(left, right)

        return apply_operator if left == _vector_type and right == _vector_type else None

    overload(python_operator)(select_implementation)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
