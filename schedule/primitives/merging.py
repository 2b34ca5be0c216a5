"""The primitives that join loops that follow each other, and that cut one into such loops."""

from __future__ import annotations

from xtir.dialects import tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ONE, ZERO, Expr, const, minimum, simplify
from xtir.dialects.indexed import show
from xtir.dialects.names import set_name
from xtir.dialects.rewriting import canonicalize, clone, erase, move, substitute, walk
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import Accessor, Analysis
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
from xtir.schedule.primitives.checks.loops import require_plain
from xtir.schedule.primitives.edits.nests import enclose


def _nests(loops: list[tirx.ForOp]) -> list[list[tirx.ForOp]]:
    """For each loop, the loops from their common region down to it; in the order of the text."""
    if len(set(loops)) < max(len(loops), 2) or any(
        a is not b and a.is_ancestor(b) for a in loops for b in loops
    ):
        raise ScheduleError(
            "needs two or more different loops, none inside another", remedy="Use fuse for nested loops."
        )
    if len({scope_of(loop) for loop in loops}) > 1:
        raise ScheduleError("needs loops in one block", loops[-1])
    container, nests = container_of(*loops), []
    for loop in loops:
        top, nest = statement_of(loop, container), [*own_nest(loop), loop]
        if not isinstance(top, tirx.ForOp) or top not in nest:
            problem = f"needs loop {loop.label} to be the only statement of the loops that it does not share"
            raise ScheduleError(problem, loop, remedy="Merge the outer loops first.")
        nests.append(nest[nest.index(top) :])
    return sorted(nests, key=lambda nest: container.get_operation_index(nest[0]))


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
    first, last = nests[0], nests[-1]
    for loop in (loop for nest in nests for loop in nest):
        require_plain(loop)
        canonicalize(loop)
    for nest in nests:
        renamed = {old.var: new.var.expr for old, new in zip(nest, last)}
        if [loop.stop.substitute(renamed) for loop in nest] != [loop.stop for loop in last]:
            extents = (show(*(loop.stop for loop in side)) for side in (nest, last))
            raise ScheduleError("needs nests of equal extents, not ({}) and ({})".format(*extents), nest[-1])
    passed = [
        [op for op in walk(s) if isinstance(op, Accessor)] for s in statements_between(first[0], last[0])
    ]

    names = [f"{loop.label}_m" for loop in first]
    emitter, merged = Emitter.after(last[0]), []
    for name, loop in zip(names, last):
        stop = loop.stop.substitute({old.var: new.var.expr for old, new in zip(last, merged)})
        merged.append(emitter.add(tirx.ForOp.get(name, stop)))
        emitter = emitter.into(merged[-1].body)
    for nest in nests:
        move(nest[-1].body.ops, emitter)
        substitute({old.var: new.var.expr for old, new in zip(nest, merged)})
        erase(nest[0])
    if step.checked:
        analysis = Analysis(merged[0])
        groups = [[analysis.access(op) for op in group] for group in passed]
        for number, group in enumerate(groups):
            earlier = [access for other in groups[:number] for access in other]
            remedy = "Merge loops further out, or move one block with compute_at."
            require_none_precedes(
                group,
                earlier,
                analysis.depth(merged[0]),
                "before the merge it was the other way round",
                remedy,
            )
    return merged[-1]


def _lengths(loop: tirx.ForOp, factors: list[int | None]) -> list[Expr]:
    known = [factor for factor in factors if factor is not None]
    if not known or len(known) < len(factors) - 1 or min(known) < 1:
        raise ScheduleError("needs positive lengths, and at most one None", loop)
    rest = loop.stop - sum(known)
    if rest.constant is not None and rest.offset < (None in factors):
        raise ScheduleError(f"has lengths that add up to {sum(known)}, in a loop of {loop.stop}", loop)
    if None in factors[:-1] and not Analysis(loop).facts_for(loop).proves(rest):
        problem = f"cannot prove that loop {loop.label} has {sum(known)} iterations or more"
        raise ScheduleError(problem, loop, remedy="Put None last.")
    return [
        rest if f is None else const(f) for f in [*factors, *[None] * (None not in factors and rest != 0)]
    ]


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
    blocks, facts = child_blocks(loop), Analysis(loop).facts_for(loop)
    prefix = f"{blocks[0].label if blocks else 'loop'}_{loop.label}"
    start, parts = ZERO, []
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
