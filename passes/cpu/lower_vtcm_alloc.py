"""Puts the scratch buffers of a function in arenas."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import const
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find, replace_value
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import users_of
from xtir.passes.analysis.lifetimes import VTCM, Scratch
from xtir.passes.manager.base import FunctionPass, require_flat, require_lowered
from xtir.passes.manager.patterns import OpPattern, apply_patterns


class _Carve(OpPattern[tirx.AllocOp]):
    root = tirx.AllocOp

    def __init__(self, scratch: Scratch) -> None:
        self.places = {op: (key, arena) for key, arena in scratch.arenas.items() for op in arena.offsets}
        self.memories: dict[tuple[Block, DType], SSAValue] = {}

    def rewrite(self, op: tirx.AllocOp, rewriter: PatternRewriter) -> None:
        if buffers.scope_of(op.buffer) != VTCM:
            return
        require_flat(op.buffer, LowerVtcmAlloc.name, op)
        users = users_of(op.buffer)
        indexed = [u for u in users if isinstance(u, tirx.AccessOp | tirx.PlaceOp | tirx.OpaqueAccessOp)]
        if op in self.places and len(indexed) == len(users):
            (block, dtype), arena = self.places[op]
            for user in indexed:
                user.set_exprs([user.exprs[0] + arena.offsets[op], *user.exprs[1:]])
            replace_value(op.buffer, self._memory(block, dtype, arena.size))
        else:
            plain = tirx.AllocOp.get(name_of(op.buffer), buffers.dtype_of(op.buffer), op.shape)
            replace_value(op.buffer, Emitter.before(op).value(plain))
        rewriter.erase(op)

    def _memory(self, block: Block, dtype: DType, size: int) -> SSAValue:
        if (block, dtype) not in self.memories:
            first = next(op for op in block.ops if not isinstance(op, tirx.AssumeShapeOp))
            alloc = tirx.AllocOp.get("vtcm", dtype, [const(size)])
            self.memories[block, dtype] = Emitter.before(first).value(alloc)
        return self.memories[block, dtype]


@dataclass(frozen=True)
class LowerVtcmAlloc(FunctionPass):
    """Replaces the `global.vtcm` buffers by parts of a scratch arena, one for each thread and element type.

    A CPU has no such memory, so the arena is an ordinary temporary, of the size that `verify-vtcm-limit`
    checks. A buffer whose size has no bound, or that goes whole to a call, becomes a temporary of its own.
    Runs after `flatten-buffer`.
    """

    name = "lower-vtcm-alloc"
    namespace = "s_tir."

    def run(self, function: FuncOp) -> None:
        if any(buffers.scope_of(op.buffer) == VTCM for op in find(function, tirx.AllocOp)):
            require_lowered(function, self.name, {stir.BlockOp: "lower-opaque-block"})
            apply_patterns(function, _Carve(Scratch(function)))
