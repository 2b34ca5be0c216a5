"""The primitives that say how a loop runs."""

from __future__ import annotations

from xtir.dialects import tirx
from xtir.dialects.ir import to_attribute
from xtir.dialects.sched import ops
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.loops import ASSUME_INDEPENDENT, obstacle
from xtir.passes.analysis.reductions import update_of
from xtir.schedule.conflicts import carried_error, owner
from xtir.schedule.step import Step, primitive


def _make_concurrent(step: Step, loop: tirx.ForOp, kind: str) -> None:
    if (found := obstacle(Analysis(loop), loop, privatize=True)) is not None:
        if step.checked:
            stores = [
                access.op for access in (found.first, found.second) if isinstance(access.op, tirx.StoreOp)
            ]
            block = stores[0].parent_op()
            reduces = update_of(stores[0]) is not None or (block is not None and block.name == "stir.init")
            remedy = (
                "Give each iteration its own partial result with rfactor."
                if reduces
                else "Write to a second buffer."
            )
            raise carried_error(f"would change the result of {owner(found.second)}", found, loop, remedy)
        loop.attributes[ASSUME_INDEPENDENT] = to_attribute(1)
    loop.set_kind(kind)


@primitive(ops.ParallelOp, lists_loops=True)
def parallel(step: Step, loop: tirx.ForOp) -> None:
    """Runs the iterations of a loop on all threads.

    No iteration writes an element that another uses, except in a temporary that each iteration writes
    before it reads: that becomes private to it. The accesses decide this, not the kinds of the axes.
    """
    _make_concurrent(step, loop, "parallel")


@primitive(ops.VectorizeOp, lists_loops=True)
def vectorize(step: Step, loop: tirx.ForOp) -> None:
    """Runs the iterations of a loop as the lanes of a vector, under the conditions of `parallel`.

    The extent may be any number, or symbolic, and predicates become masks.
    """
    _make_concurrent(step, loop, "vectorized")


@primitive(ops.UnrollOp)
def unroll(step: Step, loop: tirx.ForOp) -> None:
    """Writes out the iterations of a loop when it is lowered. One of unknown length stays a loop."""
    loop.set_kind("unrolled")
