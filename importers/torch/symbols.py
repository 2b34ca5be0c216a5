"""Translates PyTorch's symbolic integers, which are SymPy expressions, into sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from functools import reduce
from typing import Any

import sympy
import torch

from xtir.dialects.index import Expr, const, maximum, minimum
from xtir.dialects.relax import sizes
from xtir.dialects.support.errors import XtirError, did_you_mean
from xtir.importers.common.shapes import expect

_FUNCTIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": maximum,
    "Min": minimum,
}
"""By the name of the SymPy class."""
_FINEST_FACTOR = 16
"""A size times a multiple of one over this is exact in float64."""


class Inexpressible(XtirError):
    """A symbolic value does not follow from the known sizes by integer arithmetic."""


def expression(value: Any) -> Any:
    """The SymPy form of an integer or of a symbolic value."""
    if isinstance(value, torch.SymInt | torch.SymBool | torch.SymFloat):
        return value.node.expr
    return sympy.sympify(value)


def _is_linear(expr: Any, symbol: Any) -> bool:
    factor = expr.coeff(symbol)
    return factor.is_Integer and symbol not in (expr - factor * symbol).free_symbols


class Symbols:
    """The sizes that stand for PyTorch's symbols, and for expressions whose symbols are not known."""

    def __init__(self, fixed: Mapping[str, int]) -> None:
        self._fixed = fixed
        self._known: dict[Any, Expr] = {}

    def declare(self, extents: Iterable[Any]) -> None:
        """Makes the extents of the parameters expressible, in sizes that a call can solve for."""
        for expr in sorted(
            map(expression, extents), key=lambda expr: len(expr.free_symbols) + len(expr.args)
        ):
            unknown = [symbol for symbol in expr.free_symbols if symbol not in self._known]
            if (
                len(unknown) == 1
                and _is_linear(expr, unknown[0])
                and self.find(expr.subs(unknown[0], 0)) is not None
            ):
                self._name(unknown[0], unknown[0].name)
            elif self.find(expr) is None:
                self._name(expr, f"extent{len(self._known)}")

    def _name(self, expr: Any, name: str) -> None:
        self._known[expr] = const(self._fixed[name]) if name in self._fixed else sizes.symbol(name).expr

    def check(self, ranges: Mapping[Any, Any]) -> None:
        """The fixed sizes must exist, and all must lie in their ranges. As in PyTorch, 0 and 1 count as 2."""
        names = [expr.name for expr in self._known if expr.is_Symbol]
        for name in self._fixed:
            if name not in names:
                hint = did_you_mean(name, names) or f"; it has {', '.join(names) or 'none'}"
                raise XtirError(f"the model has no symbolic size {name!r}{hint}")
        for expr, bounds in ranges.items():
            size = self.find(expr)
            if size is not None and bounds.lower > 2:
                expect(size - int(bounds.lower), f"the program was exported for {expr} >= {bounds.lower}")
            if size is not None and bounds.upper < sizes.BEYOND:
                expect(int(bounds.upper) - size, f"the program was exported for {expr} <= {bounds.upper}")

    @contextmanager
    def region(self) -> Iterator[None]:
        """What is learned meanwhile cannot be used afterwards."""
        outer = dict(self._known)
        try:
            yield
        finally:
            self._known = outer

    def learn(self, value: Any, size: Expr) -> None:
        self._known[expression(value)] = size

    def find(self, value: Any) -> Expr | None:
        try:
            return self.size(value)
        except Inexpressible:
            return None

    def size(self, value: Any) -> Expr:
        if isinstance(value, int):
            return const(value)
        return sizes.simplified(self._translated(expression(value)))

    def _translated(self, expr: Any) -> Expr:
        if expr.is_Integer:
            return const(int(expr))
        if expr in self._known:
            return self._known[expr]
        kind = type(expr).__name__
        if kind in _FUNCTIONS:
            return reduce(_FUNCTIONS[kind], map(self._translated, expr.args))
        if kind in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] > 0:
            return reduce(operator.mul, [self._translated(expr.args[0])] * int(expr.args[1]))
        if kind in ("FloorToInt", "CeilToInt", "TruncToInt"):
            numerator, denominator = self._quotient(expr.args[0])
            if kind == "CeilToInt":
                return -(-numerator // denominator)
            if kind == "FloorToInt" or sizes.holds(numerator):
                return numerator // denominator
        raise Inexpressible(f"the size {expr} is not known here")

    def _quotient(self, expr: Any) -> tuple[Expr, Expr]:
        """A float as a fraction, if its rounding cannot move it past a whole number."""
        kind = type(expr).__name__
        if kind == "IntTrueDiv":
            return self._translated(expr.args[0]), self._translated(expr.args[1])
        if kind == "ToFloat":
            return self._translated(expr.args[0]), const(1)
        if kind == "Mul" and len(expr.args) == 2 and expr.args[0].is_Float and math.isfinite(expr.args[0]):
            factor = Fraction(float(expr.args[0]))
            numerator, denominator = self._quotient(expr.args[1])
            if factor.denominator <= _FINEST_FACTOR and denominator == 1:
                return numerator * factor.numerator, const(factor.denominator)
        raise Inexpressible(f"the float {expr} cannot be part of a size")

    def condition(self, expr: Any) -> Expr:
        """A size that is at least zero where a SymPy condition holds."""
        if expr in (sympy.true, sympy.false):
            return const(0 if expr else -1)
        kind = type(expr).__name__
        if kind in ("And", "Or"):
            return reduce(minimum if kind == "And" else maximum, map(self.condition, expr.args))
        if not expr.is_Relational:
            raise Inexpressible(f"the condition {expr} is not one on sizes")
        excess = self._translated(expr.lhs) - self._translated(expr.rhs)
        by_relation = {
            ">=": excess,
            ">": excess - 1,
            "<=": -excess,
            "<": -excess - 1,
            "==": minimum(excess, -excess),
            "!=": maximum(excess, -excess) - 1,
        }
        return by_relation[expr.rel_op]
