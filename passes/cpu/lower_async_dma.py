"""Hands asynchronous copies to a copy routine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import i64
from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ONE, ZERO, Expr, Facts, simplify_conditions
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, canonicalize
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.manager.base import FunctionPass, require_flat, require_lowered
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.support.pipelining import ASYNC


def _nest(loop: tirx.ForOp) -> list[tirx.ForOp]:
    inner = loop.body.first_op
    if isinstance(inner, tirx.ForOp) and inner is loop.body.last_op:
        return [loop, *_nest(inner)]
    return [loop]


def _length(nest: Sequence[tirx.ForOp], index: Expr, facts: Facts) -> Expr | None:
    """How many elements the nest walks over, if it takes them one after another."""
    counters = [loop.var for loop in nest]
    length = ONE
    for loop in reversed(nest):
        if loop.stop == 1:
            continue
        parts = index.linear_in(loop.var)
        if parts is None or parts[0] != length or not loop.stop.vars.isdisjoint(counters):
            return None
        if length != 1 and not facts.proves_all([length, loop.stop]):
            return None  # two negative lengths would multiply
        length *= loop.stop
    return length


@dataclass
class _CopyToCall(OpPattern[tirx.ForOp]):
    root = tirx.ForOp
    function: FuncOp

    def rewrite(self, op: tirx.ForOp, rewriter: PatternRewriter) -> None:
        if not self.function.is_ancestor(op) or all(ASYNC not in a.attributes for a in (op, *ancestors(op))):
            return
        if any(isinstance(outer, tirx.ForOp) and outer.kind == "launch" for outer in ancestors(op)):
            return  # a GPU has its own copies
        nest = _nest(op)
        match list(nest[-1].body.ops):
            case [tirx.LoadOp(lanes=0) as load, tirx.StoreOp() as store] if store.value is load.value:
                ends = [load, store]
            case _:
                return
        for end in ends:
            require_flat(end.buffer, LowerAsyncDMA.name, end)
        is_parallel = any(loop.kind == "parallel" for loop in nest)
        if is_parallel or root_buffer(load.buffer) is root_buffer(store.buffer):
            return
        for loop in nest:
            canonicalize(loop)
        analysis = Analysis(op)
        length, other = (_length(nest, end.exprs[0], analysis.at(op).facts) for end in ends)
        accesses = [analysis.access(end) for end in ends]
        if length is None or length != other or not all(a.facts.proves_all(a.in_bounds) for a in accesses):
            return
        emitter = Emitter.before(op).guard(simplify_conditions([length - 1], analysis.at(op).facts))
        starts = [[end.exprs[0].substitute({loop.var: ZERO for loop in nest})] for end in ends]
        source, target = (emitter.value(tirx.AddressOp.get(e.buffer, s)) for e, s in zip(ends, starts))
        byte_count = length * buffers.dtype_of(load.buffer).bytes
        size = emitter.op("arith.index_cast", emitter.index(byte_count), to=i64)
        for mode, end, start in zip(("read", "fill"), ends, starts):
            emitter.add(tirx.OpaqueAccessOp.get(mode, end.buffer, start, [length]))
        emitter.add(tirx.CallOp.get("memcpy", [target, source, size], None, intrinsic=False))
        rewriter.erase(op)


@dataclass(frozen=True)
class LowerAsyncDMA(FunctionPass):
    """Replaces each contiguous copy under the annotation `async_scope` by one call of a copy routine.

    On a CPU that is `memcpy`, which is done when it returns. A copy that is strided, guarded or not proved to
    be in bounds stays a loop. Runs after `flatten-buffer`.
    """

    name = "lower-async-dma"
    namespace = "s_tir."
    runs_with = "tirx.use_async_copy"

    def run(self, function: FuncOp) -> None:
        require_lowered(
            function, self.name, {stir.BlockOp: "lower-opaque-block", tirx.ViewOp: "lower-match-buffer"}
        )
        apply_patterns(function, _CopyToCall(function))
