"""Expressions as Python builds them. They become ops only when a statement uses them."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

from xdsl.ir import SSAValue

from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType
from xtir.dialects.support.errors import ScriptError
from xtir.dialects.support.names import set_name

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_BITWISE = ("and", "or", "xor", "shl", "shr")
_INTEGER_ONLY = ("floordiv", "floormod", "truncdiv", *_BITWISE)
_SYMBOLS = {
    "floordiv": "`//`", "floormod": "`%`", "and": "`&`", "or": "`|`", "xor": "`^`",
    "shl": "`<<`", "shr": "`>>`",
}  # fmt: skip


@runtime_checkable
class HasValue(Protocol):
    """What may stand where an expression does: a variable, or a slice of a buffer."""

    def as_expr(self) -> PrimExpr: ...


Operand: TypeAlias = "PrimExpr | HasValue | float"
DTypeLike: TypeAlias = object
"""A `DType`, or anything whose text is the name of one, such as `T.float32x4`."""


def _operator(op: str) -> Callable[[PrimExpr, Operand], Any]:
    return lambda self, other: binary(op, self, other)


def _reflected(op: str) -> Callable[[PrimExpr, Operand], PrimExpr]:
    return lambda self, other: binary(op, other, self)


def _common_lanes(args: Sequence[object]) -> int:
    widths = {arg.lanes for arg in args if isinstance(arg, PrimExpr)} - {0}
    if len(widths) > 1:
        raise ScriptError(f"vectors of {' and '.join(map(str, sorted(widths)))} lanes cannot be combined")
    return max(widths, default=0)


def dtype_name(type: DType, lanes: int) -> str:
    if lanes:
        return f"{type.name}x{lanes}"
    return type.name


class PrimExpr:
    """An operator applied to `args`. A leaf is a "const", an SSA "value", an "index" or a "size" variable."""

    def __init__(self, op: str, args: Sequence[Any], type: DType, lanes: int | None = None) -> None:
        self.op = op
        self.args = tuple(args)
        self.type = type
        self.lanes: int = _common_lanes(args) if lanes is None else lanes

    @property
    def dtype(self) -> str:
        return dtype_name(self.type, self.lanes)

    def astype(self, dtype: str) -> PrimExpr:
        return cast(self, dtype)

    def as_constant(self) -> float:
        """The Python number, for an attribute."""
        if self.op != "const":
            raise ScriptError("an attribute must be a constant")
        if self.type is BOOL:
            return bool(self.args[0])
        return self.args[0]

    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = _operator("mul")
    __truediv__ = _operator("div")
    __floordiv__ = _operator("floordiv")
    __mod__ = _operator("floormod")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("shr")

    __radd__ = _reflected("add")
    __rsub__ = _reflected("sub")
    __rmul__ = _reflected("mul")
    __rtruediv__ = _reflected("div")
    __rfloordiv__ = _reflected("floordiv")
    __rmod__ = _reflected("floormod")
    __rand__ = _reflected("and")
    __ror__ = _reflected("or")
    __rxor__ = _reflected("xor")
    __rlshift__ = _reflected("shl")
    __rrshift__ = _reflected("shr")

    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_operator, COMPARISONS)  # pyright: ignore[reportAssignmentType]
    __hash__ = object.__hash__

    def __neg__(self) -> PrimExpr:
        if self.op == "const":
            return constant(-self.args[0], self.type)
        if self.type.is_float:
            return PrimExpr("neg", [self], self.type)
        return binary("sub", zero(self), self)

    def __pos__(self) -> PrimExpr:
        return self

    def __invert__(self) -> PrimExpr:
        if self.type is BOOL:
            return logical_not(self)
        return binary("xor", self, constant(-1, self.type))

    is_graph_size = False

    def __bool__(self) -> bool:
        """As in TVM, Python reads `n == m` of a graph's sizes as whether they are one size."""
        if self.op in ("eq", "ne"):
            variables = [side for side in self.args if side.op != "const"]
            if variables and all(variable.is_graph_size for variable in variables):
                return (self.args[0] is self.args[1]) == (self.op == "eq")
        raise ScriptError(
            "this value is known only at run time; use T.And, T.Or, T.Not or T.if_then_else on it"
        )


class Value(PrimExpr):
    """A loop variable, a block axis, a scalar parameter or a let binding."""

    def __init__(self, value: SSAValue, type: DType) -> None:
        super().__init__("value", [value], type, dtypes.lanes(value.type))

    def rename(self, name: str) -> None:
        set_name(self.args[0], name)


class AxisValue(Value):
    """A block axis. Its first assignment names it; later ones copy its value."""

    named = False

    def rename(self, name: str) -> None:
        super().rename(name)
        self.named = True


class Var(PrimExpr):
    """A variable that has no value yet: a scalar parameter, or a size that buffer shapes will bind."""

    def __init__(self, name: str = "", dtype: str | DType = "int32", lanes: int = 0) -> None:
        super().__init__("size", [], dtypes.named(dtype), lanes)
        self.name = name

    def rename(self, name: str) -> None:
        self.name = self.name or name

    def __repr__(self) -> str:
        return self.name or f"T.{self.type}()"


