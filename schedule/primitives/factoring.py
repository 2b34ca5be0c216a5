"""The primitive that gives a reduction partial results."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from xtir.dialects import scalar, stir, tirx
from xtir.dialects.buffers import dtype_of, shape_of
from xtir.dialects.buffers import scope_of as storage_of
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, Expr, Var, simplify_conditions
from xtir.dialects.index.digits import is_injective
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import canonicalize, erase, find, inline_view, instantiate, is_statement
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.reductions import Selection, Update
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import child_blocks, loops_around, own_nest, statement_of
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives import selections
from xtir.schedule.primitives.checks.stages import Stage
from xtir.schedule.primitives.edits.buffers import declare
from xtir.schedule.primitives.edits.nests import block_like, copy_axes, copy_loop, enclose, simplify_body


def _require_reduction(stage: Stage, selection: Selection | None) -> list[Update]:
    block, facts = stage.block, stage.facts
    reduce_axes = {axis.var for axis in block.axes if axis.kind == "R"}
    statements = [
        op
        for op in block.body.ops
        if is_statement(op) and not isinstance(op, stir.InitOp | tirx.CheckIndexOp)
    ]
    updates = facts.updates or []
    regular = updates and statements == [u.store for u in updates] and len(updates) == len(facts.outputs)
    if not regular and (selection is None or not facts.is_self_contained):
        raise ScheduleError(
            f"needs {describe(block)} to accumulate with a combiner that may be regrouped",
            block,
            remedy="Write its body as X[...] = X[...] + term, or with *, T.min, T.max, &, | or ^, "
            "and a term that does not read X; or as T.Select of each old value or a new one, as argmax does.",
        )
    moving = any(a.loaded(a.indices) or any(reduce_axes & e.vars for e in a.op.exprs) for a in facts.writes)
    if moving or any(axis.kind != "R" for axis in facts.carrying):
        raise ScheduleError(
            f"needs each element that {describe(block)} writes to belong to one value of its spatial axes",
            block,
        )
    return updates


def _reduction_loops(stage: Stage, loop: tirx.ForOp, nest: list[tirx.ForOp]) -> list[tirx.ForOp]:
    """The loops that move no spatial axis. The init must run at their start, and only there."""
    block, analysis = stage.block, stage.analysis
    spatial = [axis.binding for axis in block.axes if axis.kind != "R"]
    reducing = [other for other in nest if not any(other.var in binding.vars for binding in spatial)]
    if loop not in reducing:
        raise ScheduleError(f"needs a reduction loop, but loop {loop.label} moves a spatial axis", loop)
    first, site = {other.var: ZERO for other in reducing}, analysis.site(block.body)
    fixed = {other.var for other in loops_around(block)} - first.keys()
    for axis in (axis for axis in block.axes if axis.kind == "R"):
        if fixed & axis.binding.vars:
            problem = (
                f"needs the loops of the reduce axis {axis.name} to be the block's own, "
                "and to move no spatial axis"
            )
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


@primitive(Primitives.rfactor, moves=True, lists_loops=True)
def rfactor(step: Step, loop: tirx.ForOp, factor_axis: int) -> stir.BlockOp:
    """Gives each iteration of a reduction loop its own partial result, and combines those afterwards.

        for k_0, k_1 in T.grid(32, 4):           for k_0, k_1 in T.grid(32, 4):
            C[()] += A[k_0 * 4 + k_1]      ->        C_rf[k_1] += A[k_0 * 4 + k_1]    # returned
                                                 for k_1 in range(4): C[()] += C_rf[k_1]

    The new axis of the buffer is number `factor_axis`. The loop is serial and belongs to one block, which
    accumulates a sum, product, minimum, maximum, and, or or xor. The terms are regrouped, so floats may
    round differently. It may also select the element with the greatest or least key, as argmax does; a last
    block then reduces again, in order, any result that a tie or a NaN leaves open.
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
    selection = None if stage.facts.updates else Selection.of(block)
    updates = _require_reduction(stage, selection)
    stores = selection.stores if selection else [update.store for update in updates]
    others = [other for other in _reduction_loops(stage, loop, nest) if other is not loop]
    # A partial result exists where its first step ran, so no later step may run without that one.
    started = [c.substitute({other.var: ZERO for other in others}) for c in block.predicate]
    if not stage.analysis.inside(block.body).facts.proves_all(started):
        raise ScheduleError("needs a predicate that lets each partial result take its first step", block)
    partials = []
    for store in stores:
        buffer, rank = store.buffer, len(store.exprs)
        if not -rank - 1 <= factor_axis <= rank:
            raise ScheduleError(
                f"needs a factor_axis from {-rank - 1} to {rank}, as {name_of(buffer)} has {rank} axes", block
            )
        shape = _inserted(shape_of(buffer), factor_axis, loop.stop)
        partials.append(declare(f"{name_of(buffer)}_rf", buffer, stage.scope, storage_of(buffer), shape))

    partial = _partial_block(block, loop, others, dict(zip(stores, partials)), updates, factor_axis)
    conditions = [*started, *(other.stop - 1 for other in others)]
    emitter, facts, mapping = Emitter.after(nest[0]), stage.nest_context.facts, {}
    for old in (old for old in nest if old not in others):
        new = copy_loop(old, old.label, {}, emitter)
        emitter, facts = emitter.into(new.body), facts.with_range(new.var, ZERO, new.stop)
        mapping[old.var] = new.var.expr
    total = emitter.add(block_like(block, block.label))
    lane = total.add_axis(f"v{loop.label}", "R", ZERO, loop.stop, mapping[loop.var]).expr
    axes = {a.var: a.start for a in block.axes} | copy_axes(
        [a for a in block.axes if a.kind != "R"], total, mapping
    )
    total.set_axes(total.axes, simplify_conditions([c.substitute(mapping) for c in conditions], facts))
    body = emitter.into(total.body)
    instantiate([block.init] if block.init else [], axes, body)
    places = []
    for store, buffer in zip(stores, partials):
        indices = [e.substitute(axes) for e in store.exprs]
        places.append(
            (
                store.buffer,
                indices,
                body.value(tirx.LoadOp.get(buffer, _inserted(indices, factor_axis, lane))),
            )
        )
    for update, (buffer, indices, term) in zip(updates, places):
        old_value = body.value(tirx.LoadOp.get(buffer, indices))
        body.add(tirx.StoreOp.get(body.op(update.combiner, old_value, term), buffer, indices))
    if selection is not None:
        keys = partials[stores.index(selection.key)]
        selections.keep_nans(selection, partial, keys)
        selections.combine(selection, places, body)
        assert nest[0].parent is not None
        after = Emitter.after(statement_of(total, nest[0].parent))
        _break_ties(block, selection, nest, loop, others, conditions, (keys, factor_axis), after)
    Emitter.before(block).add(partial)
    erase(block)
    simplify_body(partial)
    step.successors[block] = total
    return partial


