"""What must hold after any step, whichever primitive it was."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.core.dominance import first_undominated
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.launching import as_launched
from xtir.passes.analysis.loops import ASSUME_INDEPENDENT, CONCURRENT_KINDS, obstacle
from xtir.schedule.core.conflicts import carried_error
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.versions import Version


def require_scoping(root: Operation) -> None:
    """Each init comes first in its block, and each value is defined where it is used."""
    for init in find(root, stir.InitOp):
        earlier = init.prev_op
        while isinstance(earlier, tirx.AllocOp | tirx.ViewOp | stir.OrderOp):
            earlier = earlier.prev_op
        if earlier is not None:
            remedy = "Use decompose_reduction before blockize."
            raise ScheduleError("would put a statement before the init of its block", init, remedy=remedy)
    found = first_undominated(root)
    if found is not None:
        user, value = found
        raise ScheduleError(
            f"would use {name_of(value, 'a value')} where it is not defined",
            user,
            remedy="Allocate buffers at the top of their block, and pass loop variables to blocks as axes.",
        )


def require_independent_iterations(
    roots: Sequence[Operation], before: Version, copies: Mapping[Operation, Operation]
) -> None:
    """A parallel or vectorized loop that was proved independent must still be."""
    for root in roots:
        loops = [
            loop
            for loop in find(root, tirx.ForOp)
            if loop.kind in CONCURRENT_KINDS and ASSUME_INDEPENDENT not in loop.attributes
        ]
        if not loops:
            continue
        analysis = Analysis(root)
        for loop in loops:
            found = obstacle(analysis, loop, privatize=True)
            if found is not None and not _was_dependent(loop, before, copies):
                problem = f"would tie together the iterations of the {loop.kind} loop {loop.label}"
                remedy = f"Choose a place outside loop {loop.label}, or leave that loop serial."
                raise carried_error(problem, found, loop, remedy)


def _was_dependent(loop: tirx.ForOp, before: Version, copies: Mapping[Operation, Operation]) -> bool:
    original = next((old for old, copy in copies.items() if copy is loop), None)
    if original is None:
        return False
    # The original is out of its function now, and whether a buffer is private depends on all its uses there.
    rebuilt: dict[Operation, Operation] = {}
    before.copy(rebuilt)
    old = rebuilt[original]
    assert isinstance(old, tirx.ForOp)
    return obstacle(Analysis(old), old, privatize=True) is not None


def require_same_results(before: FuncOp, after: FuncOp) -> None:
    from xtir.dialects.executor.samples import changed_result  # it loads NumPy

    if before.function_type != after.function_type:
        return
    change = changed_result(as_launched(before), as_launched(after))
    if change:
        raise ScheduleError("changes the result on seeded arguments", detail=f"After it, {change}.")
