"""The expressions that make vectors, and that regroup their lanes or their bits."""

from __future__ import annotations

import numbers
from collections.abc import Sequence

from xtir.dialects.support.dtypes import BOOL
from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.attributes import plain
from xtir.script.ir_builder.tirx.expr import (
    DTypeLike,
    Operand,
    PrimExpr,
    constant,
    convert,
    split_dtype,
    unified,
)


def checked_lanes(lanes: object) -> int:
    lanes = plain(lanes)
    if not isinstance(lanes, numbers.Integral) or not 1 <= int(lanes) <= 1024:
        raise ScriptError("a vector needs a constant number of lanes from 1 to 1024")
    return int(lanes)


def make_ramp(base: Operand, stride: Operand, lanes: object) -> PrimExpr:
    """The vector `base, base + stride, ...`."""
    start = convert(base)
    return PrimExpr("ramp", [start, convert(stride)], start.type, checked_lanes(lanes))


def Broadcast(value: Operand, lanes: object) -> PrimExpr:
    operand = convert(value)
    if operand.lanes:
        raise ScriptError(f"only a scalar can be broadcast, but this is a {operand.dtype}")
    return PrimExpr("broadcast", [operand], operand.type, checked_lanes(lanes))


def Shuffle(vectors: Sequence[Operand], indices: Sequence[int]) -> PrimExpr:
    """Lanes picked from vectors and scalars that are laid end to end. One index gives a scalar."""
    if not vectors:
        raise ScriptError("T.Shuffle takes at least one vector")
    operands = unified(vectors)
    picks = [plain(index) for index in indices]
    total = sum(operand.lanes or 1 for operand in operands)
    if not all(isinstance(pick, numbers.Integral) and 0 <= int(pick) < total for pick in picks):
        raise ScriptError(f"the indices of this T.Shuffle are constants from 0 to {total - 1}")
    lanes = checked_lanes(len(picks))
    return PrimExpr(
        "shuffle", [*operands, list(map(int, picks))], operands[0].type, lanes if lanes > 1 else 0
    )


def vectorlow(dtype: DTypeLike, vector: Operand) -> PrimExpr:
    """The first half of the lanes."""
    return Shuffle([vector], range(convert(vector).lanes // 2))


def vectorhigh(dtype: DTypeLike, vector: Operand) -> PrimExpr:
    """The second half of the lanes."""
    lanes = convert(vector).lanes
    return Shuffle([vector], range(lanes // 2, lanes))


def vectorcombine(dtype: DTypeLike, low: Operand, high: Operand) -> PrimExpr:
    return Shuffle([low, high], range(sum(convert(half).lanes or 1 for half in (low, high))))


def reinterpret(dtype: DTypeLike, value: Operand) -> PrimExpr:
    """The same bits as another type. The first lane has the lowest ones."""
    operand = convert(value)
    if dtype == "handle" and operand.op == "const":  # the value of an attribute that needs none
        return operand
    type, lanes = split_dtype(dtype)
    if operand.type.bits == type.bits:
        if operand.op == "const" and not operand.type.is_float and not type.is_float:
            return constant(operand.args[0], type)
        return PrimExpr("reinterpret", [operand], type)
    if BOOL in (type, operand.type) or type.bits * (lanes or 1) != operand.type.bits * (operand.lanes or 1):
        raise ScriptError(
            f"{operand.dtype} and {dtype} differ in size, so one cannot be reinterpreted as the other"
        )
    return PrimExpr("reinterpret", [operand], type, lanes if lanes > 1 else 0)