def _break_ties(
    block: stir.BlockOp,
    selection: Selection,
    nest: list[tirx.ForOp],
    loop: tirx.ForOp,
    others: list[tirx.ForOp],
    started: list[Expr],
    keys: tuple[SSAValue, int],
    emitter: Emitter,
) -> None:
    """Emit the block that runs the original reduction wherever no one partial result is the best."""
    mapping: dict[Var, Expr] = {}

    def under(loops: Sequence[tirx.ForOp], emitter: Emitter) -> Emitter:
        for old in loops:
            new = emitter.add(tirx.ForOp.get(old.label, old.stop))
            emitter, mapping[old.var] = emitter.into(new.body), new.var.expr
        return emitter

    steps = [old for old in nest if old is loop or old in others]
    row = under([old for old in nest if old not in steps], emitter)
    count = selections.new_count(row)
    lanes = under([loop], row)
    lanes = lanes.guard([c.substitute(mapping) for c in started if c.terms or c.offset < 0])
    bindings = {axis.var: axis.binding.substitute(mapping) for axis in block.axes}
    indices = [e.substitute(bindings) for e in selection.key.exprs]
    best = lanes.value(tirx.LoadOp.get(selection.key.buffer, indices))
    partial = lanes.value(tirx.LoadOp.get(keys[0], _inserted(indices, keys[1], mapping[loop.var])))
    selections.count_rivals(selection, best, partial, count, lanes)
    again = under(steps, selections.if_undecided(count, row))
    instantiate([block], mapping, again)
    assert isinstance(first := count.owner, Operation) and first.parent is not None
    statements = [op for op in first.parent.ops if op is first or first.is_before_in_block(op)]
    statements = statements[: 1 + next(n for n, op in enumerate(statements) if isinstance(op, tirx.IfOp))]
    child_blocks(enclose(statements, f"{block.label}_ties"))[0].rename(f"{block.label}_in_order")


def _inserted(items: Sequence[Expr], place: int, item: Expr) -> list[Expr]:
    place %= len(items) + 1
    return [*items[:place], item, *items[place:]]


def _partial_block(
    block: stir.BlockOp,
    loop: tirx.ForOp,
    others: list[tirx.ForOp],
    partials: dict[tirx.StoreOp, SSAValue],
    updates: list[Update],
    factor_axis: int,
) -> stir.BlockOp:
    """A detached block like `block`, which accumulates the terms of each iteration of `loop` apart."""
    partial = block_like(block, f"{block.label}_rf")
    counters = {loop.var: partial.add_axis(f"v{loop.label}", "S", ZERO, loop.stop, loop.var.expr).expr}
    axes = copy_axes([axis for axis in block.axes if axis.kind != "R"], partial, {})
    counters |= {o.var: partial.add_axis(f"v{o.label}", "R", ZERO, o.stop, o.var.expr).expr for o in others}
    axes |= {axis.var: axis.binding.substitute(counters) for axis in block.axes if axis.kind == "R"}
    partial.set_axes(partial.axes, block.predicate)
    body = Emitter(partial.body.add_op, block.location)
    seed = body.into(body.add(stir.InitOp.get()).body)
    computation: list[Operation] = [
        op for op in block.body.ops if not isinstance(op, stir.InitOp | stir.OrderOp)
    ]
    instantiate(computation, axes, body)
    if not updates and block.init is not None:  # a selection may meet its seed any number of times
        instantiate(block.init.body.ops, axes | {a.var: a.start for a in block.axes if a.kind == "R"}, seed)
    for number, (store, buffer) in enumerate(partials.items()):
        indices = _inserted([e.substitute(axes) for e in store.exprs], factor_axis, counters[loop.var])
        for access in find(partial, tirx.AccessOp):
            if access.buffer is store.buffer:
                access.retarget(buffer, indices)
        if updates:
            identity = scalar.identity(updates[number].combiner, dtype_of(buffer))
            seed.add(tirx.StoreOp.get(seed.constant(identity, dtype_of(buffer)), buffer, indices))
    return partial
