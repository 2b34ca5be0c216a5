"""What each pure op of the `llvm` dialect computes, for all threads at once.

A scalar is an array with an element for each thread, or with one for all. A vector has its lanes on a first
axis. Integers are signed, and an i1 is a bool.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import llvm
from xdsl.ir import Attribute, Operation

from xtir.backends.cuda.convert import LIBDEVICE
from xtir.dialects import dtypes, llvmx, scalar
from xtir.dialects.errors import XtirError
from xtir.dialects.executor.operations import compute

Function = Callable[..., Any]


class Pointer(NamedTuple):
    region: Any
    offset: Any
    """In bytes."""


@cache
def numpy_type(type: Attribute) -> np.dtype[Any]:
    return dtypes.of(type).numpy


def _unsigned(value: Any) -> Any:
    return value.view(f"u{value.itemsize}")


def _as_unsigned(function: Function) -> Function:
    return lambda a, b: function(_unsigned(a), _unsigned(b)).view(a.dtype)


def _on_bits(function: Function) -> Function:
    """An i1 has the arithmetic of integers modulo two."""
    return lambda a, b: function(-a.astype(np.int8), -b.astype(np.int8)) & 1 != 0


_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_BINARY: dict[str, Function] = {
    **_LOGIC,
    **dict.fromkeys(("add", "fadd"), np.add),
    **dict.fromkeys(("sub", "fsub"), np.subtract),
    **dict.fromkeys(("mul", "fmul"), np.multiply),
    **{"fdiv": np.divide, "fneg": np.negative, "shl": np.left_shift, "ashr": np.right_shift, "srem": np.fmod},
    "sdiv": lambda a, b: (a - np.fmod(a, b)) // b,
    **{
        name: _as_unsigned(f)
        for name, f in (("udiv", np.floor_divide), ("urem", np.mod), ("lshr", np.right_shift))
    },
}
_INTRINSICS = {
    **{"smax": "arith.maxsi", "smin": "arith.minsi", "umax": "arith.maxui", "umin": "arith.minui"},
    **{"maximum": "arith.maximumf", "minimum": "arith.minimumf", "fabs": "math.absf", "fmuladd": "math.fma"},
    **{"fptosi": "arith.fptosi", "fptoui": "arith.fptoui", "ldexp": "tirx.ldexp"},
    **{
        name: f"math.{name}"
        for name in ("sqrt", "floor", "ceil", "trunc", "roundeven", "copysign", "ctpop", "ctlz")
    },
}
_CONVERSIONS = {
    "trunc": "arith.trunci",
    "zext": "arith.extui",
    "sext": "arith.extsi",
    "uitofp": "arith.uitofp",
}


def rows(value: Any, count: int) -> Any:
    """A scalar or a vector with a row for each of `count` threads."""
    value = value.reshape(-1, value.shape[-1])
    return np.ascontiguousarray(np.broadcast_to(value, (len(value), count)).T)


def from_rows(data: Any, type: Attribute) -> Any:
    data = data.view(numpy_type(type))
    return np.ascontiguousarray(data.T) if dtypes.lanes(type) else data[:, 0]


def _stacked(parts: Any) -> Any:
    return np.stack(np.broadcast_arrays(*parts))


def _insert(vector: Any, value: Any, position: Any) -> Any:
    result = np.empty((len(vector), max(vector.shape[1], len(value))), vector.dtype)
    result[:] = vector
    result[position[0]] = value
    return result


def _shuffle(op: llvm.ShuffleVectorOp) -> Function:
    picks, lanes = list(op.mask.iter_values()), dtypes.lanes(op.operands[0].type)
    if not any(picks):
        return lambda a, _: np.broadcast_to(a[:1], (len(picks), a.shape[1]))
    return lambda a, b: _stacked([a[pick] if pick < lanes else b[pick - lanes] for pick in picks])


def _select(condition: Any, a: Any, b: Any) -> Any:
    if not isinstance(a, Pointer):
        return np.where(condition, a, b)
    if a.region is not b.region:
        raise XtirError("the GPU executor cannot choose between pointers into two buffers")
    return Pointer(a.region, np.where(condition, a.offset, b.offset))


def _element_pointer(op: llvm.GEPOp) -> Function:
    size = np.array([dtypes.of(op.elem_type).bytes], np.int64)
    if len(op.operands) > 1:
        return lambda base, count: Pointer(base.region, base.offset + count * size)
    distance = size * next(iter(op.rawConstantIndices.iter_values()))
    return lambda base: Pointer(base.region, base.offset + distance)


def _compare(op: Any) -> Function:
    name = "arith.cmpf" if isinstance(op, llvmx.FCmpOp) else "arith.cmpi"
    predicate = scalar.PREDICATES[name][op.predicate.value.data]
    if name == "arith.cmpi" and predicate[0] != "u" and dtypes.of(op.lhs.type).bits > 1:
        return getattr(operator, predicate[-2:])
    return lambda a, b: compute(name, predicate, [a, b], dtypes.BOOL)


def _call(op: Any) -> Function | None:
    result = dtypes.of(op.results[0].type) if op.results else None
    if isinstance(op, llvm.CallOp):
        name = op.callee.string_value().removeprefix(LIBDEVICE) if op.callee else ""
        opcode = scalar.FUNCTIONS.get(name.removesuffix("f") if result is dtypes.FLOAT32 else name)
    elif (name := op.intrin.data.split(".")[1]) == "stepvector":
        return lambda: np.arange(dtypes.lanes(op.results[0].type), dtype=numpy_type(op.results[0].type))[
            :, None
        ]
    else:
        opcode = _INTRINSICS.get(name)
    return None if opcode is None or result is None else lambda *given: compute(opcode, None, given, result)


def function_of(op: Operation) -> Function | None:
    """None if the op is not a pure one that the executor knows."""
    name, type = op.name.partition(".")[2], op.results[0].type if op.results else None
    if type is None:
        return None
    if name in _BINARY:
        return _on_bits(_BINARY[name]) if dtypes.of(type).bits == 1 and name not in _LOGIC else _BINARY[name]
    match op:
        case llvm.ConstantOp() | llvm.UndefOp():
            number: Any = op.value.value.data if isinstance(op, llvm.ConstantOp) else 0  # pyright: ignore[reportAttributeAccessIssue]
            value = np.full((dtypes.lanes(type), 1) if dtypes.lanes(type) else 1, number).astype(
                numpy_type(type)
            )
            return lambda: value
        case llvmx.ConvertOp():
            opcode, result = _CONVERSIONS.get(op.instruction.data, "arith.sitofp"), dtypes.of(type)
            return lambda value: compute(opcode, None, [value], result)
        case llvm.BitcastOp() if dtypes.lanes(type) == dtypes.lanes(op.operands[0].type):
            return lambda value: value.view(numpy_type(type))
        case llvm.BitcastOp():
            return lambda value: from_rows(rows(value, value.shape[-1]), type)
        case llvm.ICmpOp() | llvmx.FCmpOp():
            return _compare(op)
        case llvm.CallOp() | llvm.CallIntrinsicOp():
            return _call(op)
        case llvm.GEPOp():
            return _element_pointer(op)
        case llvm.ShuffleVectorOp():
            return _shuffle(op)
        case llvm.ExtractValueOp():
            return operator.itemgetter(next(iter(op.position.iter_values())))
    return {
        llvmx.SelectOp: _select,
        llvm.InsertElementOp: _insert,
        llvmx.ExtractElementOp: lambda vector, position: vector[position[0]],
    }.get(op.__class__)
