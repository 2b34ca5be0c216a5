"""Shares out the copies of `read_at` and `write_at` among the threads of a block."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import buffers, edits, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, const, simplify, simplify_conditions
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.rewriting import ancestors, erase, find, free_values, move, substitute
from xtir.dialects.tirx.annotations import LOCAL_STAGE
from xtir.dialects.tirx.intrinsics import THREAD_AXES
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.loops import obstacle
from xtir.passes.analysis.threads import bound_loops, is_bound, threads_around
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns

_WIDEST_BYTES = 16


def _nest_in(op: Operation) -> list[tirx.ForOp]:
    match [inner for inner in op.regions[0].block.ops if not isinstance(inner, stir.OrderOp)]:
        case [tirx.ForOp(kind="serial") as loop] if loop.is_canonical and (loop.stop.constant or 0) > 0:
            return [loop, *_nest_in(loop)]
    return []


def _threads_for(block: stir.BlockOp) -> dict[str, int]:
    """The extent of each axis: that of the loop around the copy, or else the longest in the kernel."""
    root = [op for op in ancestors(block) if is_bound(op)][-1:]
    loops = sorted((p for r in root for p in bound_loops(r)), key=lambda loop: loop.extent.offset)
    known = {p.axis: p.extent.constant for p in (*loops, *threads_around(block))}
    return {axis: size for axis in THREAD_AXES[::-1] if (size := known.get(axis) or 0) > 0}


class _ShareOut(OpPattern[stir.BlockOp]):
    root = stir.BlockOp

    def rewrite(self, op: stir.BlockOp, rewriter: PatternRewriter) -> None:
        if "auto_copy" not in op.attributes or op.kinds or not (nest := _nest_in(op)):
            return
        accesses, threads, analysis = find(op, tirx.AccessOp), _threads_for(op), Analysis(op)
        if (
            not (threads and any(buffers.is_shared(access.buffer) for access in accesses))
            or any(loop.value in free_values(op) or loop.is_lockstep for loop in threads_around(op))
            or any(obstacle(analysis, loop, privatize=False) for loop in nest)
        ):
            return
        wanted = from_attribute(op.attributes.get("vector_bytes", to_attribute(_WIDEST_BYTES)))
        element = max(buffers.dtype_of(access.buffer).bytes for access in accesses)
        lanes = math.gcd(nest[-1].stop.offset, max(wanted // element, 1) if isinstance(wanted, int) else 1)
        total = math.prod(loop.stop.offset for loop in nest)
        rounds = -(-total // (lanes * math.prod(threads.values())))
        levels = [("round", rounds, "unrolled"), *((a, n, "thread_binding") for a, n in threads.items())]
        emitter, position, facts = Emitter.before(op), ZERO, analysis.at(op).facts
        for name, extent, kind in (*levels, ("lane", lanes, "vectorized")):
            loop = emitter.add(tirx.ForOp.get(name.replace("hreadIdx.", ""), const(extent)))
            loop.set_kind(kind, name if name in threads else None)
            emitter, position = emitter.into(loop.body), position * extent + loop.var.expr
            facts = facts.with_range(loop.var, ZERO, loop.stop)
        move([op], emitter)
        op.set_axes([], [*op.predicate, *simplify_conditions([total - 1 - position], facts)])
        for loop in reversed(nest):
            substitute({loop.var: simplify(position if loop is nest[0] else position % loop.stop, facts)})
            position //= loop.stop
        move(nest[-1].body.ops, Emitter.before(nest[0]))
        erase(nest[0])
        edits.pop_attribute(op, "auto_copy")
        local_stage = edits.pop_attribute(op, "local_stage")
        if local_stage is not None and from_attribute(local_stage):
            edits.set_attribute(op, LOCAL_STAGE, to_attribute(1))


@dataclass(frozen=True)
class LowerAutoCopy(FunctionPass):
    """Spreads each block with the annotation `auto_copy` that reads or fills shared memory over the threads.

    Neighbouring threads take neighbouring vectors of `vector_bytes`, by default 16. With the annotation
    `local_stage`, the copy goes on to `manifest-shared-memory-local-stage`. A copy of symbolic size, or one
    that differs between threads, stays as it is. Runs after `convert-blocks-to-opaque`.
    """

    name = "lower-auto-copy"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _ShareOut())
