"""Swizzles tiles in shared memory."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.index import simplify
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.annotations import PERMUTED
from xtir.passes.analysis.accesses import Analysis, users_of
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.support.intrinsics import lower_intrinsics
from xtir.passes.support.temporaries import can_have_versions, pass_layouts_on

_CHUNK_BYTES = 16
_CHUNKS_IN_ALL_BANKS = 8


@dataclass
class _Permute(OpPattern[tirx.AllocOp]):
    root = tirx.AllocOp
    analysis: Analysis

    def rewrite(self, op: tirx.AllocOp, rewriter: PatternRewriter) -> None:
        if edits.pop_attribute(op, PERMUTED) is None:
            return
        width = _CHUNK_BYTES // buffers.dtype_of(op.buffer).bytes
        length = 0
        if len(op.shape) > 1:
            length = op.shape[-1].constant
        if not length or length % width or not can_have_versions(op.buffer):
            problem = f"must have rows of a multiple of {_CHUNK_BYTES} bytes, and no views, to be permuted"
            raise XtirError(f"{name_of(op.buffer)} {problem}", op)
        period = math.gcd(length // width, _CHUNKS_IN_ALL_BANKS)
        for user in users_of(op.buffer):
            if isinstance(user, tirx.AccessOp):
                self._rotate(user, width, period)

    def _rotate(self, access: tirx.AccessOp, width: int, period: int) -> None:
        """A chunk has `width` elements, and moves within its group of `period` chunks."""
        facts = self.analysis.facts_for(access)
        *outer, row, column = map(self.analysis.at(access).resolve, access.exprs)
        chunk = simplify(column // width, facts)
        turn = simplify(row // (_CHUNKS_IN_ALL_BANKS // period), facts)
        moved = simplify(chunk // period, facts) * period + simplify((chunk + turn) % period, facts)
        access.set_exprs([*outer, row, moved * width + simplify(column % width, facts)])


@dataclass(frozen=True)
class InjectPermutedLayout(FunctionPass):
    """Rotates the 16-byte chunks of each row of a shared buffer by an amount that depends on the row.

    Eight chunks of a column then lie in different banks, as do eight of a row, with no padding. It applies to
    the buffers that a block with the annotation `permuted_layout` writes. Runs before `flatten-buffer`.
    """

    name = "inject-permuted-layout"

    def run(self, function: FuncOp) -> None:
        if any(PERMUTED in block.attributes for block in find(function, stir.BlockOp)):
            lower_intrinsics(function)
        for block in find(function, stir.BlockOp):
            pass_layouts_on(block)
            edits.pop_attribute(block, PERMUTED)
        apply_patterns(function, _Permute(Analysis(function)))
