"""The primitives that split, fuse and permute loops."""

from __future__ import annotations

import itertools
import math

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from xtir.dialects import tirx
from xtir.dialects.core import edits
from xtir.dialects.core.indexed import show
from xtir.dialects.index import ONE, ZERO, Expr, Facts, Var, const, maximum, simplify, simplify_conditions
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, canonicalize, erase, find, move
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


def _extents(loop: tirx.ForOp, factors: list[int | None], facts: Facts) -> list[Expr]:
    """The factors, with the one that is None or -1 inferred. Sampling gives -1 for a symbolic extent."""
    known = [factor for factor in factors if factor is not None and factor != -1]
    if not factors or len(known) < len(factors) - 1 or min(known, default=1) < 1:
        raise ScheduleError("needs positive factors, of which at most one is None", loop)
    covered = math.prod(known)
    if covered > _MOST_ITERATIONS:
        raise ScheduleError("has factors whose product does not fit an index", loop)
    if len(known) == len(factors) and not facts.proves(covered - loop.stop):
        problem = f"has factors whose product, {covered}, does not cover the extent {show(loop.stop)}"
        raise ScheduleError(problem, loop, remedy="Pass None for one factor to have it inferred.")
    inferred = simplify(loop.stop.ceildiv(covered), facts)
    return [inferred if factor is None or factor == -1 else const(factor) for factor in factors]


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
    facts = Analysis(loop).facts_for(loop)
    extents = _extents(loop, factors, facts)

    emitter = Emitter.before(loop)
    nest: list[tirx.ForOp] = []
    counters: list[Expr] = []
    for number, extent in enumerate(extents):
        new = emitter.add(tirx.ForOp.get(f"{loop.label}_{number}", extent))
        nest.append(new)
        counters.append(new.var.expr if preserve_unit_iters or extent != 1 else ZERO)
        emitter = emitter.into(new.body)
        facts = facts.with_range(new.var, ZERO, extent)
    move(loop.body.ops, emitter)
    position = flat_index(counters, extents)
    if not disable_predication:
        inside = simplify_conditions([loop.stop - 1 - position], facts)
        if inside:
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
    name = "_".join(loop.label for loop in loops)
    fused = emitter.add(tirx.ForOp.get(f"{name}_fused", product(extents)))
    move(loops[-1].body.ops, emitter.into(fused.body))
    digits: dict[Var, Expr] = {}
    rest = fused.var.expr
    for loop, extent in zip(reversed(loops[1:]), reversed(extents[1:])):
        digits[loop.var] = rest % extent
        rest //= extent
    digits[loops[0].var] = rest
    replace_variables(digits, fold_units=not preserve_unit_iters)
    erase(loops[0])
    return fused


def _spanned_nest(loops: list[tirx.ForOp]) -> list[tirx.ForOp]:
    """All the loops from the outermost to the innermost of `loops`."""
    chosen = sorted(loops, key=lambda loop: len(list(ancestors(loop))))
    if not all(outer.is_ancestor(inner) for outer, inner in itertools.pairwise(chosen)):
        remedy = "Take them from get_loops of one block."
        raise ScheduleError("needs loops that are nested in each other", chosen[-1], remedy=remedy)
    around = [op for op in (chosen[-1], *ancestors(chosen[-1])) if isinstance(op, tirx.ForOp)]
    return around[around.index(chosen[0]) :: -1]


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
    old = _spanned_nest(ordered_loops)
    require_perfect(old)
    wanted = iter(ordered_loops)
    new = [next(wanted) if loop in ordered_loops else loop for loop in old]
    for number, loop in enumerate(new):
        require_independent_bounds([loop], new[number + 1 :])
    if step.checked and new != old:
        _require_dependences_kept(old, new)

    emitter = Emitter.after(old[0])
    body = list(old[-1].body.ops)
    for op in (*body, *old):
        edits.detach(op)
    for loop in new:
        emitter = emitter.into(emitter.add(loop).body)
    for op in body:
        emitter.add(op)


def _swap_error(found: Dependence, depth: int, old: list[tirx.ForOp], new: list[tirx.ForOp]) -> ScheduleError:
    ordered = runs_before(found.first, found.second, depth)
    order = [loop.var for loop in new]

    def swapped(a: Iteration, b: Iteration) -> bool:
        return ordered(a, b) and [a[v].offset for v in order] > [b[v].offset for v in order]

    outer, inner = next((a, b) for a, b in zip(old, new) if a is not b)
    problem = f"would change the result of {owner(found.second)}"
    remedy = f"Keep {outer.label} outside {inner.label}."
    return conflict_error(problem, found, swapped, "after the reorder the second comes first", remedy)


def _require_dependences_kept(old: list[tirx.ForOp], new: list[tirx.ForOp]) -> None:
    innermost = old[-1]
    analysis = Analysis(innermost)
    depth = analysis.depth(old[0])
    order = [loop.var for loop in new]
    accesses = [
        access for access in analysis.accesses(innermost) if not innermost.is_ancestor(access.buffer.owner)
    ]
    combiners: dict[Operation, str] = {}
    for store in find(innermost, tirx.StoreOp):
        update = update_of(store)
        if update is not None:
            combiners[update.load] = combiners[store] = update.combiner
    for first, second in conflicting_pairs(accesses):
        if first.op in combiners and combiners[first.op] == combiners.get(second.op):
            continue
        if may_swap(first, second, depth, order) and not is_private(analysis, first.buffer, innermost):
            raise _swap_error(Dependence(first, second), depth, old, new)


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
