"""The primitives that say how a loop runs."""

from __future__ import annotations

import re

from xdsl.ir import SSAValue

from xtir.dialects import buffers, edits, stir, tirx
from xtir.dialects.ir import to_attribute
from xtir.dialects.rewriting import enclosing
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.blocks import BlockFacts
from xtir.passes.analysis.loops import ASSUME_INDEPENDENT, obstacle
from xtir.passes.analysis.reductions import update_of
from xtir.schedule.core.conflicts import carried_error, owner
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.step import Step, primitive


def _make_concurrent(step: Step, loop: tirx.ForOp, kind: str) -> None:
    if (found := obstacle(Analysis(loop), loop, privatize=True)) is not None:
        if step.checked:
            store = next(access.op for access in (found.first, found.second) if access.writes)
            reduces = isinstance(store.parent_op(), stir.InitOp) or (
                isinstance(store, tirx.StoreOp) and update_of(store)
            )
            remedy = (
                "Give each iteration its own partial result with rfactor."
                if reduces
                else "Write to a second buffer."
            )
            raise carried_error(f"would change the result of {owner(found.second)}", found, loop, remedy)
        edits.set_attribute(loop, ASSUME_INDEPENDENT, to_attribute(1))
    loop.set_kind(kind)


@primitive(Primitives.parallel, lists_loops=True)
def parallel(step: Step, loop: tirx.ForOp) -> None:
    """Runs the iterations of a loop on all threads.

    No iteration writes an element that another uses, except in a temporary that each iteration writes
    before it reads: that becomes private to it. The accesses decide this, not the kinds of the axes.
    """
    _make_concurrent(step, loop, "parallel")


@primitive(Primitives.vectorize, lists_loops=True)
def vectorize(step: Step, loop: tirx.ForOp) -> None:
    """Runs the iterations of a loop as the lanes of a vector, under the conditions of `parallel`.

    The extent may be any number, or symbolic, and predicates become masks.
    """
    _make_concurrent(step, loop, "vectorized")


@primitive(Primitives.unroll)
def unroll(step: Step, loop: tirx.ForOp) -> None:
    """Writes out the iterations of a loop when it is lowered. One of unknown length stays a loop."""
    loop.set_kind("unrolled")


@primitive(Primitives.bind, lists_loops=True)
def bind(step: Step, loop: tirx.ForOp, thread_axis: str) -> None:
    """Binds a loop to `blockIdx`, `threadIdx` or `vthread`, with `.x`, `.y` or `.z`. A CPU runs it in order.

    The conditions are those of `parallel`. The threads of a block may also share a sum, product, minimum or
    maximum, and buffers of a "shared" scope.
    """
    if not re.fullmatch(r"(blockIdx|threadIdx|vthread)\.[xyz]|vthread", thread_axis):
        raise ScheduleError("needs blockIdx, threadIdx or vthread, followed by .x, .y or .z", loop)
    analysis = Analysis(loop)

    def is_cooperative(buffer: SSAValue) -> bool:
        blocks = {enclosing(a.op, stir.BlockOp) for a in analysis.accesses(loop) if a.buffer is buffer}
        facts = [BlockFacts(block) for block in blocks if block is not None and loop.is_ancestor(block)]
        reduces = len(blocks) == len(facts) == 1 and facts[0].updates is not None
        return thread_axis.startswith("threadIdx") and (
            buffers.scope_of(buffer).startswith("shared") or reduces
        )

    if (
        step.checked
        and (found := obstacle(analysis, loop, privatize=True, ignored=is_cooperative)) is not None
    ):
        remedy = "Bind a reduction to threadIdx, or give each iteration its own partial result with rfactor."
        raise carried_error(f"would change the result of {owner(found.second)}", found, loop, remedy)
    if not step.checked:
        edits.set_attribute(loop, ASSUME_INDEPENDENT, to_attribute(1))
    loop.set_kind("thread_binding", thread_axis)
