"""Removes the axes of blocks."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir
from xtir.dialects.kernels.rewriting import remove_axes
from xtir.passes.manager.base import FunctionPass, require_lowered
from xtir.passes.manager.patterns import OpPattern, apply_patterns


class _RemoveAxes(OpPattern[stir.BlockOp]):
    root = stir.BlockOp

    def rewrite(self, op: stir.BlockOp, rewriter: PatternRewriter) -> None:
        remove_axes(op)


@dataclass(frozen=True)
class ConvertBlocksToOpaque(FunctionPass):
    """Replaces the axes of every block by their bindings. Runs after `lower-init-block`."""

    name = "convert-blocks-to-opaque"

    def run(self, function: FuncOp) -> None:
        require_lowered(function, self.name, {stir.InitOp: "lower-init-block"})
        apply_patterns(function, _RemoveAxes())
