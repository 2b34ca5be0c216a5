"""The `arith` and `math` ops that xtir computes with, addressed by name on scalars and vectors alike."""

from __future__ import annotations

import math as pymath
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation

from xtir.dialects import tirx
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.tirx.control import string
from xtir.dialects.tirx.vectors import LANEWISE

FUNCTIONS = {
    name: f"math.{name}"
    for name in (
        *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "cbrt", "erf", "tanh"),
        *("sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
        *("floor", "ceil", "trunc", "atan2", "copysign", "fma"),
    )
} | {
    **{"pow": "math.powf", "fabs": "math.absf", "round": "math.roundeven"},
    **{"sigmoid": "tirx.sigmoid", "fmod": "tirx.fmod", "ldexp": "tirx.ldexp"},
}
"""The floating-point functions, by their TVMScript names."""

OPCODES: dict[str, tuple[str | None, str | None, str | None]] = {
    # floats, signed integers, unsigned integers
    "add": ("arith.addf", "arith.addi", "arith.addi"),
    "sub": ("arith.subf", "arith.subi", "arith.subi"),
    "mul": ("arith.mulf", "arith.muli", "arith.muli"),
    "div": ("arith.divf", None, None),
    "neg": ("arith.negf", None, None),
    "floordiv": (None, "arith.floordivsi", "arith.divui"),
    "floormod": (None, "tirx.floormod", "arith.remui"),
    "truncdiv": (None, "arith.divsi", "arith.divui"),
    "truncmod": (None, "arith.remsi", "arith.remui"),
    "min": ("arith.minimumf", "arith.minsi", "arith.minui"),
    "max": ("arith.maximumf", "arith.maxsi", "arith.maxui"),
    "and": (None, "arith.andi", "arith.andi"),
    "or": (None, "arith.ori", "arith.ori"),
    "xor": (None, "arith.xori", "arith.xori"),
    "shl": (None, "arith.shli", "arith.shli"),
    "shr": (None, "arith.shrsi", "arith.shrui"),
}
"""The ops for each kind of arithmetic."""

_ARITHMETIC = (
    *("addf", "subf", "mulf", "divf", "negf", "maximumf", "minimumf"),
    *("addi", "subi", "muli", "divsi", "divui", "floordivsi", "remsi", "remui"),
    *("maxsi", "minsi", "maxui", "minui", "andi", "ori", "xori", "shli", "shrsi", "shrui"),
)
_INTEGER = ("math.ctpop", "math.ctlz", "tirx.floormod")
_KNOWN = {op.name: op for dialect in (arith.Arith, math.Math, tirx.TIRX) for op in dialect.operations}
OPS = {
    name: _KNOWN[name]
    for name in (*(f"arith.{n}" for n in _ARITHMETIC), *LANEWISE, *FUNCTIONS.values(), *_INTEGER)
}
"""Every op that is applied lane by lane."""

PREDICATES = {
    "arith.cmpi": list(arith.CMPI_COMPARISON_OPERATIONS),
    "arith.cmpf": list(arith.CMPF_COMPARISON_OPERATIONS),
}


def opcode_for(op: str, type: DType) -> str | None:
    on_floats, on_signed, on_unsigned = OPCODES[op]
    if type.is_float:
        return on_floats
    if type.kind == "int":
        return on_signed
    return on_unsigned


def opcode(op: Operation) -> str:
    """The name of the op, looking through `tirx.lanewise`."""
    return op.opcode.data if isinstance(op, tirx.LanewiseOp) else op.name


def predicate_of(op: Operation) -> str | None:
    """The predicate of a comparison, such as "slt"."""
    found = op.properties.get("predicate")
    return PREDICATES[opcode(op)][found.value.data] if isinstance(found, IntegerAttr) else None


@cache
def _properties(name: str, predicate: str | None, wrapped: bool) -> dict[str, Attribute]:
    properties: dict[str, Attribute] = {}
    if predicate is not None:
        properties["predicate"] = IntegerAttr(PREDICATES[name].index(predicate), i64)
    if wrapped:
        return {"opcode": string(name), **properties}
    kind = OPS[name]
    assert issubclass(kind, IRDLOperation)
    defaults = {key: p.default_value for key, p in kind.get_irdl_definition().properties.items()}
    return {key: value for key, value in defaults.items() if value is not None} | properties


def create(
    name: str, operands: Sequence[SSAValue], result: Attribute | None = None, predicate: str | None = None
) -> Operation:
    """The op `name`. `result` is an element type, and defaults to that of the last operand."""
    lanes = dtypes.lanes(operands[-1].type)
    result = dtypes.BOOL.value if predicate else result
    result = dtypes.element(operands[0].type) if name == "tirx.ldexp" else result
    wrapped = bool(lanes) and name in LANEWISE
    return (tirx.LanewiseOp if wrapped else OPS[name]).create(
        operands=operands,
        result_types=[operands[-1].type if result is None else dtypes.vector(result, lanes)],
        properties=_properties(name, predicate, wrapped),
    )


@lru_cache(maxsize=4096)
def _number(text: str, dtype: DType) -> Attribute:
    type: Any = dtype.value
    if not dtype.is_float:
        return IntegerAttr(int(text), type, truncate_bits=True)
    try:
        return FloatAttr(float(text), type)
    except OverflowError:
        return FloatAttr(pymath.copysign(pymath.inf, float(text)), type)


def constant(value: float, dtype: DType) -> arith.ConstantOp:
    """An `arith.constant`: a float is rounded to `dtype`, an integer wraps."""
    attribute = _number(repr(float(value) if dtype.is_float else int(value)), dtype)
    return arith.ConstantOp.create(result_types=[dtype.value], properties={"value": attribute})


def constant_value(value: SSAValue) -> Any:
    """The number in a constant or in a broadcast of one, or None. Integers are signed, and true is 1."""
    owner = value.owner
    if isinstance(owner, tirx.BroadcastOp):
        return constant_value(owner.operands[0])
    if isinstance(owner, arith.ConstantOp) and isinstance(number := owner.value, IntegerAttr | FloatAttr):
        return abs(number.value.data) if value.type == dtypes.BOOL.value else number.value.data
    return None


def identity(combiner: str, dtype: DType) -> float:
    """The value that `combiner` leaves its other operand unchanged by."""
    half = 1 << dtype.bits - 1
    return {
        "arith.addf": 0.0, "arith.mulf": 1.0, "arith.maximumf": -pymath.inf, "arith.minimumf": pymath.inf,
        "arith.addi": 0, "arith.muli": 1, "arith.maxsi": -half, "arith.minsi": half - 1,
        "arith.maxui": 0, "arith.minui": -1, "arith.andi": -1, "arith.ori": 0, "arith.xori": 0,
    }[combiner]  # fmt: skip


def neutral(combiner: str, dtype: DType) -> float:
    """As `identity`, for a partial result: adding +0.0 would turn a sum of negative zeros positive."""
    return -0.0 if combiner == "arith.addf" else identity(combiner, dtype)
