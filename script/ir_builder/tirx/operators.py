"""The types and functions of TVMScript's expressions."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any, NoReturn

from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from xtir.dialects.core.combiners import COMBINERS
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.scalar import OPCODES, opcode_for
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.target import Target
from xtir.dialects.tirx.dots import check_dot
from xtir.script.ir_builder.tirx import expr
from xtir.script.ir_builder.tirx.expr import (
    DTypeLike,
    Operand,
    PrimExpr,
    Var,
    binary,
    choice,
    constant,
    convert,
    dtype_name,
    split_dtype,
)
from xtir.script.ir_builder.tirx.lanes import (
    Broadcast,
    Shuffle,
    reinterpret,
    vectorcombine,
    vectorhigh,
    vectorlow,
)
from xtir.script.ir_builder.tirx.lowering import Lowering


class TypeName:
    """`T.float32`: an annotation; called on a value, a constant or a cast; called on nothing, a variable."""

    def __init__(self, type: DType, lanes: int = 0) -> None:
        self.type = type
        self.lanes = lanes

    def __call__(self, value: Operand | None = None, *, is_size_var: builtins.bool = False) -> PrimExpr:
        if self.lanes:
            if value is None:
                return Var("", self.type, self.lanes)
            converted = TypeName(self.type)(value)
            if converted.lanes == self.lanes:
                return converted
            return Broadcast(converted, self.lanes)
        if value is None:
            return Var("", self.type)
        if isinstance(value, str) and self.type.is_float:
            return constant(float(value), self.type)
        if isinstance(value, int | float):
            low, high = self.type.limits
            if not self.type.is_float and not low <= value <= high:
                raise ScriptError(f"{value} does not fit in {self.type}")
            return constant(value, self.type)
        return expr.cast(value, self.type)

    def __str__(self) -> str:
        return dtype_name(self.type, self.lanes)


class Let:
    """`x: T.let = value` and `x: T.let[T.int32] = value` make let bindings."""

    def __init__(self, type: Any = None) -> None:
        self.type = type

    def __getitem__(self, type: Any) -> Let:
        return Let(type)

    def __iter__(self) -> NoReturn:
        raise ScriptError("T.let is an annotation")  # Python would call __getitem__ for ever


def _function(name: str) -> Callable[..., PrimExpr]:
    arity = {"pow": 2, "atan2": 2, "copysign": 2, "fmod": 2, "fma": 3}.get(name, 1)

    def call(*values: Operand, dtype: DTypeLike | None = None) -> PrimExpr:
        if len(values) != arity:
            noun = "argument" if arity == 1 else "arguments"
            raise ScriptError(f"T.{name} takes {arity} {noun}")
        operands = expr.unified(values)
        if not operands[0].type.is_float:
            if name == "fmod":
                return binary("truncmod", *operands)
            if name in ("floor", "ceil", "round", "trunc"):
                return operands[0]
            operands = [expr.cast(operand, "float32") for operand in operands]
        return PrimExpr(scalar.FUNCTIONS[name], operands, operands[0].type)

    call.__name__ = name
    return call


def func_gen(name: str) -> TypeName:
    """The constructor for a type such as "Float32", "int8" or "Int32x4", as `T.float32` is one."""
    return TypeName(*split_dtype({"boolean": "bool"}.get(name.lower(), name.lower())))


def _bit_count(opcode: str, value: Operand) -> PrimExpr:
    operand = convert(value)
    if operand.type.is_float:
        raise ScriptError(f"expected an integer, found a {operand.type}")
    return PrimExpr(opcode, [operand], operand.type)


def abs(value: Operand) -> PrimExpr:
    operand = convert(value)
    if operand.type.is_float:
        return PrimExpr("math.absf", [operand], operand.type)
    if operand.type.kind == "int":
        return binary("max", operand, -operand)
    return operand


def _floats(*values: Operand) -> list[PrimExpr]:
    operands = expr.unified(values)
    if operands[0].type.is_float:
        return operands
    return [expr.cast(operand, "float32") for operand in operands]


def hypot(x: Operand, y: Operand) -> PrimExpr:
    """`sqrt(x * x + y * y)`, scaled so that the squares neither overflow nor vanish."""
    a, b = map(abs, _floats(x, y))
    zero, one, infinity = (constant(number, a.type) for number in (0, 1, math.inf))
    large = binary("max", a, b)
    ratio = choice("select", large == zero, zero, binary("min", a, b) / large)
    length = large * _function("sqrt")(one + ratio * ratio)
    return choice("select", (a == infinity) | (b == infinity), infinity, length)


def ldexp(x: Operand, exponent: Operand) -> PrimExpr:
    """`x * 2 ** exponent`."""
    (value,) = _floats(x)
    if convert(exponent).type is dtypes.INT32:
        return PrimExpr("tirx.ldexp", [value, convert(exponent)], value.type)
    # The power is applied in two halves, as it may be out of range by itself.
    power = expr.cast(exponent, dtypes.FLOAT64)
    half = _function("floor")(power * 0.5)
    exp2 = _function("exp2")
    return expr.cast(expr.cast(value, dtypes.FLOAT64) * exp2(half) * exp2(power - half), value.type)


def nextafter(x: Operand, toward: Operand) -> PrimExpr:
    """The neighbour of `x` in the direction of `toward`."""
    a, b = _floats(x, toward)
    integer = dtypes.named(f"int{a.type.bits}")
    one = constant(1, integer)
    zero = expr.zero(a)
    step = choice("select", (a < b) ^ (a > zero), -one, one)
    least = _function("copysign")(reinterpret(a.type, one), b)
    moved = choice("select", a == zero, least, reinterpret(a.type, reinterpret(integer, a) + step))
    return choice("select", (a != a) | (b != b), a + b, choice("select", a == b, b, moved))


def dot(sums: Operand, a: Operand, b: Operand, rows: int = 1) -> PrimExpr:
    """Adds to each lane the dot product of its own part of `b` with `a`, as `tirx.dot` does."""
    operands = [convert(operand) for operand in (sums, a, b)]
    total, lhs, rhs = operands
    is_unsigned = lhs.type.kind == "uint"
    if "uint" in (total.type.kind, rhs.type.kind) or not isinstance(rows, int):
        raise ScriptError("T.dot: only the first factor may be unsigned, and rows must be an integer")
    sums_type, lhs_type, rhs_type = (dtypes.vector(x.type.value, x.lanes) for x in operands)
    try:
        check_dot(sums_type, lhs_type, rhs_type, is_unsigned, rows)
    except VerifyException as error:
        raise ScriptError(f"T.dot: {error}") from None
    return PrimExpr("dot", [*operands, rows], total.type, total.lanes)


def dot4(sums: Operand, unsigned: Operand, signed: Operand) -> PrimExpr:
    """Adds to each int32 lane the dot product of four uint8 with its own four int8."""
    operands = [convert(operand) for operand in (sums, unsigned, signed)]
    lanes = operands[0].lanes
    if [operand.dtype for operand in operands] != [f"int32x{lanes}", "uint8x4", f"int8x{4 * lanes}"]:
        raise ScriptError("T.dot4 takes n lanes of int32, 4 of uint8 and 4 * n of int8")
    return PrimExpr("dot4", operands, dtypes.INT32, lanes)


def exp10(x: Operand) -> PrimExpr:
    (exponent,) = _floats(x)
    return _function("pow")(constant(10, exponent.type), exponent)


def ceildiv(lhs: Operand, rhs: Operand) -> PrimExpr:
    a, b = expr.unify(lhs, rhs)
    return (a + b - constant(1, a.type)) // b


def div(lhs: Operand, rhs: Operand) -> PrimExpr:
    """Division that truncates on integers."""
    a, b = expr.unify(lhs, rhs)
    if a.type.is_float:
        return binary("div", a, b)
    return binary("truncdiv", a, b)


def if_then_else(
    condition: Operand, if_true: Operand, if_false: Operand, dtype: DTypeLike | None = None
) -> PrimExpr:
    """Evaluates only the chosen operand; `T.Select` evaluates both."""
    return choice("if_then_else", condition, if_true, if_false)


class _LetExpr(PrimExpr):
    def emit(self, lower: Lowering) -> SSAValue:
        body, variables, *values = self.args
        bound = dict(zip(variables, map(lower.value, values)))
        return Lowering(lower.emitter, lower.limits, lambda name: bound.get(name) or lower.size(name)).value(
            body
        )


def let_expression(body: Operand, where: Mapping[Var, Operand]) -> PrimExpr:
    """`T.Let(x * x, where={x: value})`, for an `x` such as `T.float32()`."""
    if not isinstance(where, Mapping) or not all(isinstance(variable, Var) for variable in where):
        raise ScriptError("T.Let takes where={x: value}, for a variable such as x = T.float32()")
    values = [expr.cast(value, variable.type) for variable, value in where.items()]
    for variable, value in zip(where, values):
        if variable.lanes != value.lanes:
            raise ScriptError(
                f"the variable {variable} of this T.Let is a {variable.dtype}, not a {value.dtype}"
            )
    result = convert(body)
    return _LetExpr("let", [result, list(where), *values], result.type, result.lanes)


def _scaled(x: Operand, y: Operand, left: Operand, right: Operand) -> PrimExpr:
    """`(x << left) * y >> right` in 64 bits, rounded to the nearest, and upwards from a half."""
    x, y, left, right = (expr.cast(operand, dtypes.INT64) for operand in (x, y, left, right))
    one = constant(1, dtypes.INT64)
    return expr.cast(((x << left) * y + (one << right - one)) >> right, dtypes.INT32)


def q_multiply_shift(x: Operand, y: Operand, q: Operand, s: Operand) -> PrimExpr:
    """`x * y * 2 ** (s - q)`, rounded: a product with a fixed-point number that has `q` fractional bits."""
    shift = convert(s)
    return _scaled(x, y, binary("max", shift, 0), binary("max", -shift, 0) + q)


def q_multiply_shift_per_axis(
    x: Operand, y: Operand, ls: Operand, rs: Operand, q: Operand, is_lshift_required: Operand, _: Operand
) -> PrimExpr:
    """The same, with the shifts to the left and to the right given apart."""
    return _scaled(x, y, choice("select", is_lshift_required, ls, 0), convert(rs) + q)


def vector_reduce(combiner: str, vector: Operand) -> PrimExpr:
    """The lanes combined by "add", "mul", "min", "max", "and", "or" or "xor", in any grouping."""
    operand = convert(vector)
    if combiner not in OPCODES or opcode_for(combiner, operand.type) not in COMBINERS:
        raise ScriptError(f"{combiner!r} cannot combine lanes of {operand.type}")
    if not operand.lanes:
        return operand
    return PrimExpr("reduce", [operand, opcode_for(combiner, operand.type)], operand.type, 0)


def min_value(dtype: DTypeLike) -> PrimExpr:
    type = dtypes.named(dtype)
    return constant(type.limits[0], type)


def max_value(dtype: DTypeLike) -> PrimExpr:
    type = dtypes.named(dtype)
    return constant(type.limits[1], type)


def isnan(x: Operand) -> PrimExpr:
    operand = convert(x)
    return binary("ne", operand, operand)


def _fold(op: str, first: Operand, second: Operand, *rest: Operand) -> PrimExpr:
    return reduce(partial(binary, op), rest, binary(op, first, second))


_BINARY = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "FloorDiv": "floordiv", "FloorMod": "floormod",
    "floordiv": "floordiv", "floormod": "floormod", "indexdiv": "floordiv", "indexmod": "floormod",
    "truncdiv": "truncdiv", "truncmod": "truncmod", "Mod": "truncmod", "Min": "min", "Max": "max",
    "LT": "lt", "LE": "le", "GT": "gt", "GE": "ge", "EQ": "eq", "NE": "ne",
    "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "shift_left": "shl", "shift_right": "shr",
    "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor", "LShift": "shl", "RShift": "shr",
}  # fmt: skip
_TYPES = {name: TypeName(type) for name, type in dtypes.DTYPES.items()}
_SHORT_TYPES = {
    name.replace("bfloat", "bf").replace("float", "f").replace("uint", "u").replace("int", "i"): value
    for name, value in _TYPES.items()
}

NAMES: dict[str, Any] = {
    **_TYPES,
    **_SHORT_TYPES,
    **{f"{n}x{lanes}": TypeName(t.type, lanes) for n, t in _TYPES.items() for lanes in (2, 4, 8, 16, 32, 64)},
    **{name: _function(name) for name in scalar.FUNCTIONS if name != "ldexp"},
    **{name: partial(binary, op) for name, op in _BINARY.items()},
    **{f.__name__: f for f in (abs, div, reinterpret, if_then_else, Broadcast, Shuffle, vector_reduce)},
    "boolean": _TYPES["bool"],
    "Div": div,
    "broadcast": Broadcast,
    "nearbyint": _function("round"),
    "min": partial(_fold, "min"),
    "max": partial(_fold, "max"),
    "min_value": min_value,
    "max_value": max_value,
    "infinity": lambda dtype: constant(math.inf, dtypes.named(dtype)),
    **{f.__name__: f for f in (ceildiv, dot, dot4, exp10, hypot, ldexp, nextafter)},
    "isnan": isnan,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "popcount": partial(_bit_count, "math.ctpop"),
    "clz": partial(_bit_count, "math.ctlz"),
    **dict.fromkeys(("bitwise_not", "BitwiseNot"), lambda x: ~convert(x)),
    "Cast": lambda dtype, value: expr.cast(value, dtype),
    "cast": expr.cast,
    "IntImm": lambda dtype, value: TypeName(dtypes.named(dtype))(value),
    "FloatImm": lambda dtype, value: TypeName(dtypes.named(dtype))(value),
    "Select": partial(choice, "select"),
    "And": partial(expr.logical, "and"),
    "Or": partial(expr.logical, "or"),
    "Not": expr.logical_not,
    **dict.fromkeys(("likely", "tvm_thread_invariant", "ignore_loop_partition"), convert),
    **{
        f.__name__: f
        for f in (vectorlow, vectorhigh, vectorcombine, q_multiply_shift, q_multiply_shift_per_axis)
    },
    "Let": let_expression,
    "let": Let(),
    "var": lambda dtype, name="": Var(name, dtype),
    "Var": Var,
    "target": Target,
}
"""The expression names of the `T` namespace."""
