"""Gives each thread of a reduction its own partial result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.gpux import THREAD_AXES
from xtir.dialects.index import ZERO, Expr, Var, simplify_conditions
from xtir.dialects.index.digits import is_injective
from xtir.dialects.index.expr import variables
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, canonicalize, erase, free_values, instantiate
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.blocks import BlockFacts
from xtir.passes.analysis.reductions import Update
from xtir.passes.analysis.threads import is_known_outside
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns


def _emit_copies(loops: Sequence[tirx.ForOp], mapping: dict[Var, Expr], emitter: Emitter) -> Emitter:
    """Emit a nest of empty copies of `loops`, and add their variables to `mapping`."""
    for old in loops:
        new = emitter.add(tirx.ForOp.get(old.label, old.stop))
        new.set_kind("unrolled" if old.kind == "vectorized" else old.kind, old.axis or None)
        mapping[old.var] = new.var.expr
        emitter = emitter.into(new.body)
    return emitter


class _Reduction:
    """A block's updates, and its loops from the outermost one that moves no output on."""

    def __init__(self, block: stir.BlockOp, updates: list[Update], nest: list[tirx.ForOp]) -> None:
        self.block = block
        self.updates = updates
        self.nest = nest
        self.top = nest[0]
        self.analysis = Analysis(block)
        self.places = [self.analysis.access(update.store).indices for update in updates]
        moving = {variable for place in self.places for variable in variables(place)}
        self.rows = [loop for loop in nest if loop.var in moving]
        self.steps = [loop for loop in nest if loop.var not in moving]
        self.threads = [loop for loop in self.steps if loop.axis in THREAD_AXES and loop.kind != "launch"]
        self.first_step = {loop.var: ZERO for loop in self.steps}
        outer_guards = self.analysis.at(self.top).guards
        self.guards = self.analysis.inside(block.body).guards[len(outer_guards) :]
        conditions = [condition for guard in self.guards for condition in guard.conditions]
        self.started = [condition.substitute(self.first_step) for condition in conditions]
        """The conditions under which a row has a first step."""
        self.started += [loop.stop - 1 for loop in self.steps]

    def can_be_split(self) -> bool:
        if not self.threads or not self._has_known_domain() or not self._owns_its_outputs():
            return False
        facts = self.analysis.site(self.block.body).facts
        rows = [loop.var for loop in self.rows]
        if not all(is_injective(place, rows, facts) for place in self.places):
            return False
        if not facts.proves_all(self.started):
            return False
        return self.block.init is None or self._can_move(self.block.init)

    def _has_known_domain(self) -> bool:
        """Whether the nest's own loops alone decide what runs, and which element it updates."""
        if not all(guard.exact for guard in self.guards):
            return False
        if not all(is_known_outside(loop.stop, self.top) for loop in self.nest):
            return False
        used = variables([*self.started, *(index for place in self.places for index in place)])
        counters = {loop.var for loop in self.nest}
        return all(
            variable in counters or not self.top.is_ancestor(variable.value.owner) for variable in used
        )

    def _owns_its_outputs(self) -> bool:
        """Whether each update always runs, on a buffer from outside that nothing else in the nest touches."""
        for update in self.updates:
            if update.store.parent is not self.block.body or self.top.is_ancestor(update.store.buffer.owner):
                return False
        outputs = {self.analysis.access(update.store).buffer for update in self.updates}
        accesses = self.analysis.accesses(self.top)
        return all(self.block.is_ancestor(access.op) for access in accesses if access.buffer in outputs)

    def _can_move(self, init: stir.InitOp) -> bool:
        """Whether it runs in the first step alone, and would do the same after the nest."""
        if not self.analysis.inside(init.body).facts.proves_all(-loop.var.expr for loop in self.steps):
            return False
        own = {*self.block.body.args, *(loop.value for loop in self.nest)}
        if not all(value in own or not self.top.is_ancestor(value.owner) for value in free_values(init)):
            return False
        changing = {access.buffer for access in self.analysis.accesses(self.top) if access.writes}
        return all(access.writes or access.buffer not in changing for access in self.analysis.accesses(init))

    def split(self) -> None:
        loops = [*self.threads, *self.rows]
        after = Emitter.after(self.top)
        partials = self._emit_partials(loops, Emitter.before(self.top))
        self._combine(partials, after)
        for update, partial in zip(self.updates, partials):
            for access in (update.load, update.store):
                access.retarget(partial, [loop.var.expr for loop in loops])
        for op in list(self.block.body.ops):
            if isinstance(op, stir.InitOp | stir.OrderOp):
                erase(op)

    def _emit_partials(self, loops: list[tirx.ForOp], emitter: Emitter) -> list[SSAValue]:
        """For each update, a local buffer with a neutral element for each iteration of `loops`."""
        shape = [loop.stop for loop in loops]
        partials: list[SSAValue] = []
        for update in self.updates:
            output = update.store.buffer
            alloc = tirx.AllocOp.get(f"{name_of(output)}_in_thread", buffers.dtype_of(output), shape, "local")
            partials.append(emitter.value(alloc))
        mapping: dict[Var, Expr] = {}
        inside = _emit_copies(loops, mapping, emitter)
        for update, partial in zip(self.updates, partials):
            dtype = buffers.dtype_of(partial)
            neutral = inside.constant(scalar.neutral(update.combiner, dtype), dtype)
            inside.add(tirx.StoreOp.get(neutral, partial, [mapping[loop.var] for loop in loops]))
        return partials

    def _combine(self, partials: list[SSAValue], emitter: Emitter) -> None:
        """For each row, the init, and then each thread's update of the output by its partial result."""
        mapping = dict(self.first_step)
        row = _emit_copies(self.rows, mapping, emitter)
        facts = self.analysis.at(self.top).facts
        for loop in self.rows:
            (counter,) = mapping[loop.var].vars
            facts = facts.with_range(counter, ZERO, loop.stop)
        row = row.guard(simplify_conditions(_substituted(self.started, mapping), facts))
        init = self.block.init
        if init is not None:
            context = self.analysis.inside(self.block.body)
            axes = {axis.var: context.resolve(axis.var.expr).substitute(mapping) for axis in self.block.axes}
            starts = simplify_conditions(_substituted(init.conditions, axes), facts)
            instantiate(init.body.ops, mapping | axes, row.guard(starts))
        thread = _emit_copies(self.threads, mapping, row)
        own_element = [mapping[loop.var] for loop in (*self.threads, *self.rows)]
        for update, partial, place in zip(self.updates, partials, self.places):
            output = self.analysis.access(update.store).buffer
            element = _substituted(place, mapping)
            old = thread.value(tirx.LoadOp.get(output, element))
            term = thread.value(tirx.LoadOp.get(partial, own_element))
            thread.add(tirx.StoreOp.get(thread.op(update.combiner, old, term), output, element))


