"""Finds the guards of a vectorized loop that all its lanes pass or fail together."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.index import ZERO, Expr
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.tirx.annotations import VECTOR_REDUCE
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


class _Align(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        is_vector = op.kind == "vectorized" or VECTOR_REDUCE in op.attributes
        if not is_vector or not op.is_canonical or op.stop.terms or op.stop.offset < 2:
            return
        for test in find(op, tirx.TestOp):
            test.set_exprs([_for_whole_vector(condition, op) for condition in test.exprs])


@dataclass(frozen=True)
class AlignVectorGuards(FunctionPass):
    """Tests the first lane alone where a condition in a vectorized loop can only turn between two vectors.

    `vectorize-loop` then makes a branch of it and no mask, which a GPU would take lane by lane.
    """

    name = "align-vector-guards"
    namespace = "tirx."

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Align())
