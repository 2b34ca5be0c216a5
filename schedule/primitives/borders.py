"""The primitive that separates the border of a padded copy from its inside."""

from __future__ import annotations

from xtir.dialects import stir, tirx
from xtir.dialects.core.buffers import dtype_of
from xtir.dialects.index import ONE, ZERO, Expr, Var, maximum, minimum, simplify, simplify_conditions
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, move, remove_dead_code, replace_value
from xtir.dialects.sched import Primitives
from xtir.dialects.tirx.control import yielded
from xtir.passes.analysis.accesses import Analysis, conditions_in, conditions_of, variables_in
from xtir.schedule.core.conflicts import require_none_precedes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import loops_around, own_nest
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks.loops import require_around
from xtir.schedule.primitives.checks.stages import Stage
from xtir.schedule.primitives.edits.bodies import sole_store
from xtir.schedule.primitives.edits.nests import (
    copy_axes,
    copy_loop,
    has_own_loop,
    rebuilt_block,
    simplify_body,
)


def _pattern(block: stir.BlockOp, store: tirx.StoreOp) -> tuple[tirx.IfOp, list[Expr], float]:
    """The branch, the conditions of the inside, and the value of the border."""
    branch = store.value.owner
    if isinstance(branch, tirx.IfOp):
        conditions, exact = conditions_of(branch.condition, True)
        value = scalar.constant_value(yielded(branch.else_body))
        others = variables_in([*conditions, *store.exprs]) - {axis.var for axis in block.axes}
        is_of_axes = not any(block.is_ancestor(variable.value.owner) for variable in others)
        if exact and value is not None and is_of_axes and store.value.has_one_use():
            return branch, conditions, value
    raise ScheduleError(
        f"needs {describe(block)} to store T.if_then_else(a condition on its axes, a value, a constant)",
        store,
    )


def _emit_fill(
    block: stir.BlockOp, loop: tirx.ForOp, store: tirx.StoreOp, conditions: list[Expr], value: float
) -> stir.BlockOp:
    """Before `loop`, a block that stores `value` wherever `store` writes during that loop."""
    around = loops_around(block)
    emitter = Emitter.before(loop)
    mapping: dict[Var, Expr] = {}
    for old in around[around.index(loop) :]:
        new = copy_loop(old, old.label, mapping, emitter)
        emitter = emitter.into(new.body)
        mapping[old.var] = new.var.expr
    fill = emitter.add(stir.BlockOp.get(f"{block.label}_pad_const"))
    axes = copy_axes(block.axes, fill, mapping)
    fill.set_axes(fill.axes, [condition.substitute(mapping) for condition in conditions])
    body = emitter.into(fill.body)
    constant = body.constant(value, dtype_of(store.buffer))
    body.add(tirx.StoreOp.get(constant, store.buffer, [e.substitute(axes) for e in store.exprs]))
    return fill


@primitive(Primitives.decompose_padding, moves=True, lists_loops=True)
def decompose_padding(step: Step, block: stir.BlockOp, loop: tirx.ForOp) -> stir.BlockOp:
    """Fills what a padding block writes with its constant, just before a loop, and then writes the inside.

        for i in range(12):                                   for i in range(12): B[i] = 0    # "B_pad_const"
            B[i] = T.if_then_else(2 <= i < 10, A[i - 2], 0)   ->   for i in range(8): B[i + 2] = A[i]

    The block writes each element once and does not read its output. Nothing in the loop uses an element
    before the block has written it. `can_decompose_padding` tells whether the step would be accepted.
    """
    store = sole_store(block)
    require_around(loop, block)
    branch, inside, value = _pattern(block, store)
    stage = Stage(block)
    outer = stage.analysis.at(loop)
    guards = stage.analysis.inside(block.body).guards[len(outer.guards) :]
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

    fill = _emit_fill(block, loop, store, conditions_in(guards), value)
    replace_value(branch.results[0], yielded(branch.then_body))
    move([op for op in branch.then_body.ops if not isinstance(op, tirx.YieldOp)], Emitter.before(branch))
    erase(branch)
    remove_dead_code(block)
    nest = [inner for inner in own_nest(block) if loop.is_ancestor(inner)]
    step.successors[block] = _narrowed(block, inside, nest)
    return fill


def _narrowed(block: stir.BlockOp, inside: list[Expr], nest: list[tirx.ForOp]) -> stir.BlockOp:
    """The block on the instances that meet `inside`, with axes that count from the first of those."""
    facts = Analysis(block).at(block).facts
    bindings = {axis.var: axis.binding for axis in block.axes}
    conditions = [condition.substitute(bindings) for condition in inside]
    new = stir.BlockOp.get(block.label)
    mapping: dict[Var, Expr] = {}
    for axis in block.axes:
        own = [c for c in inside if c.vars & bindings.keys() == {axis.var}]
        start = maximum(axis.start, *(axis.var.expr - c for c in own if c.stride(axis.var) == 1))
        stop = minimum(axis.stop, *(c + axis.var.expr + 1 for c in own if c.stride(axis.var) == -1))
        extent = simplify(stop - start, facts)
        start = simplify(start, facts)
        binding = axis.binding - start
        for loop in nest:
            if has_own_loop(block, axis, loop):
                loop.set_exprs([ZERO, extent, ONE])
                binding = loop.var.expr
                conditions = [c.substitute({loop.var: loop.var.expr + start}) for c in conditions]
        mapping[axis.var] = new.add_axis(axis.name, axis.kind, ZERO, extent, binding).expr + start
    new = rebuilt_block(block, new, mapping)
    new.set_axes(new.axes, simplify_conditions([*new.predicate, *conditions], Analysis(new).at(new).facts))
    simplify_body(new)
    return new
