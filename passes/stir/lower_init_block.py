"""Turns the init of each block into a branch."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import move
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


class _InitToBranch(OpPattern[stir.InitOp]):
    root = stir.InitOp

    def rewrite(self, op: stir.InitOp, rewriter: PatternRewriter) -> None:
        move(op.body.ops, Emitter.before(op).guard(op.conditions))
        rewriter.erase(op)


@dataclass(frozen=True)
class LowerInitBlock(FunctionPass):
    """Replaces each `stir.init` by a branch on the reduce axes being at their starts."""

    name = "lower-init-block"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _InitToBranch())
