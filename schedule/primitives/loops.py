"""The primitives that split, fuse and permute loops."""

from __future__ import annotations

import math

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from xtir.dialects import edits, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ONE, ZERO, Expr, Var, const, maximum, simplify, simplify_conditions
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.indexed import show
from xtir.dialects.rewriting import ancestors, canonicalize, erase, find, move
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.dependence import Dependence, conflicting_pairs, may_swap
from xtir.passes.analysis.loops import is_private
from xtir.passes.analysis.reductions import update_of
from xtir.passes.analysis.witness import Iteration, runs_before
from xtir.schedule.core.conflicts import conflict_error, owner
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks.loops import require_independent_bounds, require_perfect, require_plain
from xtir.schedule.primitives.edits.nests import add_guard, replace_variables

_MOST_ITERATIONS = 1 << 62


@primitive(Primitives.split)
def split(
    step: Step,
    loop: tirx.ForOp,
    factors: list[int | None],
    preserve_unit_iters: bool,
    disable_predication: bool,
) -> list[tirx.ForOp]:
    """Splits a loop into a nest with these extents. One factor may be None, and is then inferred.

        for i in range(100):        for i_0, i_1 in T.grid(4, 32):
            B[i] = ...         ->       T.where(i_0 * 32 + i_1 < 100)
                                        B[i_0 * 32 + i_1] = ...

    The loop has no annotation or thread binding. `disable_predication` leaves the `T.where` out, on the
    user's word that the factors divide the extent.
    """
    require_plain(loop)
    canonicalize(loop)
    factors = [
        None if factor == -1 else factor for factor in factors
    ]  # what sampling gives a symbolic extent
    facts, known = Analysis(loop).facts_for(loop), [factor for factor in factors if factor is not None]
    if not factors or len(known) < len(factors) - 1 or min(known, default=1) < 1:
        raise ScheduleError("needs positive factors, of which at most one is None", loop)
    if math.prod(known) > _MOST_ITERATIONS:
        raise ScheduleError("has factors whose product does not fit an index", loop)
    if len(known) == len(factors) and not facts.proves(math.prod(known) - loop.stop):
        problem = (
            f"has factors whose product, {math.prod(known)}, does not cover the extent {show(loop.stop)}"
        )
        raise ScheduleError(problem, loop, remedy="Pass None for one factor to have it inferred.")
    extents = [
        simplify(loop.stop.ceildiv(math.prod(known)), facts) if f is None else const(f) for f in factors
    ]

    emitter, nest = Emitter.before(loop), []
    for number, extent in enumerate(extents):
        nest.append(emitter.add(tirx.ForOp.get(f"{loop.label}_{number}", extent)))
        emitter, facts = emitter.into(nest[-1].body), facts.with_range(nest[-1].var, ZERO, extent)
    move(loop.body.ops, emitter)
    counters = [ZERO if new.stop == 1 and not preserve_unit_iters else new.var.expr for new in nest]
    position = flat_index(counters, extents)
    if not disable_predication and (inside := simplify_conditions([loop.stop - 1 - position], facts)):
        add_guard(nest[-1].body, inside)
    replace_variables({loop.var: position}, fold_units=not preserve_unit_iters)
    erase(loop)
    return nest


@primitive(Primitives.fuse)
def fuse(step: Step, loops: list[tirx.ForOp], preserve_unit_iters: bool) -> tirx.ForOp:
    """Fuses nested loops, given outermost first, into one.

        for i, j in T.grid(4, 8):        for i_j_fused in range(32):
            B[i, j] = ...           ->       B[i_j_fused // 8, i_j_fused % 8] = ...

    Each loop is the only statement of the one before, has bounds that do not depend on it, and has no
    annotation or thread binding.
    """
    if not loops:
        raise ScheduleError("needs at least one loop")
    require_perfect(loops)
    require_independent_bounds(loops, loops)
    for loop in loops:
        require_plain(loop)
        canonicalize(loop)
    facts = Analysis(loops[0]).at(loops[0]).facts
    extents = [loop.stop if facts.proves(loop.stop) else maximum(loop.stop, ZERO) for loop in loops]
    if product(extents).offset > _MOST_ITERATIONS:
        raise ScheduleError("would make a loop whose extent does not fit an index", loops[0])

    emitter = Emitter.before(loops[0])
    fused = emitter.add(
        tirx.ForOp.get("_".join([*(loop.label for loop in loops), "fused"]), product(extents))
    )
    move(loops[-1].body.ops, emitter.into(fused.body))
    digits: dict[Var, Expr] = {}
    rest = fused.var.expr
    for loop, extent in list(zip(loops, extents))[:0:-1]:
        digits[loop.var], rest = rest % extent, rest // extent
    replace_variables(digits | {loops[0].var: rest}, fold_units=not preserve_unit_iters)
    erase(loops[0])
    return fused


