"""The primitives that put a block around others, and that reorder the axes of one."""

from __future__ import annotations

from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ONE, ZERO, Expr, Var, simplify, simplify_conditions
from xtir.dialects.index.digits import invert
from xtir.dialects.index.ranges import interval
from xtir.dialects.indexed import IndexedOp, show
from xtir.dialects.rewriting import canonicalize, find, move, walk
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import Analysis
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import (
    child_blocks,
    container_of,
    loops_around,
    scope_of,
    statement_of,
    statements_between,
)
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.edits.nests import enclose, rebuilt_block
from xtir.schedule.primitives.reductions import decompose_reduction


@primitive(Primitives.reorder_block_iter_var)
def reorder_block_iter_var(step: Step, block: stir.BlockOp, new_order: list[int]) -> None:
    """Lists the axes of a block in another order. Its loops, and so its results, stay as they are."""
    if sorted(new_order) != list(range(len(block.axes))):
        raise ScheduleError(f"needs each number from 0 to {len(block.axes) - 1} once", block)
    new = stir.BlockOp.get(block.label)
    mapping = {a.var: new.add_axis(a.name, a.kind, *a[2:]).expr for a in (block.axes[n] for n in new_order)}
    step.successors[block] = rebuilt_block(block, new, mapping)


def _divide_axes(block: stir.BlockOp, loop: tirx.ForOp, outer: stir.BlockOp) -> list[tuple[Expr, Expr, Expr]]:
    """Give `outer` the part of each axis that the loops outside move.

    Returns the origin of the tile in terms of those new axes and in terms of the loops, and its extent.
    """
    analysis, parts = Analysis(block), []
    inner = {p.var: (p.start, p.stop) for p in loops_around(block) if loop.is_ancestor(p)}
    facts = analysis.facts_for(block)
    for axis in block.axes:
        moving, fixed = simplify(axis.binding - axis.start, facts).partition(inner)
        bounds = interval(moving, inner, facts)
        tangled = any(
            loop.is_ancestor(v.value.owner) != (v in inner) or (v not in inner and analysis.depth_of(v))
            for v in moving.vars
        )
        if bounds is None or tangled or any(analysis.depth_of(v) for e in bounds for v in e.vars):
            raise ScheduleError(
                f"cannot divide axis {axis.name} of {describe(block)} at loop {loop.label}",
                block,
                detail=(
                    f"It is bound to {show(axis.binding)}, which is not a sum of an outer and an inner part."
                ),
                remedy="Blockize before fusing these loops, at a loop with steady bounds.",
            )
        extent, fixed = simplify(bounds[1] - bounds[0] + 1, facts), fixed + bounds[0]
        tile, rest = fixed.divide(extent)
        count = axis.extent.ceildiv(extent) if fixed != 0 else ONE
        if rest != 0 or not facts.proves(extent - 1) and fixed != 0:
            tile, count, scale = fixed, axis.extent, ONE
        else:
            scale = extent
        value = outer.add_axis(f"{axis.name}_o", axis.kind, ZERO, simplify(count, facts), tile).expr
        parts.append((axis.start + (value * scale if tile != 0 else ZERO), fixed + axis.start, extent))
    return parts


def _localize(
    block: stir.BlockOp, parts: list[tuple[Expr, Expr, Expr]], suffix: str, keep_units: bool
) -> stir.BlockOp:
    """A block like this one, whose axes count within the tile."""
    new, mapping = stir.BlockOp.get(block.label), {}
    facts = Analysis(block).facts_for(block)
    for axis, (origin, fixed, extent) in zip(block.axes, parts):
        binding = simplify(axis.binding - fixed, facts)
        if extent == 1 and (not binding.terms or not keep_units):
            mapping[axis.var] = origin
        else:
            mapping[axis.var] = (
                origin + new.add_axis(axis.name + suffix, axis.kind, ZERO, extent, binding).expr
            )
    return rebuilt_block(block, new, mapping)


