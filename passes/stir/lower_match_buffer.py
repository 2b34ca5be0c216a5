"""Rewrites accesses through views into accesses of their sources."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import edits, tirx
from xtir.dialects.index import ONE
from xtir.dialects.rewriting import replace_value
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns


def inline_view(view: tirx.ViewOp) -> None:
    for user in {use.operation: None for use in view.buffer.uses}:
        if isinstance(user, tirx.ViewOp):
            inline_view(user)
    for user in {use.operation: None for use in view.buffer.uses}:
        if isinstance(user, tirx.AccessOp | tirx.PlaceOp):
            user.set_exprs(view.source_indices(user.exprs))
        elif isinstance(user, tirx.OpaqueAccessOp):
            dropped = [ONE] * (len(view.origin) - len(view.shape))
            user.set_exprs([*view.source_indices(user.origin), *dropped, *user.sizes])
    replace_value(view.buffer, view.source)
    edits.erase(view)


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