@primitive(Primitives.reorder, moves=True)
def reorder(step: Step, ordered_loops: list[tirx.ForOp]) -> None:
    """Puts loops of one nest in the given order. The loops between them stay where they are.

        for i, j in T.grid(4, 8):   ->   for j, i in T.grid(8, 4):

    The nest is perfect from the outermost to the innermost of them, and no loop goes outside one that its
    bounds use. No two accesses to one element change their order, unless both only read, or both belong
    to one sum, product, minimum or maximum: that is regrouped.
    """
    if len(set(ordered_loops)) < len(ordered_loops):
        raise ScheduleError("names a loop twice")
    if len(ordered_loops) < 2:
        return
    chosen = sorted(ordered_loops, key=lambda loop: len(list(ancestors(loop))))
    if not all(outer.is_ancestor(inner) for outer, inner in zip(chosen, chosen[1:])):
        raise ScheduleError(
            "needs loops that are nested in each other",
            chosen[-1],
            remedy="Take them from get_loops of one block.",
        )
    old = [
        op
        for op in [chosen[-1], *ancestors(chosen[-1])]
        if isinstance(op, tirx.ForOp) and chosen[0].is_ancestor(op)
    ][::-1]
    require_perfect(old)
    wanted = iter(ordered_loops)
    new = [next(wanted) if loop in chosen else loop for loop in old]
    for number, loop in enumerate(new):
        require_independent_bounds([loop], new[number + 1 :])
    if step.checked and new != old:
        _require_dependences_kept(old, new)

    emitter, body = Emitter.after(old[0]), list(old[-1].body.ops)
    for op in (*body, *old):
        edits.detach(op)
    for loop in new:
        emitter = emitter.into(emitter.add(loop).body)
    for op in body:
        emitter.add(op)


def _require_dependences_kept(old: list[tirx.ForOp], new: list[tirx.ForOp]) -> None:
    analysis = Analysis(old[0])
    depth, order = analysis.depth(old[0]), [loop.var for loop in new]
    accesses = [
        access for access in analysis.accesses(old[-1]) if not old[-1].is_ancestor(access.buffer.owner)
    ]
    updates = filter(None, map(update_of, find(old[-1], tirx.StoreOp)))
    combiners: dict[Operation, str] = {op: u.combiner for u in updates for op in (u.load, u.store)}
    for first, second in conflicting_pairs(accesses):
        regrouped = first.op in combiners and combiners[first.op] == combiners.get(second.op)
        if (
            not regrouped
            and may_swap(first, second, depth, order)
            and not is_private(analysis, first.buffer, old[-1])
        ):
            ordered = runs_before(first, second, depth)

            def swapped(a: Iteration, b: Iteration, ordered=ordered) -> bool:  # noqa: ANN001
                return ordered(a, b) and [a[v].offset for v in order] > [b[v].offset for v in order]

            outer, inner = next((a, b) for a, b in zip(old, new) if a is not b)
            remedy = f"Keep {outer.label} outside {inner.label}, or write to a second buffer."
            problem = f"would change the result of {owner(second)}"
            raise conflict_error(
                problem,
                Dependence(first, second),
                swapped,
                "after the reorder the second comes first",
                remedy,
            )


@primitive(Primitives.add_unit_loop)
def add_unit_loop(step: Step, block_or_loop: Operation) -> tirx.ForOp:
    """Wraps a block or a loop in a new loop `u` of one iteration."""
    if isinstance(block_or_loop, FuncOp):
        raise ScheduleError(
            "cannot put a loop around the root block", remedy="Pass one of the blocks inside it."
        )
    emitter = Emitter.before(block_or_loop)
    loop = emitter.add(tirx.ForOp.get("u", ONE))
    move([block_or_loop], emitter.into(loop.body))
    return loop
