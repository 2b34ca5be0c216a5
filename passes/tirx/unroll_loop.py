"""Writes out the iterations of unrolled loops."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import instantiate, walk
from xtir.passes.analysis.op_costs import expanded_size
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns

MOST_UNROLLED_OPS = 4096


class _Unroll(OpPattern[tirx.ForOp]):
    root = tirx.ForOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if op.kind != "unrolled":
            return
        count = op.extent.constant
        if count is None or count * sum(map(expanded_size, walk(op))) > MOST_UNROLLED_OPS:
            op.set_kind("serial")
            return
        emitter = Emitter.before(op)
        for iteration in range(count):
            instantiate(op.body.ops, {op.var: op.start + iteration * op.step}, emitter)
        rewriter.erase(op)


@dataclass(frozen=True)
class UnrollLoop(FunctionPass):
    """Replaces each unrolled loop by copies of its body.

    A loop of unknown length, or one that would take more than 4096 ops after `expand-math`, becomes serial.
    """

    name = "unroll-loop"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Unroll(), inner_first=True)
