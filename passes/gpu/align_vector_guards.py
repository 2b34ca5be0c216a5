"""Finds the guards of a vectorized loop that all its lanes pass or fail together."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.index import ZERO, Expr
from xtir.dialects.rewriting import find
from xtir.dialects.tirx.annotations import VECTOR_REDUCE
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns


class _Align(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        is_vector = op.kind == "vectorized" or VECTOR_REDUCE in op.attributes
        if not is_vector or not op.is_canonical or (lanes := op.stop.constant or 0) < 2:
            return

        def aligned(condition: Expr) -> Expr:
            stride, first = condition.stride(op.var), condition.substitute({op.var: ZERO})
            turns = stride in (1, -1) and (first + (stride < 0)).split_multiple(lanes)[1] == 0
            return first if turns else condition

        for test in find(op, tirx.TestOp):
            test.set_exprs(list(map(aligned, test.exprs)))


@dataclass(frozen=True)
class AlignVectorGuards(FunctionPass):
    """Tests the first lane alone where a condition in a vectorized loop can only turn between two vectors.

    `vectorize-loop` then makes a branch of it and no mask, which a GPU would take lane by lane.
    """

    name = "align-vector-guards"
    namespace = "tirx."

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Align())
