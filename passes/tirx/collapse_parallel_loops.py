"""Makes one loop of directly nested parallel loops, so that threads share all of their iterations."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ONE, ZERO, maximum
from xtir.dialects.rewriting import erase, move, replace_value
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns
from xtir.passes.stir.canonicalize_loop import canonicalize


class _Collapse(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        outer = op.parent_op()
        if not isinstance(outer, tirx.ForOp) or {op.kind, outer.kind} != {"parallel"}:
            return
        if outer.body.first_op is not outer.body.last_op or any(outer.var in e.vars for e in op.exprs):
            return
        canonicalize(outer)
        canonicalize(op)
        rows, columns = (maximum(loop.stop, ZERO) for loop in (outer, op))
        emitter = Emitter.before(outer)
        fused = emitter.add(tirx.ForOp.get(f"{outer.label}_{op.label}_fused", rows * columns, "parallel"))
        emitter, divisor = emitter.into(fused.body), maximum(columns, ONE)
        for loop, digit in ((outer, fused.var.expr // divisor), (op, fused.var.expr % divisor)):
            replace_value(loop.value, emitter.value(tirx.IndexOp.get(digit)))
        move(op.body.ops, emitter)
        erase(outer)


@dataclass(frozen=True)
class CollapseParallelLoops(FunctionPass):
    """Fuses a parallel loop with one that is its only statement, if the inner bounds do not depend on it.

    It runs last, as no other pass could see through a division by a symbolic size as quickly.
    """

    name = "collapse-parallel-loops"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Collapse(), inner_first=True)
