"""The primitives that take a reduction apart."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from xtir.dialects import scalar, stir, tirx
from xtir.dialects.buffers import dtype_of, shape_of
from xtir.dialects.buffers import scope_of as storage_of
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, Expr, Var, simplify_conditions
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import erase, find, free_values, instantiate, is_statement
from xtir.dialects.sched import ops
from xtir.passes.analysis.digits import is_injective
from xtir.passes.analysis.reductions import Update
from xtir.passes.stir.canonicalize_loop import canonicalize
from xtir.passes.stir.lower_match_buffer import inline_view
from xtir.schedule.conflicts import require_none_precedes
from xtir.schedule.errors import ScheduleError, describe
from xtir.schedule.primitives.buffers import declare
from xtir.schedule.primitives.nests import child_blocks, copy_loop, own_nest, simplify_body
from xtir.schedule.primitives.stages import Stage, scope_analysis
from xtir.schedule.step import Step, loops_around, primitive


def _like(block: stir.BlockOp, name: str) -> stir.BlockOp:
    copy = stir.BlockOp.get(name)
    copy.attributes, copy.location = dict(block.attributes), block.location
    return copy


def _copy_axes(source: Sequence[stir.Axis], block: stir.BlockOp, mapping: dict[Var, Expr]) -> dict[Var, Expr]:
    """Give `block` axes like `source`, with `mapping` applied to their ranges and bindings."""
    return {
        axis.var: block.add_axis(axis.name, axis.kind, *(e.substitute(mapping) for e in axis[2:])).expr
        for axis in source
    }


@primitive(ops.DecomposeReductionOp, moves=True, lists_loops=True)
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
    seed = emitter.add(_like(block, f"{block.label}_init"))
    axes = {axis.var: axis.start.substitute(mapping) for axis in block.axes} | _copy_axes(kept, seed, mapping)
    seed.set_axes(seed.axes, simplify_conditions([c.substitute(mapping) for c in conditions], facts))
    views = [op for op in block.body.ops if isinstance(op, tirx.ViewOp) and op.buffer in used]
    instantiate([*views, *init.body.ops], mapping | axes, emitter.into(seed.body))
    for op in [init, *(op for op in block.body.ops if isinstance(op, stir.OrderOp))]:
        erase(op)
    block.rename(f"{block.label}_update")
    return seed


def _require_reduction(stage: Stage) -> list[Update]:
    block, facts = stage.block, stage.facts
    reduce_axes = {axis.var for axis in block.axes if axis.kind == "R"}
    statements = [
        op
        for op in block.body.ops
        if is_statement(op) and not isinstance(op, stir.InitOp | tirx.CheckIndexOp)
    ]
    updates = facts.updates or []
    if (
        not updates
        or statements != [update.store for update in updates]
        or len(updates) != len(facts.outputs)
    ):
        raise ScheduleError(
            f"needs {describe(block)} to accumulate with a combiner that may be regrouped",
            block,
            remedy="Write its body as X[...] = X[...] + term, or with *, T.min, T.max, &, | or ^, and a term that does not read X.",
        )
    moving = any(a.loaded(a.indices) or any(reduce_axes & e.vars for e in a.op.exprs) for a in facts.writes)
    if moving or any(axis.kind != "R" for axis in facts.carrying):
        raise ScheduleError(
            f"needs each element that {describe(block)} writes to belong to one value of its spatial axes",
            block,
        )
    return updates


def _reduction_loops(stage: Stage, loop: tirx.ForOp, nest: list[tirx.ForOp]) -> list[tirx.ForOp]:
    """The loops of the nest that do not move the spatial axes. The init must run at their start, and only there."""
    block, analysis = stage.block, stage.analysis
    spatial = [axis.binding for axis in block.axes if axis.kind != "R"]
    reducing = [other for other in nest if not any(other.var in binding.vars for binding in spatial)]
    if loop not in reducing:
        raise ScheduleError(f"needs a reduction loop, but loop {loop.label} moves a spatial axis", loop)
    first, site = {other.var: ZERO for other in reducing}, analysis.site(block.body)
    fixed = {other.var for other in loops_around(block)} - first.keys()
    for axis in (axis for axis in block.axes if axis.kind == "R"):
        if fixed & axis.binding.vars:
            problem = f"needs the loops of the reduce axis {axis.name} to be the block's own, and to move no spatial axis"
            raise ScheduleError(problem, block, remedy="Use rfactor before fusing or sharing those loops.")
    rows = [other.var for other in nest if other not in reducing]
    if any(other.stop.vars & {*first, *rows} for other in nest) or not is_injective(
        spatial, rows, site.facts
    ):
        raise ScheduleError(
            f"needs rectangular loops that reach each element of {describe(block)} once", block
        )
    if block.init is not None:
        starts = [c.substitute(first) for c in map(site.context.resolve, block.init.conditions)]
        only_first = analysis.inside(block.init.body).facts.proves_all(-other.var.expr for other in reducing)
        if not only_first or not site.facts.proves_all(starts):
            raise ScheduleError(
                "needs the init to run in the first iteration of the reduction loops, and in no other",
                block.init,
            )
    return reducing


@primitive(ops.RfactorOp, moves=True, lists_loops=True)
def rfactor(step: Step, loop: tirx.ForOp, factor_axis: int) -> stir.BlockOp:
    """Gives each iteration of a reduction loop its own partial result, and combines those afterwards.

        for k_0, k_1 in T.grid(32, 4):           for k_0, k_1 in T.grid(32, 4):
            C[()] += A[k_0 * 4 + k_1]      ->        C_rf[k_1] += A[k_0 * 4 + k_1]    # returned
                                                 for k_1 in range(4): C[()] += C_rf[k_1]

    The new axis of the buffer is number `factor_axis`. The loop is serial and belongs to one block, which
    accumulates a sum, product, minimum, maximum, and, or or xor. The terms are regrouped, so floats may
    round differently.
    """
    blocks = child_blocks(loop)
    if len(blocks) != 1 or loop not in (nest := own_nest(blocks[0])):
        raise ScheduleError(
            f"needs loop {loop.label} to hold one block and nothing else",
            loop,
            remedy="Use rfactor before compute_at.",
        )
    if loop.kind != "serial":
        raise ScheduleError(f"needs a serial loop, but loop {loop.label} is {loop.kind}", loop)
    (block,) = blocks
    for other in nest:
        canonicalize(other)
    for view in find(block, tirx.ViewOp)[::-1]:
        inline_view(view)
    stage = Stage(block)
    updates = _require_reduction(stage)
    others = [other for other in _reduction_loops(stage, loop, nest) if other is not loop]
    # A partial result exists where its first step ran, so no later step may run without that one.
    started = [c.substitute({other.var: ZERO for other in others}) for c in block.predicate]
    if not stage.analysis.inside(block.body).facts.proves_all(started):
        raise ScheduleError("needs a predicate that lets each partial result take its first step", block)
    partials = []
    for update in updates:
        buffer, rank = update.store.buffer, len(update.store.exprs)
        if not -rank - 1 <= factor_axis <= rank:
            raise ScheduleError(
                f"needs a factor_axis from {-rank - 1} to {rank}, as {name_of(buffer)} has {rank} axes", block
            )
        shape = _inserted(shape_of(buffer), factor_axis, loop.stop)
        partials.append(declare(f"{name_of(buffer)}_rf", buffer, stage.scope, storage_of(buffer), shape))

    partial = _partial_block(block, loop, others, list(zip(updates, partials)), factor_axis)
    conditions = [*started, *(other.stop - 1 for other in others)]
    emitter, facts, mapping = Emitter.after(nest[0]), stage.nest_context.facts, {}
    for old in (old for old in nest if old not in others):
        new = copy_loop(old, old.label, {}, emitter)
        emitter, facts = emitter.into(new.body), facts.with_range(new.var, ZERO, new.stop)
        mapping[old.var] = new.var.expr
    total = emitter.add(_like(block, block.label))
    lane = total.add_axis(f"v{loop.label}", "R", ZERO, loop.stop, mapping[loop.var]).expr
    axes = {a.var: a.start for a in block.axes} | _copy_axes(
        [a for a in block.axes if a.kind != "R"], total, mapping
    )
    total.set_axes(total.axes, simplify_conditions([c.substitute(mapping) for c in conditions], facts))
    body = emitter.into(total.body)
    instantiate([block.init] if block.init else [], axes, body)
    for update, buffer in zip(updates, partials):
        indices = [e.substitute(axes) for e in update.store.exprs]
        old_value = body.value(tirx.LoadOp.get(update.store.buffer, indices))
        term = body.value(tirx.LoadOp.get(buffer, _inserted(indices, factor_axis, lane)))
        body.add(tirx.StoreOp.get(body.op(update.combiner, old_value, term), update.store.buffer, indices))
    Emitter.before(block).add(partial)
    erase(block)
    simplify_body(partial)
    step.successors[block] = total
    return partial


def _inserted(items: Sequence[Expr], place: int, item: Expr) -> list[Expr]:
    place %= len(items) + 1
    return [*items[:place], item, *items[place:]]


def _partial_block(
    block: stir.BlockOp,
    loop: tirx.ForOp,
    others: list[tirx.ForOp],
    pairs: list[tuple[Update, SSAValue]],
    factor_axis: int,
) -> stir.BlockOp:
    """A detached block like `block`, which accumulates the terms of each iteration of `loop` apart."""
    partial = _like(block, f"{block.label}_rf")
    counters = {loop.var: partial.add_axis(f"v{loop.label}", "S", ZERO, loop.stop, loop.var.expr).expr}
    axes = _copy_axes([axis for axis in block.axes if axis.kind != "R"], partial, {})
    counters |= {o.var: partial.add_axis(f"v{o.label}", "R", ZERO, o.stop, o.var.expr).expr for o in others}
    axes |= {axis.var: axis.binding.substitute(counters) for axis in block.axes if axis.kind == "R"}
    partial.set_axes(partial.axes, block.predicate)
    body = Emitter(partial.body.add_op, block.location)
    seed = body.into(body.add(stir.InitOp.get()).body)
    computation: list[Operation] = [
        op for op in block.body.ops if not isinstance(op, stir.InitOp | stir.OrderOp)
    ]
    instantiate(computation, axes, body)
    for update, buffer in pairs:
        indices = _inserted([e.substitute(axes) for e in update.store.exprs], factor_axis, counters[loop.var])
        for access in find(partial, tirx.AccessOp):
            if access.buffer is update.store.buffer:
                access.retarget(buffer, indices)
        identity = seed.constant(scalar.identity(update.combiner, dtype_of(buffer)), dtype_of(buffer))
        seed.add(tirx.StoreOp.get(identity, buffer, indices))
    return partial