def _substituted(exprs: Sequence[Expr], mapping: dict[Var, Expr]) -> list[Expr]:
    return [expr.substitute(mapping) for expr in exprs]


class _Split(OpPattern[stir.BlockOp]):
    root = stir.BlockOp

    def rewrite(self, op: stir.BlockOp, rewriter: PatternRewriter) -> None:
        around = [loop for loop in ancestors(op) if isinstance(loop, tirx.ForOp)][::-1]
        if not any(loop.axis in THREAD_AXES for loop in around):
            return
        updates = BlockFacts(op).updates
        if not updates:
            return
        for loop in around:
            canonicalize(loop)
        for start, top in enumerate(around):
            reduction = _Reduction(op, updates, around[start:])
            if top in reduction.steps and top.extent != 1 and reduction.can_be_split():
                reduction.split()
                return


@dataclass(frozen=True)
class LowerCrossThreadReduction(FunctionPass):
    """Splits each reduction that has a loop bound to `threadIdx` in two.

    Each thread first reduces its own terms in a local buffer. After the loops comes the init, and then one
    update for each thread, which `unify-thread-binding` turns into `gpux.allreduce`. A block is left as it
    is if another one uses its output inside those loops. Runs before `lower-init-block`.
    """

    name = "lower-cross-thread-reduction"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Split())
