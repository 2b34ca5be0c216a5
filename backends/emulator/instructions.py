"""What each pure op of the `llvm` dialect computes, for all threads at once.

A scalar is an array with an element for each thread, or with one for all. A vector has its lanes on a first
axis. Integers are signed, and an i1 is a bool.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import llvm
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Attribute, Operation

from xtir.backends.cuda.ptx import LIBDEVICE
from xtir.backends.emulator.memory import CheckedMemory, Registers
from xtir.dialects import llvmx
from xtir.dialects.executor.operations import Array, compute
from xtir.dialects.kernels import scalar
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError

ThreadValues = Any
"""An SSA value in all the threads: an array, a `Pointer`, or for a struct a tuple of arrays."""
Computation = Callable[..., ThreadValues]


class Pointer(NamedTuple):
    region: CheckedMemory | Registers
    offset: Array
    """In bytes."""


@cache
def numpy_type(type: Attribute) -> np.dtype:
    return dtypes.of(type).numpy


def _unsigned(value: Array) -> Array:
    return value.view(f"u{value.itemsize}")


def _as_unsigned(function: Computation) -> Computation:
    return lambda a, b: function(_unsigned(a), _unsigned(b)).view(a.dtype)


def _on_bits(function: Computation) -> Computation:
    """An i1 has the arithmetic of integers modulo two."""
    return lambda a, b: function(-a.astype(np.int8), -b.astype(np.int8)) & 1 != 0


_LOGIC: dict[type[Operation], Computation] = {
    llvm.AndOp: np.bitwise_and,
    llvm.OrOp: np.bitwise_or,
    llvm.XOrOp: np.bitwise_xor,
}
_ARITHMETIC: dict[type[Operation], Computation] = {
    llvm.AddOp: np.add,
    llvm.SubOp: np.subtract,
    llvm.MulOp: np.multiply,
    llvm.SDivOp: lambda a, b: (a - np.fmod(a, b)) // b,
    llvm.SRemOp: np.fmod,
    llvm.UDivOp: _as_unsigned(np.floor_divide),
    llvm.URemOp: _as_unsigned(np.mod),
    llvm.ShlOp: np.left_shift,
    llvm.AShrOp: np.right_shift,
    llvm.LShrOp: _as_unsigned(np.right_shift),
    llvm.FAddOp: np.add,
    llvm.FSubOp: np.subtract,
    llvm.FMulOp: np.multiply,
    llvm.FDivOp: np.divide,
    llvm.FNegOp: np.negative,
}
_INTRINSICS = {
    "smax": "arith.maxsi", "smin": "arith.minsi", "umax": "arith.maxui", "umin": "arith.minui",
    "maximum": "arith.maximumf", "minimum": "arith.minimumf", "fabs": "math.absf", "fmuladd": "math.fma",
    "fptosi": "arith.fptosi", "fptoui": "arith.fptoui", "ldexp": "tirx.ldexp", "sqrt": "math.sqrt",
    "floor": "math.floor", "ceil": "math.ceil", "trunc": "math.trunc", "roundeven": "math.roundeven",
    "copysign": "math.copysign", "ctpop": "math.ctpop", "ctlz": "math.ctlz",
}  # fmt: skip
_CONVERSIONS = {
    "trunc": "arith.trunci",
    "zext": "arith.extui",
    "sext": "arith.extsi",
    "uitofp": "arith.uitofp",
}
"""`compute` does the other conversions as it does `arith.sitofp`."""


def rows(value: Array, count: int) -> Array:
    """A scalar or a vector with a row for each of `count` threads."""
    value = value.reshape(-1, value.shape[-1])
    return np.ascontiguousarray(np.broadcast_to(value, (len(value), count)).T)


def from_rows(data: Array, type: Attribute) -> Array:
    data = data.view(numpy_type(type))
    if dtypes.lanes(type):
        return np.ascontiguousarray(data.T)
    return data[:, 0]


def stacked(lanes: Sequence[Array]) -> Array:
    return np.stack(np.broadcast_arrays(*lanes))


def _insert(vector: Array, value: Array, position: Array) -> Array:
    result = np.empty((len(vector), max(vector.shape[1], len(value))), vector.dtype)
    result[:] = vector
    result[position[0]] = value
    return result


def _extract(vector: Array, position: Array) -> Array:
    return vector[position[0]]


def _select(condition: Array, a: ThreadValues, b: ThreadValues) -> ThreadValues:
    if not isinstance(a, Pointer):
        return np.where(condition, a, b)
    if a.region is not b.region:
        raise XtirError("the GPU executor cannot choose between pointers into two buffers")
    return Pointer(a.region, np.where(condition, a.offset, b.offset))


def _filled(number: float, type: Attribute) -> Computation:
    shape = (dtypes.lanes(type), 1) if dtypes.lanes(type) else (1,)
    value = np.full(shape, number).astype(numpy_type(type))
    return lambda: value


def _constant(op: llvm.ConstantOp) -> Computation:
    assert isinstance(op.value, IntegerAttr | FloatAttr)
    return _filled(op.value.value.data, op.result.type)


def _undefined(op: llvm.UndefOp) -> Computation:
    return _filled(0, op.results[0].type)


def _as_op(opcode: str | None, op: Operation) -> Computation | None:
    """What the reference executor computes for `opcode`."""
    if opcode is None:
        return None
    result = dtypes.of(op.results[0].type)
    return lambda *operands: compute(opcode, None, operands, result)


def _convert(op: llvmx.ConvertOp) -> Computation | None:
    return _as_op(_CONVERSIONS.get(op.instruction.data, "arith.sitofp"), op)


def _bitcast(op: llvm.BitcastOp) -> Computation:
    type = op.results[0].type
    if dtypes.lanes(type) == dtypes.lanes(op.operands[0].type):
        return lambda value: value.view(numpy_type(type))
    return lambda value: from_rows(rows(value, value.shape[-1]), type)


def _shuffle(op: llvm.ShuffleVectorOp) -> Computation:
    picks = list(op.mask.iter_values())
    if not any(picks):
        return lambda a, _: np.broadcast_to(a[:1], (len(picks), a.shape[1]))

    def pick_lanes(a: Array, b: Array) -> Array:
        lanes = [*a, *b]
        return stacked([lanes[pick] for pick in picks])

    return pick_lanes


def _field(op: llvm.ExtractValueOp) -> Computation:
    return operator.itemgetter(op.position.get_values()[0])


def _element_pointer(op: llvm.GEPOp) -> Computation:
    size = np.array([dtypes.of(op.elem_type).bytes], np.int64)
    if len(op.operands) > 1:
        return lambda base, count: Pointer(base.region, base.offset + count * size)
    distance = size * op.rawConstantIndices.get_values()[0]
    return lambda base: Pointer(base.region, base.offset + distance)


def _compare(op: llvm.ICmpOp | llvmx.FCmpOp) -> Computation:
    name = "arith.cmpf" if isinstance(op, llvmx.FCmpOp) else "arith.cmpi"
    predicate = scalar.PREDICATES[name][op.predicate.value.data]
    is_plain = name == "arith.cmpi" and not predicate.startswith("u") and dtypes.of(op.lhs.type).bits > 1
    if is_plain:
        return getattr(operator, predicate[-2:])
    return lambda a, b: compute(name, predicate, [a, b], dtypes.BOOL)


def _library_call(op: llvm.CallOp) -> Computation | None:
    if op.callee is None:
        return None
    name = op.callee.string_value().removeprefix(LIBDEVICE)
    if dtypes.of(op.results[0].type) is dtypes.FLOAT32:
        name = name.removesuffix("f")
    return _as_op(scalar.FUNCTIONS.get(name), op)


def _intrinsic(op: llvm.CallIntrinsicOp) -> Computation | None:
    name = op.intrin.data.split(".")[1]
    if name != "stepvector":
        return _as_op(_INTRINSICS.get(name), op)
    type = op.results[0].type
    return lambda: np.arange(dtypes.lanes(type), dtype=numpy_type(type))[:, np.newaxis]


_FIXED: dict[type[Operation], Computation] = {
    **_LOGIC,
    **_ARITHMETIC,
    llvmx.SelectOp: _select,
    llvm.InsertElementOp: _insert,
    llvmx.ExtractElementOp: _extract,
}
"""These compute the same whatever their types and properties."""
_PREPARED: dict[type[Operation], Callable[[Any], Computation | None]] = {
    llvm.ConstantOp: _constant,
    llvm.UndefOp: _undefined,
    llvmx.ConvertOp: _convert,
    llvm.BitcastOp: _bitcast,
    llvm.ShuffleVectorOp: _shuffle,
    llvm.ExtractValueOp: _field,
    llvm.GEPOp: _element_pointer,
    llvm.ICmpOp: _compare,
    llvmx.FCmpOp: _compare,
    llvm.CallOp: _library_call,
    llvm.CallIntrinsicOp: _intrinsic,
}


def computation_of(op: Operation) -> Computation | None:
    """None if the op is not a pure one that the executor knows."""
    kind = type(op)
    if not op.results:
        return None
    if kind in _ARITHMETIC and dtypes.of(op.results[0].type).bits == 1:
        return _on_bits(_ARITHMETIC[kind])
    if kind in _PREPARED:
        return _PREPARED[kind](op)
    return _FIXED.get(kind)