def blockize_loop(step: Step, loop: tirx.ForOp, keep_units: bool) -> stir.BlockOp:
    blocks = child_blocks(loop)
    if len(blocks) != 1:
        remedy = "Pass a list of the blocks instead."
        raise ScheduleError(
            f"needs one block under loop {loop.label}, which has {len(blocks)}", loop, remedy=remedy
        )
    (block,), name = blocks, blocks[0].label
    outside = {p.var for p in loops_around(loop)}
    for other in (p for p in loops_around(block) if loop.is_ancestor(p)):
        canonicalize(other)
    outer = stir.BlockOp.get(f"{name}_o")
    parts, kinds = _divide_axes(block, loop, outer), block.kinds
    seed = None if block.init is None else decompose_reduction(step, block, loop)
    block.rename(name)
    shared = [c for c in block.predicate if not any(loop.is_ancestor(v.value.owner) for v in c.vars)]
    outer.set_axes(outer.axes, shared)
    Emitter.before(loop).add(outer)
    body = Emitter(outer.body.add_op, loop.location)
    if seed is not None:
        assert outer.parent is not None
        nest, facts = statement_of(seed, outer.parent), Analysis(seed).inside(seed.body).facts
        first = [axis.binding * sign for axis in outer.axes if axis.kind == "R" for sign in (1, -1)]
        if not facts.proves_all([*first, *shared]):
            problem = (
                f"cannot prove that the init of {describe(block)} runs in the first tile of its reduction"
            )
            raise ScheduleError(problem, block, remedy="Use decompose_reduction first.")
        move([nest], body.into(body.add(stir.InitOp.get()).body))
        _localize(seed, [part for part, kind in zip(parts, kinds) if kind != "R"], "_i_init", keep_units)
    move([loop], body)
    step.successors[block] = _localize(block, parts, "_i", keep_units)
    _close(outer, outside)
    return outer


def _close(outer: stir.BlockOp, outside: set[Var]) -> None:
    """State the predicates inside in terms of the block's own axes, as far as those tell the loops."""
    analysis = Analysis(outer)
    for inner in find(outer, stir.BlockOp)[1:]:
        inner.set_axes(inner.axes, simplify_conditions(inner.predicate, analysis.facts_for(inner)))
    bindings = [axis.binding for axis in outer.axes]
    solved = invert(bindings, [axis.var for axis in outer.axes], outside, analysis.at(outer).facts)
    for op in walk(outer)[1:]:
        if isinstance(op, IndexedOp) and any(outside & e.vars for e in op.exprs):
            op.set_exprs([e.substitute(solved) for e in op.exprs])


@primitive(Primitives.blockize, moves=True)
def blockize(step: Step, target: tirx.ForOp | list[stir.BlockOp], preserve_unit_iters: bool) -> stir.BlockOp:
    """Puts a new block around a loop, or around some blocks that follow each other.

        for i, j in T.grid(2, 4):          for i in range(2):
            with T.sblock("B"):      ->        with T.sblock("B_o"):    # returned
                B[i * 4 + j] = ...                 for j in range(4):
                                                       with T.sblock("B"): B[vi_o * 4 + vi_i] = ...

    A loop holds one block, each of whose axes is the sum of a part from outside the loop and a part from
    inside. An init moves to the new block, under the conditions of `decompose_reduction`.
    """
    if isinstance(target, tirx.ForOp):
        return blockize_loop(step, target, preserve_unit_iters)
    if not target or len({scope_of(block) for block in target}) > 1:
        raise ScheduleError("needs one or more blocks of one scope")
    container = container_of(*target)
    ends = sorted((statement_of(block, container) for block in target), key=container.get_operation_index)
    statements: list[Operation] = statements_between(ends[0], ends[-1])
    for statement in statements:
        if isinstance(statement, stir.InitOp):
            raise ScheduleError("would take an init out of its block", statement)
        for other in [statement] if isinstance(statement, stir.BlockOp) else child_blocks(statement):
            if other not in target:
                raise ScheduleError(
                    f"needs blocks that follow each other, but {describe(other)} is among them", other
                )
    return enclose(statements, f"outer_{''.join(f'{block.label}_' for block in target)}")
