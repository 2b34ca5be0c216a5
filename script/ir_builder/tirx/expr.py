"""Expressions as Python builds them. They become ops only when a statement uses them."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from xtir.dialects import dtypes
from xtir.dialects.dtypes import BOOL, FLOAT32, INT32, INT64, DType
from xtir.dialects.errors import ScriptError
from xtir.dialects.names import set_name

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_BITWISE = ("and", "or", "xor", "shl", "shr")
_INTEGER_ONLY = ("floordiv", "floormod", "truncdiv", *_BITWISE)
_SYMBOLS = {
    "floordiv": "`//`", "floormod": "`%`", "and": "`&`", "or": "`|`", "xor": "`^`",
    "shl": "`<<`", "shr": "`>>`",
}  # fmt: skip


def _operator(op: str, reflected: bool = False) -> Any:
    def method(self: PrimExpr, other: Any) -> PrimExpr:
        return binary(op, other, self) if reflected else binary(op, self, other)

    return method


class PrimExpr:
    """An operator applied to `args`. A leaf is a "const", an SSA "value" or a "size" variable."""

    def __init__(self, op: str, args: Sequence[Any], type: DType, lanes: int | None = None) -> None:
        self.op = op
        self.args = tuple(args)
        self.type = type
        widths = {a.lanes for a in args if isinstance(a, PrimExpr)} - {0} if lanes is None else {lanes}
        if len(widths) > 1:
            raise ScriptError(f"vectors of {' and '.join(map(str, sorted(widths)))} lanes cannot be combined")
        self.lanes: int = max(widths, default=0)

    @property
    def dtype(self) -> str:
        return f"{self.type.name}x{self.lanes}" if self.lanes else self.type.name

    def astype(self, dtype: str) -> PrimExpr:
        return cast(self, dtype)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_operator, COMPARISONS)
    __hash__ = object.__hash__

    def __neg__(self) -> PrimExpr:
        if self.op == "const":
            return constant(-self.args[0], self.type)
        return PrimExpr("neg", [self], self.type) if self.type.is_float else binary("sub", zero(self), self)

    def __pos__(self) -> PrimExpr:
        return self

    def __invert__(self) -> PrimExpr:
        return logical_not(self) if self.type is BOOL else binary("xor", self, constant(-1, self.type))

    def __bool__(self) -> bool:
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

    def __init__(self, name: str = "", dtype: str | DType = "int32") -> None:
        super().__init__("size", [], dtypes.named(dtype))
        self.name = name

    def rename(self, name: str) -> None:
        self.name = self.name or name

    def __repr__(self) -> str:
        return self.name or f"T.{self.type}()"


def constant(value: Any, type: DType) -> PrimExpr:
    if type.is_float:
        return PrimExpr("const", [float(value)], type)
    if value != value or value in (float("inf"), float("-inf")):
        raise ScriptError(f"{value} is not a value of {type}")
    return PrimExpr("const", [int(bool(value)) if type is BOOL else type.wrap(int(value))], type)


def zero(like: PrimExpr) -> PrimExpr:
    return constant(0, like.type)


def convert(value: Any, like: DType | None = None) -> PrimExpr:
    """`value` as an expression. As in TVM, a Python number has 32 bits unless `like` needs more."""
    if isinstance(value, PrimExpr):
        return value
    if (as_expr := getattr(value, "as_expr", None)) is not None:
        return as_expr()
    if isinstance(value, bool):
        return constant(value, BOOL)
    if isinstance(value, numbers.Integral):
        preferred = like if like is not None and (like.is_float or like.bits >= 32) else INT32
        for type in (preferred, INT32, INT64, dtypes.DTYPES["uint64"]):
            if type.is_float or type.limits[0] <= int(value) <= type.limits[1]:
                return constant(value, type)
        raise ScriptError("this integer does not fit in 64 bits")
    if isinstance(value, numbers.Real):
        return constant(value, dtypes.FLOAT64 if like is dtypes.FLOAT64 else FLOAT32)
    raise ScriptError(f"expected a number or an expression, found {value.__class__.__name__}")


def split_dtype(dtype: Any) -> tuple[DType, int]:
    """The element type and the lanes of a name such as "float32x4"."""
    name, _, lanes = str(dtype).partition("x")
    return (dtypes.named(name), int(lanes)) if lanes.isdecimal() else (dtypes.named(dtype), 0)


def cast(value: Any, dtype: Any) -> PrimExpr:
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


def unify(lhs: Any, rhs: Any) -> tuple[PrimExpr, PrimExpr]:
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


def _literal_like(value: Any, other: Any) -> Any:
    """As in TVM, a Python integer takes the type of the other operand of a bitwise operator."""
    if isinstance(value, numbers.Integral) and not isinstance(other, numbers.Number):
        type = convert(other).type
        if not type.is_float and type.limits[0] <= int(value) <= type.limits[1]:
            return constant(value, type)
    return value


def binary(op: str, lhs: Any, rhs: Any) -> PrimExpr:
    if op in _BITWISE:
        lhs, rhs = _literal_like(lhs, rhs), _literal_like(rhs, lhs)
    a, b = unify(lhs, rhs)
    if op == "truncmod" and a.type.is_float:
        return PrimExpr("tirx.fmod", [a, b], a.type)
    if op == "div" and not a.type.is_float:
        raise ScriptError("`/` is ambiguous on integers; use `//` or T.truncdiv, or cast to a float first")
    if op in _INTEGER_ONLY and a.type.is_float:
        raise ScriptError(f"{_SYMBOLS.get(op, op)} needs integers, but the operands are {a.type}")
    return PrimExpr(op, [a, b], BOOL if op in COMPARISONS else a.type)


def truth(value: Any) -> PrimExpr:
    expr = convert(value)
    if expr.type.is_float:
        raise ScriptError(f"a condition cannot be a {expr.type}; compare it with something")
    return expr if expr.type is BOOL else binary("ne", expr, zero(expr))


def logical_not(value: Any) -> PrimExpr:
    return PrimExpr("not", [truth(value)], BOOL)


def logical(op: str, lhs: Any, rhs: Any) -> PrimExpr:
    """`and` or `or`. The right operand is not evaluated where the left one decides."""
    return PrimExpr(f"logical_{op}", [truth(lhs), truth(rhs)], BOOL)


def choice(op: str, condition: Any, if_true: Any, if_false: Any) -> PrimExpr:
    a, b = unify(if_true, if_false)
    return PrimExpr(op, [truth(condition), a, b], a.type)
