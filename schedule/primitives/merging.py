"""The primitives that join loops that follow each other, and that cut one into such loops."""

from __future__ import annotations

import itertools

from xtir.dialects import tirx
from xtir.dialects.core.indexed import show
from xtir.dialects.index import ONE, ZERO, Expr, Var, const, minimum, simplify
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import canonicalize, clone, erase, move, substitute, walk
from xtir.dialects.sched import Primitives
from xtir.dialects.support.names import set_name
from xtir.passes.analysis.accesses import Access, Accessor, Analysis
from xtir.schedule.core.conflicts import require_none_precedes
from xtir.schedule.core.errors import ScheduleError
from xtir.schedule.core.lookups import (
    child_blocks,
    container_of,
    own_nest,
    scope_of,
    statement_of,
    statements_between,
)
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.core.trials import Trial
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.checks.loops import require_plain
from xtir.schedule.primitives.edits.nests import enclose


def _nests(loops: list[tirx.ForOp]) -> list[list[tirx.ForOp]]:
    """For each loop, the loops from their common region down to it; in the order of the text."""
    if len(loops) < 2 or any(a.is_ancestor(b) for a, b in itertools.permutations(loops, 2)):
        remedy = remedies.FUSE_NESTED
        raise ScheduleError("needs two or more different loops, none inside another", remedy=remedy)
    if len({scope_of(loop) for loop in loops}) > 1:
        raise ScheduleError("needs loops in one block", loops[-1])
    container = container_of(*loops)
    nests: list[list[tirx.ForOp]] = []
    for loop in loops:
        top = statement_of(loop, container)
        nest = [*own_nest(loop), loop]
        if not isinstance(top, tirx.ForOp) or top not in nest:
            problem = f"needs loop {loop.label} to be the only statement of the loops that it does not share"
            raise ScheduleError(problem, loop, remedy="Merge the outer loops first.")
        nests.append(nest[nest.index(top) :])
    return sorted(nests, key=lambda nest: container.get_operation_index(nest[0]))


def _renaming(old: list[tirx.ForOp], new: list[tirx.ForOp]) -> dict[Var, Expr]:
    return {before.var: after.var.expr for before, after in zip(old, new)}


def _require_equal_extents(nest: list[tirx.ForOp], last: list[tirx.ForOp]) -> None:
    own = [loop.stop for loop in nest]
    wanted = [loop.stop for loop in last]
    if [extent.substitute(_renaming(nest, last)) for extent in own] != wanted:
        raise ScheduleError(
            f"needs nests of equal extents, not ({show(*own)}) and ({show(*wanted)})", nest[-1]
        )


def _require_order_kept(statements: list[list[Accessor]], merged: tirx.ForOp) -> None:
    """`statements` has the accesses of each statement that there was, in their order."""
    analysis = Analysis(merged)
    depth = analysis.depth(merged)
    earlier: list[Access] = []
    for ops in statements:
        own = [analysis.access(op) for op in ops]
        require_none_precedes(
            own, earlier, depth, "before the merge it was the other way round", "Keep these loops apart."
        )
        earlier += own


@primitive(Primitives.merge, moves=True)
def merge(step: Step, loops: list[tirx.ForOp]) -> tirx.ForOp:
    """Makes one loop of loops that follow each other, and likewise of the loops around them.

        for i in range(8): B[i] = ...    ->    for i_m in range(8):
        for i in range(8): C[i] = ...              B[i_m] = ...
                                                   C[i_m] = ...

    The nests have equal extents, and no annotation or thread binding. The new one stands where the last was.
    No two accesses to one element change their order, unless both only read.
    """
    nests = _nests(loops)
    first = nests[0]
    last = nests[-1]
    for loop in itertools.chain(*nests):
        require_plain(loop)
        canonicalize(loop)
    for nest in nests:
        _require_equal_extents(nest, last)
    passed: list[list[Accessor]] = []
    for statement in statements_between(first[0], last[0]):
        passed.append([op for op in walk(statement) if isinstance(op, Accessor)])

    emitter = Emitter.after(last[0])
    merged: list[tirx.ForOp] = []
    for named, loop in zip(first, last):
        new = emitter.add(tirx.ForOp.get(f"{named.label}_m", loop.stop.substitute(_renaming(last, merged))))
        merged.append(new)
        emitter = emitter.into(new.body)
    for nest in nests:
        move(nest[-1].body.ops, emitter)
        substitute(_renaming(nest, merged))
        erase(nest[0])
    if step.checked:
        _require_order_kept(passed, merged[0])
    return merged[-1]


def _none_last(trial: Trial) -> dict[str, object]:
    return {"factors": [*(factor for factor in trial.argument("factors") if factor is not None), None]}


def _lengths(loop: tirx.ForOp, factors: list[int | None]) -> list[Expr]:
    known = [factor for factor in factors if factor is not None]
    if not known or len(known) < len(factors) - 1 or min(known) < 1:
        raise ScheduleError("needs positive lengths, and at most one None", loop)
    rest = loop.stop - sum(known)
    least_rest = factors.count(None)
    if not rest.terms and rest.offset < least_rest:
        raise ScheduleError(f"has lengths that add up to {sum(known)}, in a loop of {loop.stop}", loop)
    if None in factors[:-1] and not Analysis(loop).facts_for(loop).proves(rest):
        problem = f"cannot prove that loop {loop.label} has {sum(known)} iterations or more"
        raise ScheduleError(problem, loop, remedy=remedies.with_arguments("Put None last.", _none_last))
    lengths = [rest if factor is None else const(factor) for factor in factors]
    if None not in factors and rest != 0:
        lengths.append(rest)
    return lengths


@primitive(Primitives.loop_partition, moves=True)
def loop_partition(
    step: Step, loop: tirx.ForOp, factors: list[int | None], preserve_unit_iters: bool
) -> list[tirx.ForOp]:
    """Cuts a loop into loops of these lengths that follow each other. None, or a last loop, takes the rest.

        for i in range(12):    ->    for i0 in range(4): B[i0] = ...        # "B_i0" in "B_i0_partition"
            B[i] = ...               for i1 in range(4, 12): B[i1] = ...    # "B_i1" in "B_i1_partition"

    Each has a block around it, and those have the block "B_i_common". The loop has no annotation or thread
    binding. A reduction keeps its init in the first part.
    """
    require_plain(loop)
    canonicalize(loop)
    facts = Analysis(loop).facts_for(loop)
    first_label = next((block.label for block in child_blocks(loop)), "loop")
    prefix = f"{first_label}_{loop.label}"
    start = ZERO
    parts: list[tirx.ForOp] = []
    for number, length in enumerate(_lengths(loop, factors)):
        part = Emitter.before(loop).add(clone(loop))
        set_name(part.value, f"{loop.label}{number}")
        part.set_exprs([start, simplify(minimum(start + length, loop.stop), facts), ONE])
        for block in child_blocks(part):
            block.rename(f"{block.label}_{part.label}")
        start += length
        parts.append(part)
    erase(loop)
    enclose(parts, f"{prefix}_common")
    for number, part in enumerate(parts):
        enclose([part], f"{prefix}{number}_partition")
    return parts
