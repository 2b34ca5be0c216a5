"""The primitive that takes the init out of a reduction."""

from __future__ import annotations

from xtir.dialects import stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import simplify_conditions
from xtir.dialects.rewriting import erase, free_values, instantiate
from xtir.dialects.sched import Primitives
from xtir.schedule.core.conflicts import require_none_precedes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import loops_around
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks.stages import scope_analysis
from xtir.schedule.primitives.edits.nests import block_like, copy_axes, copy_loop


@primitive(Primitives.decompose_reduction, moves=True, lists_loops=True)
def decompose_reduction(step: Step, block: stir.BlockOp, loop: tirx.ForOp) -> stir.BlockOp:
    """Makes the init of a reduction a block of its own, just before a loop around it.

        for i, k in T.grid(4, 8):             for i_init in range(4): C[i_init] = 0    # "C_init"
            with T.init(): C[i] = 0     ->    for i, k in T.grid(4, 8):
            C[i] += A[i, k]                       C[i] += A[i, k]                      # "C_update"

    Nothing in the loop uses an element, or changes a value that its init reads, before that init. Reduction
    loops outside `loop`, and those that may be empty, give the new block a predicate.
    """
    init, around = block.init, loops_around(block)
    if init is None:
        raise ScheduleError(f"needs a reduction with an init, and {describe(block)} has none", block)
    if loop not in around:
        raise ScheduleError(f"needs loop {loop.label} to be around {describe(block)}", loop)
    chain, analysis = around[around.index(loop) :], scope_analysis(block)
    outer, site = analysis.at(loop), analysis.site(init.body)
    guards = site.context.guards[len(outer.guards) :]
    if not all(guard.exact for guard in guards):
        problem = f"cannot tell outside loop {loop.label} whether the init runs, as that depends on data"
        raise ScheduleError(problem, init, remedy="Choose a loop inside the branch.")
    if step.checked:
        own = [access for access in analysis.accesses(init) if not init.is_ancestor(access.buffer.owner)]
        others = [access for access in analysis.accesses(loop) if not init.is_ancestor(access.op)]
        require_none_precedes(
            others,
            own,
            len(outer.loops),
            "outside the loop the init would come first",
            "Choose an inner loop.",
        )

    kept = [axis for axis in block.axes if axis.kind != "R"]
    used = {value for op in init.body.ops for value in free_values(op)}
    used |= {variable.value for axis in kept for variable in axis.binding.vars}
    emitter, facts, mapping = Emitter.before(loop), outer.facts, {}
    conditions = [condition for guard in guards for condition in guard.conditions]
    for old in chain:
        if old.value not in used and site.facts.proves(old.start - old.var.expr):
            mapping[old.var] = old.start.substitute(mapping)
            conditions.append(old.stop - old.start - 1)
        else:
            new = copy_loop(old, f"{old.label}_init", mapping, emitter)
            emitter, facts = emitter.into(new.body), facts.with_range(new.var, new.start, new.stop)
            mapping[old.var] = new.var.expr
    seed = emitter.add(block_like(block, f"{block.label}_init"))
    axes = {axis.var: axis.start.substitute(mapping) for axis in block.axes} | copy_axes(kept, seed, mapping)
    seed.set_axes(seed.axes, simplify_conditions([c.substitute(mapping) for c in conditions], facts))
    views = [op for op in block.body.ops if isinstance(op, tirx.ViewOp) and op.buffer in used]
    instantiate([*views, *init.body.ops], mapping | axes, emitter.into(seed.body))
    for op in [init, *(op for op in block.body.ops if isinstance(op, stir.OrderOp))]:
        erase(op)
    block.rename(f"{block.label}_update")
    return seed
