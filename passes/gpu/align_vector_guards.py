"""Finds the guards of a vectorized loop that all its lanes pass or fail together."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.core.indexed import IndexedOp
from xtir.dialects.index import ZERO, Call, Expr, Var
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.tirx.annotations import VECTOR_REDUCE
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


def _for_whole_vector(condition: Expr, loop: tirx.ForOp) -> Expr:
    """The condition at the first lane, if it can turn only between two vectors."""
    at_first_lane = condition.substitute({loop.var: ZERO})
    stride = condition.stride(loop.var)
    if stride == 1:
        turning_point = at_first_lane
    elif stride == -1:
        turning_point = at_first_lane + 1
    else:
        return condition
    _, remainder = turning_point.split_multiple(loop.stop.offset)
    if remainder == 0:
        return at_first_lane
    return condition


def _stated_multiples(loop: tirx.ForOp) -> dict[Var, Expr]:
    """For each guard `n % c == 0` around the loop, the form of `n` that shows it."""
    forms: dict[Var, Expr] = {}
    for guard in Analysis(loop).at(loop).guards:
        for condition in guard.conditions:
            call = (-condition).atom
            if not isinstance(call, Call) or call.kind != "mod" or not isinstance(call.lhs.atom, Var):
                continue
            if (call.rhs.constant or 0) > 1:
                forms[call.lhs.atom] = call.lhs // call.rhs * call.rhs
    return forms


def _show_multiples(loop: tirx.ForOp) -> None:
    """The back end takes an address to be aligned only if each of its terms is."""
    forms = _stated_multiples(loop)
    if not forms:
        return
    for op in find(loop.body, IndexedOp):
        op.set_exprs([expr.substitute(forms) for expr in op.exprs])


class _Align(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        is_vector = op.kind == "vectorized" or VECTOR_REDUCE in op.attributes
        if not is_vector or not op.is_canonical or op.stop.terms or op.stop.offset < 2:
            return
        _show_multiples(op)
        for test in find(op, tirx.TestOp):
            test.set_exprs([_for_whole_vector(condition, op) for condition in test.exprs])


@dataclass(frozen=True)
class AlignVectorGuards(FunctionPass):
    """Tests the first lane alone where a condition in a vectorized loop can only turn between two vectors.

    `vectorize-loop` then makes a branch of it and no mask, which a GPU would take lane by lane. Under a
    guard `n % 4 == 0`, the loop's `n` becomes `n // 4 * 4`, which shows its rows to be aligned.
    """

    name = "align-vector-guards"
    namespace = "tirx."

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Align())
