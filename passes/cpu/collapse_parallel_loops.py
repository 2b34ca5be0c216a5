"""Makes one loop of directly nested parallel loops, so that threads share all of their iterations."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.index import ONE, ZERO, maximum
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import canonicalize, erase, move, replace_value
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


class _Collapse(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        inner = op.body.first_op
        if not isinstance(inner, tirx.ForOp) or {op.kind, inner.kind} != {"parallel"}:
            return
        if inner is not op.body.last_op or any(op.var in e.vars for e in inner.exprs):
            return
        canonicalize(op)
        canonicalize(inner)
        rows, columns = (maximum(loop.stop, ZERO) for loop in (op, inner))
        emitter = Emitter.before(op)
        fused = emitter.add(tirx.ForOp.get(f"{op.label}_{inner.label}_fused", rows * columns, "parallel"))
        emitter = emitter.into(fused.body)
        divisor = maximum(columns, ONE)
        for loop, digit in ((op, fused.var.expr // divisor), (inner, fused.var.expr % divisor)):
            replace_value(loop.value, emitter.value(tirx.IndexOp.get(digit)))
        move(inner.body.ops, emitter)
        erase(op)


@dataclass(frozen=True)
class CollapseParallelLoops(FunctionPass):
    """Fuses a parallel loop with one that is its only statement, if the inner bounds do not depend on it.

    It runs last, as no other pass could see through a division by a symbolic size as quickly.
    """

    name = "collapse-parallel-loops"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Collapse(), inner_first=True)
