"""Converts between the builder's integer expressions and Relax's sizes, which are known by their names."""

from __future__ import annotations

import itertools
import numbers
import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, TypeVar

from xtir.dialects import index
from xtir.dialects.index import Expr, const, maximum, minimum
from xtir.dialects.relax.sizes import symbol
from xtir.dialects.support.dtypes import BOOL, INT64
from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.tirx.expr import PrimExpr, Var, binary, constant

_OPERATORS: dict[str, Callable[..., Expr]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "floordiv": operator.floordiv,
    "floormod": operator.mod, "min": minimum, "max": maximum, "cast": lambda value: value,
}  # fmt: skip
_MOST_TERMS = 256
_unnamed = itertools.count()


@cache
def variable(name: str) -> Var:
    """The one variable that stands for the size called `name`."""
    size = Var(name, INT64)
    size.is_graph_size = True
    return size


def _named_size(value: Var) -> Expr:
    value.rename(value.name or f"n{next(_unnamed)}")
    return symbol(value.name).expr


def to_size(value: Any, leaf: Callable[[Var], Expr] = _named_size) -> Expr:
    """An integer, a name, or integer arithmetic on variables, as a size."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, numbers.Integral) and abs(int(value)) <= 1 << 63:
        return const(int(value))
    if isinstance(value, str):
        return symbol(value).expr
    if isinstance(value, TypeVar):
        return symbol(value.__name__).expr
    if not isinstance(value, PrimExpr) or value.type.is_float or value.type is BOOL:
        raise ScriptError(f"expected a size, found {getattr(value, 'dtype', type(value).__name__)}")
    if isinstance(value, Var):
        return leaf(value)
    if value.op == "const":
        return const(value.args[0])
    if value.op not in _OPERATORS:
        raise ScriptError("a size is made of integers and variables with +, -, *, //, %, T.min and T.max")
    size = _OPERATORS[value.op](*(to_size(operand, leaf) for operand in value.args))
    length = len(size.terms) + len(list(size.calls()))
    degree = max(map(len, size.terms), default=0)
    if max(length, degree) > _MOST_TERMS:
        raise ScriptError("this size is too complicated; give its variables fixed values")
    return size


def _by_name(size: index.Var) -> PrimExpr:
    return variable(size.value)


def to_expr(size: Expr, leaf: Callable[[index.Var], PrimExpr] = _by_name) -> PrimExpr:
    """A size as an int64 expression."""

    def atom(part: index.Atom) -> PrimExpr:
        if isinstance(part, index.Var):
            return leaf(part)
        op = "floormod" if part.kind == "mod" else part.kind
        return binary(op, to_expr(part.lhs, leaf), to_expr(part.rhs, leaf))

    terms: list[PrimExpr] = []
    for monomial, coefficient in size.terms.items():
        factors = [atom(part) for part in monomial]
        if coefficient != 1:
            factors.append(constant(coefficient, INT64))
        terms.append(reduce(operator.mul, factors))
    if size.offset or not terms:
        terms.append(constant(size.offset, INT64))
    return reduce(operator.add, terms)


def from_size(size: Expr) -> int | PrimExpr:
    if size.terms:
        return to_expr(size)
    return size.offset
