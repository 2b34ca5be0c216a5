"""Rewrites accesses through views into accesses of their sources."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.kernels.rewriting import inline_view
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


class _InlineView(OpPattern[tirx.ViewOp]):
    root = tirx.ViewOp

    def rewrite(self, op: tirx.ViewOp, rewriter: PatternRewriter) -> None:
        inline_view(op)


@dataclass(frozen=True)
class LowerMatchBuffer(FunctionPass):
    """Removes every `tirx.view`, adding its origin to the accesses through it."""

    name = "lower-match-buffer"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _InlineView())
