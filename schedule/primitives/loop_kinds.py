"""The primitives that say how a loop runs."""

from __future__ import annotations

import re

from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels.rewriting import enclosing, find
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import Access, Analysis
from xtir.passes.analysis.blocks import BlockFacts
from xtir.passes.analysis.dependence import Dependence
from xtir.passes.analysis.loops import ASSUME_INDEPENDENT, obstacle
from xtir.schedule.core.conflicts import carried_error, owner
from xtir.schedule.core.errors import Advice, ScheduleError
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks import remedies

_SERIAL = "Leave this loop serial."


def _remedy_for(found: Dependence) -> Advice:
    """A second buffer helps where an iteration overwrites what an earlier one has read."""
    if not found.first.writes and not _is_update(found.second):
        return "Write to a second buffer."
    return remedies.RFACTOR, _SERIAL


def _is_update(access: Access) -> bool:
    """Whether the store reads its own element."""
    loads = find(access.op.parent, tirx.LoadOp) if access.op.parent else []
    return any(load.buffer is access.op.buffer and load.exprs == access.op.exprs for load in loads)


def _make_concurrent(step: Step, loop: tirx.ForOp, kind: str) -> None:
    found = obstacle(Analysis(loop), loop, privatize=True)
    if found is not None:
        if step.checked:
            raise carried_error(
                f"would change the result of {owner(found.second)}", found, loop, _remedy_for(found)
            )
        edits.set_attribute(loop, ASSUME_INDEPENDENT, to_attribute(1))
    loop.set_kind(kind)


@primitive(Primitives.parallel, lists_loops=True, only_marks=True)
def parallel(step: Step, loop: tirx.ForOp) -> None:
    """Runs the iterations of a loop on all threads.

    No iteration writes an element that another uses, except in a temporary that each iteration writes
    before it reads: that becomes private to it. The accesses decide this, not the kinds of the axes.
    """
    _make_concurrent(step, loop, "parallel")


@primitive(Primitives.vectorize, lists_loops=True, only_marks=True)
def vectorize(step: Step, loop: tirx.ForOp) -> None:
    """Runs the iterations of a loop as the lanes of a vector, under the conditions of `parallel`.

    The extent may be any number, or symbolic, and predicates become masks.
    """
    _make_concurrent(step, loop, "vectorized")


@primitive(Primitives.unroll, only_marks=True)
def unroll(step: Step, loop: tirx.ForOp) -> None:
    """Writes out the iterations of a loop when it is lowered. One of unknown length stays a loop."""
    loop.set_kind("unrolled")


def _is_reduced_in(loop: tirx.ForOp, analysis: Analysis, buffer: SSAValue) -> bool:
    """Whether only one block uses the buffer during the loop, and accumulates into it."""
    blocks = {
        enclosing(access.op, stir.BlockOp) for access in analysis.accesses(loop) if access.buffer is buffer
    }
    if len(blocks) != 1:
        return False
    (block,) = blocks
    return block is not None and loop.is_ancestor(block) and BlockFacts(block).updates is not None


@primitive(Primitives.bind, lists_loops=True, only_marks=True)
def bind(step: Step, loop: tirx.ForOp, thread_axis: str) -> None:
    """Binds a loop to `blockIdx`, `threadIdx` or `vthread`, with `.x`, `.y` or `.z`. A CPU runs it in order.

    The conditions are those of `parallel`. The threads of a block may also share a sum, product, minimum or
    maximum, and buffers of a "shared" scope.
    """
    if not re.fullmatch(r"(blockIdx|threadIdx|vthread)\.[xyz]|vthread", thread_axis):
        raise ScheduleError("needs blockIdx, threadIdx or vthread, followed by .x, .y or .z", loop)
    analysis = Analysis(loop)

    def is_cooperative(buffer: SSAValue) -> bool:
        if not thread_axis.startswith("threadIdx"):
            return False
        return buffers.scope_of(buffer).startswith("shared") or _is_reduced_in(loop, analysis, buffer)

    if step.checked:
        found = obstacle(analysis, loop, privatize=True, ignored=is_cooperative)
        if found is not None:
            remedy = (remedies.BIND_THREADS, remedies.RFACTOR, _SERIAL)
            raise carried_error(f"would change the result of {owner(found.second)}", found, loop, remedy)
    else:
        edits.set_attribute(loop, ASSUME_INDEPENDENT, to_attribute(1))
    loop.set_kind("thread_binding", thread_axis)
