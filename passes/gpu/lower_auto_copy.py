"""Shares out the copies of `read_at` and `write_at` among the threads of a block."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.gpux import THREAD_AXES
from xtir.dialects.index import ZERO, Facts, const, simplify, simplify_conditions
from xtir.dialects.ir import from_attribute, to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, erase, find, free_values, move, substitute
from xtir.dialects.tirx.annotations import LOCAL_STAGE
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.loops import obstacle
from xtir.passes.analysis.threads import bound_loops, is_bound, threads_around
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns

_WIDEST_BYTES = 16


def _nest_in(op: Operation) -> list[tirx.ForOp]:
    match [inner for inner in op.regions[0].block.ops if not isinstance(inner, stir.OrderOp)]:
        case [tirx.ForOp(kind="serial") as loop] if loop.is_canonical and (loop.stop.constant or 0) > 0:
            return [loop, *_nest_in(loop)]
    return []


def _threads_for(block: stir.BlockOp) -> dict[str, int]:
    """The extent of each axis: that of the loop around the copy, or else the longest in the kernel."""
    around = [op for op in ancestors(block) if is_bound(op)]
    if not around:
        return {}
    by_length = sorted(bound_loops(around[-1]), key=lambda loop: loop.extent.offset)
    extents = {loop.axis: loop.extent.constant or 0 for loop in (*by_length, *threads_around(block))}
    return {axis: extents[axis] for axis in reversed(THREAD_AXES) if extents.get(axis, 0) > 0}


def _can_be_shared_out(block: stir.BlockOp, nest: list[tirx.ForOp], analysis: Analysis) -> bool:
    if not any(buffers.is_shared(access.buffer) for access in find(block, tirx.AccessOp)):
        return False
    used = free_values(block)
    if any(loop.value in used or loop.is_lockstep for loop in threads_around(block)):
        return False
    return not any(obstacle(analysis, loop, privatize=False) for loop in nest)


def _lanes(block: stir.BlockOp, innermost: tirx.ForOp) -> int:
    wanted_bytes = from_attribute(block.attributes.get("vector_bytes", to_attribute(_WIDEST_BYTES)))
    if not isinstance(wanted_bytes, int):
        return 1
    element_bytes = max(buffers.dtype_of(access.buffer).bytes for access in find(block, tirx.AccessOp))
    return math.gcd(innermost.stop.offset, max(wanted_bytes // element_bytes, 1))


def _new_loops(total: int, threads: dict[str, int], lanes: int) -> list[tirx.ForOp]:
    """Rounds in which each thread copies one vector."""
    rounds = const(total).ceildiv(lanes * math.prod(threads.values()))
    loops = [tirx.ForOp.get("round", rounds, "unrolled")]
    for axis, extent in threads.items():
        loops.append(tirx.ForOp.get(f"t{axis[-1]}", const(extent)))
        loops[-1].set_kind("thread_binding", axis)
    return [*loops, tirx.ForOp.get("lane", const(lanes), "vectorized")]


def _share_out(block: stir.BlockOp, nest: list[tirx.ForOp], threads: dict[str, int], facts: Facts) -> None:
    total = math.prod(loop.stop.offset for loop in nest)
    emitter = Emitter.before(block)
    position = ZERO
    for loop in _new_loops(total, threads, _lanes(block, nest[-1])):
        emitter = emitter.into(emitter.add(loop).body)
        position = position * loop.stop + loop.var.expr
        facts = facts.with_range(loop.var, ZERO, loop.stop)
    move([block], emitter)
    block.set_axes([], [*block.predicate, *simplify_conditions([total - 1 - position], facts)])
    for loop in reversed(nest[1:]):
        substitute({loop.var: simplify(position % loop.stop, facts)})
        position //= loop.stop
    substitute({nest[0].var: simplify(position, facts)})
    move(nest[-1].body.ops, Emitter.before(nest[0]))
    erase(nest[0])


class _ShareOut(OpPattern[stir.BlockOp]):
    root = stir.BlockOp

    def rewrite(self, op: stir.BlockOp, rewriter: PatternRewriter) -> None:
        if "auto_copy" not in op.attributes or op.kinds:
            return
        nest = _nest_in(op)
        threads = _threads_for(op)
        analysis = Analysis(op)
        if not nest or not threads or not _can_be_shared_out(op, nest, analysis):
            return
        _share_out(op, nest, threads, analysis.at(op).facts)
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
