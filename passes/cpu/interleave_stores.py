"""Merges the strided vector stores that together fill a range of memory."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import tirx
from xtir.dialects.index import LANE, ZERO
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, walk
from xtir.dialects.support import dtypes
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns

_STRIDES = (2, 4, 8)


def _zipped(vectors: list[SSAValue], emitter: Emitter) -> SSAValue:
    """The first lane of each, then the second of each, and so on."""
    if len(vectors) == 1:
        return vectors[0]
    even = _zipped(vectors[::2], emitter)
    odd = _zipped(vectors[1::2], emitter)
    lanes = dtypes.lanes(even.type)
    picks = [lane + half for lane in range(lanes) for half in (0, lanes)]
    return emitter.value(tirx.ShuffleOp.get(even, odd, picks))


def _next_store(store: tirx.StoreOp) -> tirx.StoreOp | None:
    """The next access to its buffer, if that stores to the places just after."""
    buffer = root_buffer(store.buffer)
    op = store.next_op
    while op is not None:
        if isinstance(op, tirx.StoreOp) and op.buffer is store.buffer:
            follows = op.exprs == (store.exprs[0] + 1,) and op.lanes == store.lanes
            return op if follows and op.mask is None else None
        for inner in walk(op):
            may_leave = isinstance(inner, tirx.OpaqueOp | tirx.AssertOp | tirx.CheckIndexOp)
            if may_leave or any(root_buffer(operand) is buffer for operand in inner.operands):
                return None
        op = op.next_op
    return None


class _Interleave(OpPattern[tirx.StoreOp]):
    root = tirx.StoreOp

    def rewrite(self, op: tirx.StoreOp, rewriter: PatternRewriter) -> None:
        if not op.lanes or op.mask is not None or len(op.exprs) != 1:
            return
        (index,) = op.exprs
        stride = index.stride(LANE)
        if stride not in _STRIDES or any(dtypes.lanes(v.value.type) for v in index.vars - {LANE}):
            return
        stores = [op]
        while len(stores) < stride:
            following = _next_store(stores[-1])
            if following is None:
                return
            stores.append(following)
        emitter = Emitter.before(stores[-1])
        whole = _zipped([store.value for store in stores], emitter)
        emitter.add(tirx.StoreOp.get(whole, op.buffer, [index.substitute({LANE: ZERO}) + LANE.expr]))
        for store in stores:
            erase(store)


@dataclass(frozen=True)
class InterleaveStores(FunctionPass):
    """Replaces 2, 4 or 8 vector stores of that stride, at neighbouring places, by shuffles and one store.

    Each would else be a scatter. Runs after `vectorize-loop` and `unroll-loop`.
    """

    name = "interleave-stores"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Interleave())
