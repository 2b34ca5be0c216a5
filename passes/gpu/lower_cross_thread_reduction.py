"""Gives each thread of a reduction its own partial result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import buffers, scalar, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, Expr, Var, simplify_conditions
from xtir.dialects.index.digits import is_injective
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import ancestors, canonicalize, erase, free_values, instantiate
from xtir.dialects.tirx.intrinsics import THREAD_AXES
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.blocks import BlockFacts
from xtir.passes.analysis.reductions import Update
from xtir.passes.analysis.threads import is_known_outside
from xtir.passes.infrastructure import FunctionPass, OpPattern, apply_patterns


def _copies(loops: Sequence[tirx.ForOp], mapping: dict[Var, Expr], emitter: Emitter) -> Emitter:
    for old in loops:
        new = emitter.add(tirx.ForOp.get(old.label, old.stop))
        new.set_kind("unrolled" if old.kind == "vectorized" else old.kind, old.axis or None)
        emitter, mapping[old.var] = emitter.into(new.body), new.var.expr
    return emitter


class _Reduction:
    """A block's updates, and its loops from the outermost one that moves no output on."""

    def __init__(self, block: stir.BlockOp, updates: list[Update], nest: list[tirx.ForOp]) -> None:
        self.block, self.updates, self.nest, self.analysis = block, updates, nest, Analysis(block)
        self.places = [self.analysis.access(update.store).indices for update in updates]
        moving = frozenset().union(*[index.vars for place in self.places for index in place])
        self.rows = [loop for loop in nest if loop.var in moving]
        self.steps = [loop for loop in nest if loop.var not in moving]
        self.threads = [loop for loop in self.steps if loop.axis in THREAD_AXES and loop.kind != "launch"]
        self.first = {loop.var: ZERO for loop in self.steps}
        guards = self.analysis.inside(block.body).guards[len(self.analysis.at(nest[0]).guards) :]
        self.exact = all(guard.exact for guard in guards)
        self.started = [c.substitute(self.first) for guard in guards for c in guard.conditions]
        self.started += [loop.stop - 1 for loop in self.steps]

    def can_be_split(self) -> bool:
        """Each element is touched by this block alone, starts in the first step, and has its own rows."""
        analysis, top, init = self.analysis, self.nest[0], self.block.init
        site, counters = analysis.site(self.block.body), {loop.var for loop in self.nest}
        outputs = {analysis.access(update.store).buffer for update in self.updates}
        accesses = analysis.accesses(top)
        exprs = [*self.started, *(index for place in self.places for index in place)]
        if (
            not (self.threads and self.exact and all(is_known_outside(loop.stop, top) for loop in self.nest))
            or any(top.is_ancestor(v.value.owner) for e in exprs for v in e.vars - counters)
            or any(update.store.parent is not self.block.body for update in self.updates)
            or any(top.is_ancestor(update.store.buffer.owner) for update in self.updates)
            or any(a.buffer in outputs and not self.block.is_ancestor(a.op) for a in accesses)
            or not all(is_injective(place, [p.var for p in self.rows], site.facts) for place in self.places)
            or not site.facts.proves_all(self.started)
        ):
            return False
        if init is None:
            return True
        own = {*self.block.body.args, *(loop.value for loop in self.nest)}
        changing = {access.buffer for access in accesses if access.writes}
        return (
            analysis.inside(init.body).facts.proves_all(-loop.var.expr for loop in self.steps)
            and all(value in own or not top.is_ancestor(value.owner) for value in free_values(init))
            and all(access.writes or access.buffer not in changing for access in analysis.accesses(init))
        )

    def split(self) -> None:
        top, loops = self.nest[0], [*self.threads, *self.rows]
        before, after, partials = Emitter.before(top), Emitter.after(top), list[tirx.AllocOp]()
        for update in self.updates:
            name, type = f"{name_of(update.store.buffer)}_in_thread", buffers.dtype_of(update.store.buffer)
            partials.append(before.add(tirx.AllocOp.get(name, type, [p.stop for p in loops], "local")))
        seed = _copies(loops, mapping := {}, before)
        for update, partial in zip(self.updates, partials):
            type = buffers.dtype_of(partial.buffer)
            neutral = seed.constant(scalar.neutral(update.combiner, type), type)
            seed.add(tirx.StoreOp.get(neutral, partial.buffer, [mapping[loop.var] for loop in loops]))
        self._combine(partials, after)
        for update, partial in zip(self.updates, partials):
            for access in (update.load, update.store):
                access.retarget(partial.buffer, [loop.var.expr for loop in loops])
        for op in [op for op in self.block.body.ops if isinstance(op, stir.InitOp | stir.OrderOp)]:
            erase(op)

    def _combine(self, partials: list[tirx.AllocOp], emitter: Emitter) -> None:
        facts = self.analysis.at(self.nest[0]).facts
        row = _copies(self.rows, mapping := dict(self.first), emitter)
        for loop in self.rows:
            facts = facts.with_range(next(iter(mapping[loop.var].vars)), ZERO, loop.stop)
        row = row.guard(simplify_conditions([c.substitute(mapping) for c in self.started], facts))
        if (init := self.block.init) is not None:
            context = self.analysis.inside(self.block.body)
            axes = {a.var: context.resolve(a.var.expr).substitute(mapping) for a in self.block.axes}
            starts = simplify_conditions([c.substitute(axes) for c in init.conditions], facts)
            instantiate(init.body.ops, mapping | axes, row.guard(starts))
        thread = _copies(self.threads, mapping, row)
        own = [mapping[loop.var] for loop in (*self.threads, *self.rows)]
        for update, partial, place in zip(self.updates, partials, self.places):
            buffer = self.analysis.access(update.store).buffer
            place = [index.substitute(mapping) for index in place]
            old, term = (
                thread.value(tirx.LoadOp.get(*at)) for at in ((buffer, place), (partial.buffer, own))
            )
            thread.add(tirx.StoreOp.get(thread.op(update.combiner, old, term), buffer, place))


class _Split(OpPattern[stir.BlockOp]):
    root = stir.BlockOp

    def rewrite(self, op: stir.BlockOp, rewriter: PatternRewriter) -> None:
        around = [loop for loop in ancestors(op) if isinstance(loop, tirx.ForOp)][::-1]
        if not any(loop.axis in THREAD_AXES for loop in around) or not (updates := BlockFacts(op).updates):
            return
        for loop in around:
            canonicalize(loop)
        for start in range(len(around)):
            reduction = _Reduction(op, updates, around[start:])
            if around[start] in reduction.steps and around[start].extent != 1 and reduction.can_be_split():
                reduction.split()
                return


@dataclass(frozen=True)
class LowerCrossThreadReduction(FunctionPass):
    """Splits each reduction that has a loop bound to `threadIdx` in two.

    Each thread first reduces its own terms in a local buffer. After the loops comes the init, and then one
    update for each thread, which `unify-thread-binding` turns into `thread_allreduce`. A block is left as it
    is if another one uses its output inside those loops. Runs before `lower-init-block`.
    """

    name = "lower-cross-thread-reduction"

    def run(self, function: FuncOp) -> None:
        apply_patterns(function, _Split())