def constant(value: float, type: DType) -> PrimExpr:
    if type.is_float:
        return PrimExpr("const", [float(value)], type)
    if value != value or value in (float("inf"), float("-inf")):
        raise ScriptError(f"{value} is not a value of {type}")
    if type is BOOL:
        return PrimExpr("const", [int(bool(value))], type)
    return PrimExpr("const", [type.wrap(int(value))], type)


def zero(like: PrimExpr) -> PrimExpr:
    return constant(0, like.type)


def _integer(value: int, like: DType | None) -> PrimExpr:
    candidates = [INT32, INT64, dtypes.DTYPES["uint64"]]
    if like is not None and (like.is_float or like.bits >= 32):
        candidates.insert(0, like)
    for type in candidates:
        if type.is_float or type.limits[0] <= value <= type.limits[1]:
            return constant(value, type)
    raise ScriptError("this integer does not fit in 64 bits")


def convert(value: object, like: DType | None = None) -> PrimExpr:
    """`value` as an expression. As in TVM, a Python number has 32 bits unless `like` needs more."""
    if isinstance(value, PrimExpr):
        return value
    if isinstance(value, bool):
        return constant(value, BOOL)
    if isinstance(value, numbers.Integral):
        return _integer(int(value), like)
    if isinstance(value, numbers.Real):
        return constant(float(value), FLOAT64 if like is FLOAT64 else FLOAT32)
    if isinstance(value, HasValue):
        return value.as_expr()
    raise ScriptError(f"expected a number or an expression, found {value.__class__.__name__}")


def split_dtype(dtype: DTypeLike) -> tuple[DType, int]:
    """The element type and the lanes of a name such as "float32x4"."""
    name, _, lanes = str(dtype).partition("x")
    if lanes.isdecimal():
        return dtypes.named(name), int(lanes)
    return dtypes.named(dtype), 0


def cast(value: Operand, dtype: DTypeLike) -> PrimExpr:
    """Convert to another element type."""
    type = split_dtype(dtype)[0]
    if isinstance(value, float) and type.is_float:
        return constant(value, type)
    expr = convert(value)
    if expr.type is type:
        return expr
    if expr.op == "const" and not expr.type.is_float:
        return constant(expr.args[0], type)
    return PrimExpr("cast", [expr], type)


def unify(lhs: Operand, rhs: Operand) -> tuple[PrimExpr, PrimExpr]:
    """Both operands in their common type: a float over an integer, then the wider, then the unsigned."""
    if isinstance(lhs, numbers.Number):
        b = convert(rhs)
        a = convert(lhs, b.type)
    else:
        a = convert(lhs)
        b = convert(rhs, a.type)
    type = max(a.type, b.type, key=lambda t: (t.is_float, t.bits, t.kind == "uint"))
    if {a.type.name, b.type.name} == {"float16", "bfloat16"}:
        type = FLOAT32
    return cast(a, type), cast(b, type)


def unified(values: Sequence[Operand]) -> list[PrimExpr]:
    """All the values in their common type."""
    common = values[0]
    for value in values[1:]:
        common, _ = unify(common, value)
    return [cast(value, convert(common).type) for value in values]


def _literal_like(value: Operand, other: Operand) -> Any:
    """As in TVM, a Python integer takes the type of the other operand of a bitwise operator."""
    if isinstance(value, numbers.Integral) and not isinstance(other, numbers.Number):
        type = convert(other).type
        if not type.is_float and type.limits[0] <= int(value) <= type.limits[1]:
            return constant(int(value), type)
    return value


def binary(op: str, lhs: Operand, rhs: Operand) -> PrimExpr:
    if op in _BITWISE:
        lhs = _literal_like(lhs, rhs)
        rhs = _literal_like(rhs, lhs)
    a, b = unify(lhs, rhs)
    if op == "truncmod" and a.type.is_float:
        return PrimExpr("tirx.fmod", [a, b], a.type)
    if op == "div" and not a.type.is_float:
        raise ScriptError("`/` is ambiguous on integers; use `//` or T.truncdiv, or cast to a float first")
    if op in _INTEGER_ONLY and a.type.is_float:
        raise ScriptError(f"{_SYMBOLS.get(op, op)} needs integers, but the operands are {a.type}")
    if op in COMPARISONS:
        return PrimExpr(op, [a, b], BOOL)
    return PrimExpr(op, [a, b], a.type)


def truth(value: Operand) -> PrimExpr:
    expr = convert(value)
    if expr.type.is_float:
        raise ScriptError(f"a condition cannot be a {expr.type}; compare it with something")
    if expr.type is BOOL:
        return expr
    return binary("ne", expr, zero(expr))


def logical_not(value: Operand) -> PrimExpr:
    return PrimExpr("not", [truth(value)], BOOL)


def logical(op: str, lhs: Operand, rhs: Operand) -> PrimExpr:
    """`and` or `or`. The right operand is not evaluated where the left one decides."""
    return PrimExpr(f"logical_{op}", [truth(lhs), truth(rhs)], BOOL)


def choice(op: str, condition: Operand, if_true: Operand, if_false: Operand) -> PrimExpr:
    a, b = unify(if_true, if_false)
    return PrimExpr(op, [truth(condition), a, b], a.type)
