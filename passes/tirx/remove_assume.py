"""Removes assumptions."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.kernels.rewriting import find, remove_dead_code
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


class _Remove(OpPattern[tirx.AssumeOp]):
    root = tirx.AssumeOp

    def rewrite(self, op: tirx.AssumeOp, rewriter: PatternRewriter) -> None:
        rewriter.erase(op)


@dataclass(frozen=True)
class RemoveAssume(FunctionPass):
    """Removes each `tirx.assume`, and what was computed for it alone."""

    name = "remove-assume"

    def run(self, function: FuncOp) -> None:
        if find(function, tirx.AssumeOp):
            apply_patterns(function, _Remove())
            remove_dead_code(function)
