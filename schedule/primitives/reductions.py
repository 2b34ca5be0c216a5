"""The primitive that takes the init out of a reduction."""

from __future__ import annotations

from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.index import Expr, Facts, Var, simplify_conditions
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, free_values, instantiate
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import conditions_in, variables_in
from xtir.schedule.core.conflicts import require_none_precedes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import loops_around
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.checks.loops import require_around
from xtir.schedule.primitives.checks.stages import scope_analysis
from xtir.schedule.primitives.edits.nests import block_like, copy_axes, copy_loop


def _emit_loops_for_init(
    chain: list[tirx.ForOp], used: set[SSAValue], in_init: Facts, outside: Facts, emitter: Emitter
) -> tuple[Emitter, Facts, dict[Var, Expr], list[Expr]]:
    """Copy the loops that the init needs. Of the others it runs in the first iteration only.

    Returns the place inside the copies, the facts there, the new value of each loop, and the conditions under
    which the others have a first iteration.
    """
    facts = outside
    mapping: dict[Var, Expr] = {}
    nonempty: list[Expr] = []
    for old in chain:
        if old.value not in used and in_init.proves(old.start - old.var.expr):
            mapping[old.var] = old.start.substitute(mapping)
            nonempty.append(old.stop - old.start - 1)
        else:
            new = copy_loop(old, f"{old.label}_init", mapping, emitter)
            emitter = emitter.into(new.body)
            facts = facts.with_range(new.var, new.start, new.stop)
            mapping[old.var] = new.var.expr
    return emitter, facts, mapping, nonempty


@primitive(Primitives.decompose_reduction, moves=True, lists_loops=True)
def decompose_reduction(step: Step, block: stir.BlockOp, loop: tirx.ForOp) -> stir.BlockOp:
    """Makes the init of a reduction a block of its own, just before a loop around it.

        for i, k in T.grid(4, 8):             for i_init in range(4): C[i_init] = 0    # "C_init"
            with T.init(): C[i] = 0     ->    for i, k in T.grid(4, 8):
            C[i] += A[i, k]                       C[i] += A[i, k]                      # "C_update"

    Nothing in the loop uses an element, or changes a value that its init reads, before that init. Reduction
    loops outside `loop`, and those that may be empty, give the new block a predicate.
    """
    init = block.init
    if init is None:
        raise ScheduleError(f"needs a reduction with an init, and {describe(block)} has none", block)
    require_around(loop, block)
    analysis = scope_analysis(block)
    outer = analysis.at(loop)
    in_init = analysis.inside(init.body)
    guards = in_init.guards[len(outer.guards) :]
    if not all(guard.exact for guard in guards):
        problem = f"cannot tell outside loop {loop.label} whether the init runs, as that depends on data"
        raise ScheduleError(problem, init, remedy=remedies.other_loop("Choose a loop inside the branch."))
    if step.checked:
        own = [access for access in analysis.accesses(init) if not init.is_ancestor(access.buffer.owner)]
        others = [access for access in analysis.accesses(loop) if not init.is_ancestor(access.op)]
        outcome = "outside the loop the init would come first"
        require_none_precedes(
            others, own, len(outer.loops), outcome, remedies.other_loop("Choose an inner loop.")
        )

    kept = [axis for axis in block.axes if axis.kind != "R"]
    used = set(free_values(init))
    used.update(variable.value for variable in variables_in(axis.binding for axis in kept))
    around = loops_around(block)
    chain = around[around.index(loop) :]
    emitter, facts, mapping, nonempty = _emit_loops_for_init(
        chain, used, in_init.facts, outer.facts, Emitter.before(loop)
    )
    seed = emitter.add(block_like(block, f"{block.label}_init"))
    axes = {axis.var: axis.start.substitute(mapping) for axis in block.axes} | copy_axes(kept, seed, mapping)
    conditions = [condition.substitute(mapping) for condition in (*conditions_in(guards), *nonempty)]
    seed.set_axes(seed.axes, simplify_conditions(conditions, facts))
    views = [op for op in block.body.ops if isinstance(op, tirx.ViewOp) and op.buffer in used]
    instantiate([*views, *init.body.ops], mapping | axes, emitter.into(seed.body))
    for op in [init, *(op for op in block.body.ops if isinstance(op, stir.OrderOp))]:
        erase(op)
    block.rename(f"{block.label}_update")
    return seed
