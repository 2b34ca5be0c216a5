"""The `arith` and `math` ops that xtir computes with, addressed by name on scalars and vectors alike."""

from __future__ import annotations

import math as pymath
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, cast

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import AnyFloat, FloatAttr, IntegerAttr, IntegerType, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation

from xtir.dialects import tirx
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.tirx.control import string
from xtir.dialects.tirx.vectors import LANEWISE

_SAME_NAME_IN_MATH = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "cbrt", "erf", "tanh"),
    *("sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
    *("floor", "ceil", "trunc", "atan2", "copysign", "fma"),
)
FUNCTIONS = {
    **{name: f"math.{name}" for name in _SAME_NAME_IN_MATH},
    "pow": "math.powf",
    "fabs": "math.absf",
    "round": "math.roundeven",
    "sigmoid": "tirx.sigmoid",
    "fmod": "tirx.fmod",
    "ldexp": "tirx.ldexp",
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
    if isinstance(op, tirx.LanewiseOp):
        return op.opcode.data
    return op.name


def predicate_of(op: Operation) -> str | None:
    """The predicate of a comparison, such as "slt"."""
    found = op.properties.get("predicate")
    if not isinstance(found, IntegerAttr):
        return None
    return PREDICATES[opcode(op)][found.value.data]


@cache
def _properties(name: str, predicate: str | None, wrapped: bool) -> dict[str, Attribute]:
    properties: dict[str, Attribute] = {}
    if predicate is not None:
        properties["predicate"] = IntegerAttr(PREDICATES[name].index(predicate), i64)
    if wrapped:
        return {"opcode": string(name), **properties}
    kind = OPS[name]
    assert issubclass(kind, IRDLOperation)
    defaults: dict[str, Attribute] = {}
    for key, declared in kind.get_irdl_definition().properties.items():
        if declared.default_value is not None:
            defaults[key] = declared.default_value
    return defaults | properties


def create(
    name: str, operands: Sequence[SSAValue], result: Attribute | None = None, predicate: str | None = None
) -> Operation:
    """The op `name`. `result` is an element type, and defaults to that of the last operand."""
    lanes = dtypes.lanes(operands[-1].type)
    if predicate:
        result = dtypes.BOOL.value
    elif name == "tirx.ldexp":
        result = dtypes.element(operands[0].type)
    result_type = operands[-1].type
    if result is not None:
        result_type = dtypes.vector(result, lanes)
    wrapped = bool(lanes) and name in LANEWISE
    kind = tirx.LanewiseOp if wrapped else OPS[name]
    properties = _properties(name, predicate, wrapped)
    return kind.create(operands=operands, result_types=[result_type], properties=properties)


@lru_cache(maxsize=4096)
def _number(text: str, dtype: DType) -> Attribute:
    """The key is text, since -0.0 equals 0.0 and NaN equals nothing."""
    if not dtype.is_float:
        return IntegerAttr(int(text), cast(IntegerType, dtype.value), truncate_bits=True)
    type = cast(AnyFloat, dtype.value)
    try:
        return FloatAttr(float(text), type)
    except OverflowError:
        return FloatAttr(pymath.copysign(pymath.inf, float(text)), type)


def constant(value: float, dtype: DType) -> arith.ConstantOp:
    """An `arith.constant`: a float is rounded to `dtype`, an integer wraps."""
    number = float(value) if dtype.is_float else int(value)
    attribute = _number(repr(number), dtype)
    return arith.ConstantOp.create(result_types=[dtype.value], properties={"value": attribute})


def constant_value(value: SSAValue) -> Any:
    """The number in a constant or in a broadcast of one, or None. Integers are signed, and true is 1."""
    owner = value.owner
    if isinstance(owner, tirx.BroadcastOp):
        return constant_value(owner.operands[0])
    if not isinstance(owner, arith.ConstantOp) or not isinstance(owner.value, IntegerAttr | FloatAttr):
        return None
    number = owner.value.value.data
    if value.type == dtypes.BOOL.value:
        return abs(number)
    return number


def identity(combiner: str, dtype: DType) -> float:
    """The value that `combiner` leaves its other operand unchanged by."""
    half = 1 << (dtype.bits - 1)
    identities = {
        "arith.addf": 0.0,
        "arith.mulf": 1.0,
        "arith.maximumf": -pymath.inf,
        "arith.minimumf": pymath.inf,
        "arith.addi": 0,
        "arith.muli": 1,
        "arith.maxsi": -half,
        "arith.minsi": half - 1,
        "arith.maxui": 0,
        "arith.minui": -1,
        "arith.andi": -1,
        "arith.ori": 0,
        "arith.xori": 0,
    }
    return identities[combiner]


def neutral(combiner: str, dtype: DType) -> float:
    """As `identity`, for a partial result: adding +0.0 would turn a sum of negative zeros positive."""
    return -0.0 if combiner == "arith.addf" else identity(combiner, dtype)
