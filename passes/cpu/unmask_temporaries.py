"""Replaces masked accesses to small temporaries by whole ones, so that these can live in registers."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import LANE, const
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, erase, replace_value
from xtir.dialects.support.names import name_of
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


def _lengthen(alloc: tirx.AllocOp, size: int) -> None:
    old = alloc.buffer
    longer = tirx.AllocOp.get(name_of(old), buffers.dtype_of(old), [const(size)], buffers.scope_of(old))
    replace_value(old, Emitter.before(alloc).value(longer))
    erase(alloc)


class _Unmask(OpPattern[tirx.AccessOp]):
    root = tirx.AccessOp

    def rewrite(self, op: tirx.AccessOp, rewriter: PatternRewriter) -> None:
        alloc = op.buffer.owner
        if op.mask is None or not isinstance(alloc, tirx.AllocOp) or len(op.exprs) != 1:
            return
        first = (op.exprs[0] - LANE.expr).constant
        size = alloc.shape[0].constant
        if first is None or size is None or not 0 <= first < size:
            return
        # Another thread may be writing the lanes that are off.
        loops = [p for p in ancestors(op) if isinstance(p, tirx.ForOp) and not p.is_ancestor(alloc)]
        if any(loop.kind == "parallel" for loop in loops):
            return
        if first + op.lanes > size:
            if not all(isinstance(use.operation, tirx.AccessOp) for use in op.buffer.uses):
                return
            _lengthen(alloc, first + op.lanes)
        emitter = Emitter.before(op)
        whole = emitter.value(tirx.LoadOp.get(op.buffer, op.exprs, op.lanes))
        if isinstance(op, tirx.StoreOp):
            merged = emitter.op("arith.select", op.mask, op.value, whole)
            emitter.add(tirx.StoreOp.get(merged, op.buffer, op.exprs))
        else:
            zero = emitter.constant(0, buffers.dtype_of(op.buffer))
            replace_value(op.results[0], emitter.op("arith.select", op.mask, whole, zero))
        rewriter.erase(op)


@dataclass(frozen=True)
class UnmaskTemporaries(FunctionPass):
    """Turns a masked load or store into a whole one and a select, where no other thread can notice.

    It applies to a vector at a constant place in a flat temporary, which grows to hold all the lanes. LLVM
    then keeps the partial results of a ragged tile in registers.
    """

    name = "unmask-temporaries"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Unmask())
