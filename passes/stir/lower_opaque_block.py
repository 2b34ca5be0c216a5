"""Dissolves blocks that have no axes."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.index import ONE
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, move
from xtir.dialects.support.errors import XtirError
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.support.temporaries import pass_layouts_on

_SCOPES = ("async_scope", "double_buffer_scope")
"""Annotations that later passes act on. They go to a loop of one iteration."""


def dissolve(op: stir.BlockOp) -> None:
    if op.init is not None:
        raise XtirError(f'block "{op.label}" is not opaque; run lower-init-block first', op)
    if op.kinds:
        raise XtirError(f'block "{op.label}" is not opaque; run convert-blocks-to-opaque first', op)
    pass_layouts_on(op)
    body = [inner for inner in op.body.ops if not isinstance(inner, stir.OrderOp)]
    emitter = Emitter.before(op).guard(op.predicate)
    if scopes := {key: value for key, value in op.attributes.items() if key in _SCOPES}:
        loop = emitter.add(tirx.ForOp.get("scope", ONE))
        loop.attributes = scopes
        emitter = emitter.into(loop.body)
    move(body, emitter)
    erase(op)


class _Dissolve(OpPattern[stir.BlockOp]):
    root = stir.BlockOp

    def rewrite(self, op: stir.BlockOp, rewriter: PatternRewriter) -> None:
        dissolve(op)


@dataclass(frozen=True)
class LowerOpaqueBlock(FunctionPass):
    """Replaces each block by its body, under a branch if it has a predicate.

    Runs after `convert-blocks-to-opaque`.
    """

    name = "lower-opaque-block"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Dissolve())
