"""The primitive that separates the border of a padded copy from its inside."""

from __future__ import annotations

from xtir.dialects import scalar, stir, tirx
from xtir.dialects.buffers import dtype_of
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ONE, ZERO, Expr, maximum, minimum, simplify, simplify_conditions
from xtir.dialects.rewriting import erase, move, remove_dead_code, replace_value
from xtir.dialects.sched import Primitives
from xtir.dialects.tirx.control import yielded
from xtir.passes.analysis.accesses import Analysis, conditions_of
from xtir.schedule.core.conflicts import require_none_precedes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import loops_around, own_nest
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks.stages import Stage
from xtir.schedule.primitives.edits.bodies import sole_store
from xtir.schedule.primitives.edits.nests import copy_loop, rebuilt_block, simplify_body


def _pattern(block: stir.BlockOp, store: tirx.StoreOp) -> tuple[tirx.IfOp, list[Expr], float]:
    """The branch, the conditions of the inside, and the value of the border."""
    branch, axes = store.value.owner, {axis.var for axis in block.axes}
    if isinstance(branch, tirx.IfOp):
        conditions, exact = conditions_of(branch.condition, True)
        value = scalar.constant_value(yielded(branch.else_body))
        own = {v for e in (*conditions, *store.exprs) for v in e.vars if block.is_ancestor(v.value.owner)}
        if exact and value is not None and own <= axes and store.value.has_one_use():
            return branch, conditions, value
    raise ScheduleError(
        f"needs {describe(block)} to store T.if_then_else(a condition on its axes, a value, a constant)",
        store,
    )


@primitive(Primitives.decompose_padding, moves=True, lists_loops=True)
def decompose_padding(step: Step, block: stir.BlockOp, loop: tirx.ForOp) -> stir.BlockOp:
    """Fills what a padding block writes with its constant, just before a loop, and then writes the inside.

        for i in range(12):                                   for i in range(12): B[i] = 0    # "B_pad_const"
            B[i] = T.if_then_else(2 <= i < 10, A[i - 2], 0)   ->   for i in range(8): B[i + 2] = A[i]

    The block writes each element once and does not read its output. Nothing in the loop uses an element
    before the block has written it. `can_decompose_padding` tells whether the step would be accepted.
    """
    store, around = sole_store(block), loops_around(block)
    if loop not in around:
        raise ScheduleError(f"needs loop {loop.label} to be around {describe(block)}", loop)
    branch, inside, value = _pattern(block, store)
    stage = Stage(block)
    outer, site = stage.analysis.at(loop), stage.analysis.site(block.body)
    guards = site.context.guards[len(outer.guards) :]
    if stage.facts.self_reads or stage.facts.carrying or not all(guard.exact for guard in guards):
        raise ScheduleError(
            f"needs {describe(block)} to write each element once, and not to read them", block
        )
    if step.checked:
        others = [access for access in stage.analysis.accesses(loop) if not block.is_ancestor(access.op)]
        writes = [stage.analysis.access(store)]
        require_none_precedes(
            others, writes, len(outer.loops), "the fill would come first", "Choose an inner loop."
        )

    emitter, mapping = Emitter.before(loop), {}
    for old in around[around.index(loop) :]:
        new = copy_loop(old, old.label, mapping, emitter)
        emitter, mapping[old.var] = emitter.into(new.body), new.var.expr
    fill = emitter.add(stir.BlockOp.get(f"{block.label}_pad_const"))
    axes = {
        a.var: fill.add_axis(a.name, a.kind, *(e.substitute(mapping) for e in a[2:])).expr for a in block.axes
    }
    fill.set_axes(fill.axes, [c.substitute(mapping) for guard in guards for c in guard.conditions])
    body = emitter.into(fill.body)
    constant = body.constant(value, dtype_of(store.buffer))
    body.add(tirx.StoreOp.get(constant, store.buffer, [e.substitute(axes) for e in store.exprs]))

    replace_value(branch.results[0], yielded(branch.then_body))
    move([op for op in branch.then_body.ops if not isinstance(op, tirx.YieldOp)], Emitter.before(branch))
    erase(branch)
    remove_dead_code(block)
    step.successors[block] = _narrowed(block, inside, [p for p in own_nest(block) if loop.is_ancestor(p)])
    return fill


def _narrowed(block: stir.BlockOp, inside: list[Expr], nest: list[tirx.ForOp]) -> stir.BlockOp:
    """The block on the instances that meet `inside`, with axes that count from the first of those."""
    facts, variables = Analysis(block).at(block).facts, {axis.var for axis in block.axes}
    new, mapping = stir.BlockOp.get(block.label), {}
    conditions = [condition.substitute({a.var: a.binding for a in block.axes}) for condition in inside]
    for axis in block.axes:
        own = [c for c in inside if c.vars & variables == {axis.var}]
        start = maximum(axis.start, *(axis.var.expr - c for c in own if c.stride(axis.var) == 1))
        stop = minimum(axis.stop, *(c + axis.var.expr + 1 for c in own if c.stride(axis.var) == -1))
        start, extent = simplify(start, facts), simplify(stop - start, facts)
        binding = axis.binding - start
        for loop in nest:
            alone = loop.value.has_one_use() and sum(loop.var in e.vars for e in block.exprs) == 1
            if alone and axis[2:] == (loop.start, loop.stop, loop.var.expr) and loop.step == 1:
                loop.set_exprs([ZERO, extent, ONE])
                binding, conditions = (
                    loop.var.expr,
                    [c.substitute({loop.var: loop.var.expr + start}) for c in conditions],
                )
        mapping[axis.var] = new.add_axis(axis.name, axis.kind, ZERO, extent, binding).expr + start
    new = rebuilt_block(block, new, mapping)
    new.set_axes(new.axes, simplify_conditions([*new.predicate, *conditions], Analysis(new).at(new).facts))
    simplify_body(new)
    return new
