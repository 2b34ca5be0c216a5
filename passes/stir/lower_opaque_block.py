"""Dissolves blocks that have no axes."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.rewriting import move
from xtir.passes.analysis.accesses import has_fixed_layout
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns


def _pass_alignments_on(block: stir.BlockOp) -> None:
    """Hand `storage_align`'s wishes to the allocations, for `flatten-buffer`. They change no result."""
    if (wishes := block.attributes.get(stir.DIM_ALIGN)) is None:
        return
    entries = from_attribute(wishes)
    entries = [e for e in entries if isinstance(e, list) and len(e) == 4] if isinstance(entries, list) else []
    for number, buffer in enumerate(stir.block_buffers(block, "writes")):
        own = [e[1:] for e in entries if e[0] == number and all(isinstance(n, int) for n in e) and e[2] > 0]
        if own and isinstance(buffer.owner, tirx.AllocOp) and not has_fixed_layout(buffer):
            buffer.owner.attributes[stir.DIM_ALIGN] = to_attribute(own)


class _Dissolve(OpPattern[stir.BlockOp]):
    root = stir.BlockOp

    def rewrite(self, op: stir.BlockOp, rewriter: PatternRewriter) -> None:
        if op.kinds or op.init is not None:
            first = "convert-blocks-to-opaque" if op.init is None else "lower-init-block"
            raise XtirError(f'block "{op.label}" is not opaque; run {first} first', op)
        _pass_alignments_on(op)
        body = [inner for inner in op.body.ops if not isinstance(inner, stir.OrderOp)]
        move(body, Emitter.before(op).guard(op.predicate))
        rewriter.erase(op)


@dataclass(frozen=True)
class LowerOpaqueBlock(FunctionPass):
    """Replaces each block by its body, under a branch if it has a predicate.

    Runs after `convert-blocks-to-opaque`.
    """

    name = "lower-opaque-block"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Dissolve())
