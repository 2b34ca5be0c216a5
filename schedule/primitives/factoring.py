"""The primitive that gives a reduction partial results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core.buffers import dtype_of, shape_of
from xtir.dialects.core.buffers import scope_of as storage_of
from xtir.dialects.index import ZERO, Expr, Var, simplify_conditions
from xtir.dialects.index.digits import is_injective
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import canonicalize, erase, find, instantiate, is_statement
from xtir.dialects.sched import Primitives
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import variables_in
from xtir.passes.analysis.reductions import Selection, Update, update_of
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import (
    child_blocks,
    loops_around,
    own_nest,
    statements_between,
    whole_nest,
)
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives import selections
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.checks.stages import Stage
from xtir.schedule.primitives.edits.bodies import inline_views
from xtir.schedule.primitives.edits.buffers import declare
from xtir.schedule.primitives.edits.nests import block_like, copy_axes, copy_loop, enclose, simplify_body


def _not_a_reduction(block: stir.BlockOp, statements: Sequence[Operation]) -> ScheduleError:
    problem = f"needs {describe(block)} to accumulate with a combiner that may be regrouped"
    if not statements or not all(isinstance(op, tirx.StoreOp) and update_of(op) for op in statements):
        remedy = (
            "Write its body as X[...] = X[...] + term, or with *, T.min, T.max, &, | or ^, and a term that "
            "does not read X; or as T.Select of each old value or a new one, as argmax does."
        )
        return ScheduleError(problem, block, remedy=remedy)
    outputs = {op.buffer for op in statements if isinstance(op, tirx.StoreOp)}
    if block.init is not None and any(load.buffer in outputs for load in find(block.init, tirx.LoadOp)):
        problem = f"needs the init of {describe(block)} not to read what the block accumulates into"
    else:
        problem += ", on its own for each element"
    return ScheduleError(problem, block.init or block, remedy=remedies.decompose_first(block))


def _require_reduction(stage: Stage, selection: Selection | None) -> list[Update]:
    block = stage.block
    facts = stage.facts
    statements = [
        op
        for op in block.body.ops
        if is_statement(op) and not isinstance(op, stir.InitOp | tirx.CheckIndexOp)
    ]
    updates = facts.updates or []
    regular = updates and statements == [u.store for u in updates] and len(updates) == len(facts.outputs)
    if not regular and (selection is None or not facts.is_self_contained):
        raise _not_a_reduction(block, statements)
    reduce_axes = {axis.var for axis in block.axes if axis.kind == "R"}
    moving = any(
        write.loaded(write.indices) or reduce_axes & variables_in(write.op.exprs) for write in facts.writes
    )
    if moving or any(axis.kind != "R" for axis in facts.carrying):
        raise ScheduleError(
            f"needs each element that {describe(block)} writes to belong to one value of its spatial axes",
            block,
        )
    return updates


def _reduction_loops(stage: Stage, loop: tirx.ForOp, nest: list[tirx.ForOp]) -> list[tirx.ForOp]:
    """The loops that move no spatial axis. The init must run at their start, and only there."""
    block = stage.block
    spatial = [axis.binding for axis in block.axes if axis.kind != "R"]
    reducing = [other for other in nest if other.var not in variables_in(spatial)]
    if loop not in reducing:
        raise ScheduleError(f"needs a reduction loop, but loop {loop.label} moves a spatial axis", loop)
    first = {other.var: ZERO for other in reducing}
    fixed = {other.var for other in loops_around(block)} - first.keys()
    for axis in block.axes:
        if axis.kind == "R" and fixed & axis.binding.vars:
            problem = (
                f"needs the loops of the reduce axis {axis.name} to be the block's own, "
                "and to move no spatial axis"
            )
            raise ScheduleError(
                problem,
                block,
                remedy=remedies.earlier(
                    "Use rfactor before fusing or sharing those loops.", "fuse", *remedies.MOVES
                ),
            )
    context = stage.analysis.inside(block.body)
    rows = [other.var for other in nest if other not in reducing]
    is_rectangular = variables_in(other.stop for other in nest).isdisjoint([*first, *rows])
    if not is_rectangular or not is_injective(spatial, rows, context.facts):
        raise ScheduleError(
            f"needs rectangular loops that reach each element of {describe(block)} once", block
        )
    if block.init is not None:
        starts = [context.resolve(condition).substitute(first) for condition in block.init.conditions]
        in_init = stage.analysis.inside(block.init.body).facts
        only_first = in_init.proves_all(-other.var.expr for other in reducing)
        if not only_first or not context.facts.proves_all(starts):
            raise ScheduleError(
                "needs the init to run in the first iteration of the reduction loops, and in no other",
                block.init,
            )
    return reducing


@dataclass
class _Factoring:
    """A reduction, and the loop whose iterations get a partial result each."""

    stage: Stage
    nest: list[tirx.ForOp]
    loop: tirx.ForOp
    others: list[tirx.ForOp]
    """The other reduction loops."""
    factor_axis: int
    updates: list[Update]
    selection: Selection | None
    exists: list[Expr]
    """The conditions under which a partial result has been computed."""
    partials: dict[tirx.StoreOp, SSAValue] = field(default_factory=dict)
    """The buffer of partial results for each store."""

    @property
    def block(self) -> stir.BlockOp:
        return self.stage.block

    def _with_factor(self, items: Sequence[Expr], item: Expr) -> list[Expr]:
        place = self.factor_axis % (len(items) + 1)
        return [*items[:place], item, *items[place:]]

    def declare_partials(self) -> None:
        if self.selection:
            stores = self.selection.stores
        else:
            stores = [update.store for update in self.updates]
        for store in stores:
            name = name_of(store.buffer)
            rank = len(store.exprs)
            if not -rank - 1 <= self.factor_axis <= rank:
                problem = f"needs a factor_axis from {-rank - 1} to {rank}, as {name} has {rank} axes"
                raise ScheduleError(problem, self.block)
            shape = self._with_factor(shape_of(store.buffer), self.loop.stop)
            storage = storage_of(store.buffer)
            self.partials[store] = declare(f"{name}_rf", store.buffer, self.stage.scope, storage, shape)

    def partial_block(self) -> stir.BlockOp:
        """A detached block like the reduction, which accumulates the terms of each iteration apart."""
        block = self.block
        loop = self.loop
        steps = [axis for axis in block.axes if axis.kind == "R"]
        partial = block_like(block, f"{block.label}_rf")
        counters = {loop.var: partial.add_axis(f"v{loop.label}", "S", ZERO, loop.stop, loop.var.expr).expr}
        axes = copy_axes([axis for axis in block.axes if axis.kind != "R"], partial, {})
        for other in self.others:
            counters[other.var] = partial.add_axis(
                f"v{other.label}", "R", ZERO, other.stop, other.var.expr
            ).expr
        axes |= {axis.var: axis.binding.substitute(counters) for axis in steps}
        partial.set_axes(partial.axes, block.predicate)

        body = Emitter(partial.body.add_op, block.location)
        seed = body.into(body.add(stir.InitOp.get()).body)
        instantiate(
            [op for op in block.body.ops if not isinstance(op, stir.InitOp | stir.OrderOp)], axes, body
        )
        if not self.updates and block.init is not None:  # a selection may meet its seed any number of times
            instantiate(block.init.body.ops, axes | {axis.var: axis.start for axis in steps}, seed)
        for number, (store, buffer) in enumerate(self.partials.items()):
            indices = self._with_factor([e.substitute(axes) for e in store.exprs], counters[loop.var])
            for access in find(partial, tirx.AccessOp):
                if access.buffer is store.buffer:
                    access.retarget(buffer, indices)
            if self.updates:
                identity = scalar.identity(self.updates[number].combiner, dtype_of(buffer))
                seed.add(tirx.StoreOp.get(seed.constant(identity, dtype_of(buffer)), buffer, indices))
        return partial

    def emit_total(self) -> stir.BlockOp:
        """After the nest, the block that combines the partial results."""
        block = self.block
        emitter = Emitter.after(self.nest[0])
        facts = self.stage.nest_context.facts
        mapping: dict[Var, Expr] = {}
        for old in self.nest:
            if old not in self.others:
                new = copy_loop(old, old.label, {}, emitter)
                emitter = emitter.into(new.body)
                facts = facts.with_range(new.var, ZERO, new.stop)
                mapping[old.var] = new.var.expr
        total = emitter.add(block_like(block, block.label))
        lane = total.add_axis(f"v{self.loop.label}", "R", ZERO, self.loop.stop, mapping[self.loop.var]).expr
        axes = {axis.var: axis.start for axis in block.axes}
        axes |= copy_axes([axis for axis in block.axes if axis.kind != "R"], total, mapping)
        total.set_axes(total.axes, simplify_conditions([c.substitute(mapping) for c in self.exists], facts))

        body = emitter.into(total.body)
        if block.init is not None:
            instantiate([block.init], axes, body)
        outputs: list[selections.Output] = []
        for store, buffer in self.partials.items():
            indices = [e.substitute(axes) for e in store.exprs]
            partial = body.value(tirx.LoadOp.get(buffer, self._with_factor(indices, lane)))
            outputs.append(selections.Output(store.buffer, indices, partial))
        for update, output in zip(self.updates, outputs):
            so_far = body.value(tirx.LoadOp.get(output.buffer, output.indices))
            combined = body.op(update.combiner, so_far, output.partial)
            body.add(tirx.StoreOp.get(combined, output.buffer, output.indices))
        if self.selection is not None:
            selections.combine(self.selection, outputs, body)
        return total

    def break_ties(self, selection: Selection, emitter: Emitter) -> None:
        """Emit the block that runs the original reduction wherever no one partial result is the best."""
        block = self.block
        mapping: dict[Var, Expr] = {}

        def under(loops: Sequence[tirx.ForOp], emitter: Emitter) -> Emitter:
            for old in loops:
                new = emitter.add(tirx.ForOp.get(old.label, old.stop))
                emitter = emitter.into(new.body)
                mapping[old.var] = new.var.expr
            return emitter

        steps = [old for old in self.nest if old is self.loop or old in self.others]
        row = under([old for old in self.nest if old not in steps], emitter)
        count = selections.new_count(row)
        lanes = under([self.loop], row)
        lanes = lanes.guard([c.substitute(mapping) for c in self.exists if c.terms or c.offset < 0])
        bindings = {axis.var: axis.binding.substitute(mapping) for axis in block.axes}
        indices = [e.substitute(bindings) for e in selection.key.exprs]
        best = lanes.value(tirx.LoadOp.get(selection.key.buffer, indices))
        keys = self.partials[selection.key]
        partial = lanes.value(tirx.LoadOp.get(keys, self._with_factor(indices, mapping[self.loop.var])))
        selections.count_rivals(selection, best, partial, count, lanes)
        branch = selections.if_undecided(count, row)
        again = under(steps, row.into(branch.then_body))
        instantiate([block], mapping, again)
        assert isinstance(count.owner, Operation)
        ties = enclose(statements_between(count.owner, branch), f"{block.label}_ties")
        child_blocks(ties)[0].rename(f"{block.label}_in_order")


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
    if len(blocks) != 1 or loop not in own_nest(blocks[0]):
        remedy = remedies.earlier("Use rfactor before compute_at.", *remedies.MOVES)
        raise ScheduleError(
            f"needs loop {loop.label} to hold one block and nothing else", loop, remedy=remedy
        )
    if loop.kind != "serial":
        raise ScheduleError(f"needs a serial loop, but loop {loop.label} is {loop.kind}", loop)
    (block,) = blocks
    nest = own_nest(block)
    for other in nest:
        canonicalize(other)
    inline_views(block)
    stage = Stage(block)
    selection = None if stage.facts.updates else Selection.of(block)
    updates = _require_reduction(stage, selection)
    others = [other for other in _reduction_loops(stage, loop, nest) if other is not loop]
    # A partial result exists where its first step ran, so no later step may run without that one.
    started = [c.substitute({other.var: ZERO for other in others}) for c in block.predicate]
    if not stage.analysis.inside(block.body).facts.proves_all(started):
        raise ScheduleError("needs a predicate that lets each partial result take its first step", block)
    exists = [*started, *(other.stop - 1 for other in others)]

    factoring = _Factoring(stage, nest, loop, others, factor_axis, updates, selection, exists)
    factoring.declare_partials()
    partial = factoring.partial_block()
    total = factoring.emit_total()
    if selection is not None:
        selections.keep_nans(selection, partial, factoring.partials[selection.key])
        factoring.break_ties(selection, Emitter.after(whole_nest(total)))
    Emitter.before(block).add(partial)
    erase(block)
    simplify_body(partial)
    step.successors[block] = total
    return partial
