"""Moves divisions inside remainders."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import IndexedOp
from xtir.dialects.index import Atom, Expr, Facts, Var
from xtir.dialects.index.expr import apply
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


def _renormalized(expr: Expr, facts: Facts) -> Expr:
    def rewritten(atom: Atom) -> Expr | None:
        if isinstance(atom, Var):
            return None
        lhs = _renormalized(atom.lhs, facts)
        rhs = _renormalized(atom.rhs, facts)
        if atom.kind == "floordiv" and (swapped := _swapped(lhs, rhs, facts)) is not None:
            return swapped
        return apply(atom.kind, lhs, rhs)

    return expr.map_atoms(rewritten)


def _swapped(value: Expr, divisor: Expr, facts: Facts) -> Expr | None:
    """`(x % m * k + y) // d` as `(x * k + y) // d % (m * k // d)`, if `0 <= y < k` and d divides `m * k`."""
    for inner in value.calls():
        if inner.kind != "mod":
            continue
        scale, low = value.divide(inner.expr)
        periods, rest = (inner.rhs * scale).divide(divisor)
        if scale == 0 or rest != 0:
            continue
        conditions = [low, scale - 1 - low, divisor, periods, inner.rhs]
        if low != 0:  # else both sides are zero where m is
            conditions.append(inner.rhs - 1)
        if facts.proves_all(conditions):
            return (inner.lhs * scale + low) // divisor % periods
    return None


@dataclass
class _Renormalize(OpPattern[IndexedOp]):
    root = IndexedOp
    analysis: Analysis

    def rewrite(self, op: IndexedOp, rewriter: PatternRewriter) -> None:
        if not isinstance(op, buffers.ShapeOp) and any(any(e.calls()) for e in op.exprs):
            facts = self.analysis.facts_for(op)
            op.set_exprs([_renormalized(e, facts) for e in op.exprs])


@dataclass(frozen=True)
class RenormalizeSplitPattern(FunctionPass):
    """Rewrites `x % (a * b) // a` as `x // a % b`, with symbolic factors and with a lower digit added.

    With constant factors and nothing added, an index expression has this form from the start.
    """

    name = "renormalize-split-pattern"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Renormalize(Analysis(function)))
