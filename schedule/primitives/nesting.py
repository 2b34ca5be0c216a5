"""The primitives that put a block around others, and that reorder the axes of one."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.core.indexed import IndexedOp, show
from xtir.dialects.index import ONE, ZERO, Expr, Facts, Var, simplify, simplify_conditions
from xtir.dialects.index.digits import invert
from xtir.dialects.index.ranges import Ranges, interval
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import canonicalize, find, move, walk
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import Analysis, variables_in
from xtir.passes.analysis.threads import is_known_outside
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
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.edits.nests import copy_axes, enclose, equalities, rebuilt_block
from xtir.schedule.primitives.reductions import decompose_reduction


@primitive(Primitives.reorder_block_iter_var)
def reorder_block_iter_var(step: Step, block: stir.BlockOp, new_order: list[int]) -> None:
    """Lists the axes of a block in another order. Its loops, and so its results, stay as they are."""
    axes = block.axes
    if sorted(new_order) != list(range(len(axes))):
        raise ScheduleError(f"needs each number from 0 to {len(axes) - 1} once", block)
    new = stir.BlockOp.get(block.label)
    mapping = copy_axes([axes[number] for number in new_order], new, {})
    step.successors[block] = rebuilt_block(block, new, mapping)


class _Window(NamedTuple):
    """The values that an axis takes in one instance of the outer block."""

    origin: Expr
    """In terms of the outer block's axes."""
    origin_by_loops: Expr
    extent: Expr


def _inner_range(
    moving: Expr, loop: tirx.ForOp, inner: Ranges, analysis: Analysis, facts: Facts
) -> tuple[Expr, Expr] | None:
    """The bounds of the part of a binding that the `inner` loops move, if they are the same in each tile."""
    for variable in moving.vars - inner.keys():
        if loop.is_ancestor(variable.value.owner) or analysis.depth_of(variable):
            return None
    bounds = interval(moving, inner, facts)
    if bounds is None or any(analysis.depth_of(variable) for variable in variables_in(bounds)):
        return None
    return bounds


def _divide_axes(block: stir.BlockOp, loop: tirx.ForOp, outer: stir.BlockOp) -> list[_Window]:
    """Give `outer` the part of each axis that the loops outside move."""
    analysis = Analysis(block)
    inner = {other.var: (other.start, other.stop) for other in loops_around(block) if loop.is_ancestor(other)}
    facts = analysis.facts_for(block)
    windows: list[_Window] = []
    for axis in block.axes:
        moving, fixed = simplify(axis.binding - axis.start, facts).partition(inner)
        bounds = _inner_range(moving, loop, inner, analysis, facts)
        if bounds is None:
            raise ScheduleError(
                f"cannot divide axis {axis.name} of {describe(block)} at loop {loop.label}",
                block,
                detail=(
                    f"It is bound to {show(axis.binding)}, which is not a sum of an outer and an inner part."
                ),
                remedy=remedies.earlier(
                    "Blockize before fusing these loops, at a loop with steady bounds.", *remedies.RESHAPES
                ),
            )
        low, high = bounds
        extent = simplify(high - low + 1, facts)
        fixed += low
        tile, rest = fixed.divide(extent)
        scale = extent
        if fixed == 0:
            count = ONE
        elif rest == 0 and facts.proves(extent - 1):
            count = axis.extent.ceildiv(extent)
        else:  # the tiles do not lie side by side, so the outer axis counts elements
            tile = fixed
            count = axis.extent
            scale = ONE
        value = outer.add_axis(f"{axis.name}_o", axis.kind, ZERO, simplify(count, facts), tile).expr
        origin = axis.start
        if tile != 0:
            origin += value * scale
        windows.append(_Window(origin, fixed + axis.start, extent))
    return windows


def _localize(block: stir.BlockOp, windows: list[_Window], suffix: str, keep_units: bool) -> stir.BlockOp:
    """A block like this one, whose axes count within the tile."""
    new = stir.BlockOp.get(block.label)
    mapping: dict[Var, Expr] = {}
    facts = Analysis(block).facts_for(block)
    for axis, window in zip(block.axes, windows):
        binding = simplify(axis.binding - window.origin_by_loops, facts)
        mapping[axis.var] = window.origin
        if window.extent != 1 or (keep_units and binding.terms):
            mapping[axis.var] += new.add_axis(
                axis.name + suffix, axis.kind, ZERO, window.extent, binding
            ).expr
    return rebuilt_block(block, new, mapping)


def _make_init(seed: stir.BlockOp, outer: stir.BlockOp, block: stir.BlockOp, body: Emitter) -> None:
    """Move the nest of `seed`, which was the init of `block`, into an init of `outer`."""
    assert outer.parent is not None
    tiles = [axis.binding for axis in outer.axes if axis.kind == "R"]
    is_first = equalities(tiles, [ZERO] * len(tiles))
    if not Analysis(seed).inside(seed.body).facts.proves_all([*is_first, *outer.predicate]):
        problem = f"cannot prove that the init of {describe(block)} runs in the first tile of its reduction"
        raise ScheduleError(problem, block, remedy=remedies.decompose_first(block))
    move([statement_of(seed, outer.parent)], body.into(body.add(stir.InitOp.get()).body))


def blockize_loop(step: Step, loop: tirx.ForOp, keep_units: bool) -> stir.BlockOp:
    blocks = child_blocks(loop)
    if len(blocks) != 1:
        remedy = remedies.BLOCKIZE_LIST
        raise ScheduleError(
            f"needs one block under loop {loop.label}, which has {len(blocks)}", loop, remedy=remedy
        )
    (block,) = blocks
    name = block.label
    outside = {other.var for other in loops_around(loop)}
    for other in loops_around(block):
        if loop.is_ancestor(other):
            canonicalize(other)
    outer = stir.BlockOp.get(f"{name}_o")
    windows = _divide_axes(block, loop, outer)
    seed = None
    if block.init is not None:
        seed = decompose_reduction(step, block, loop)
        block.rename(name)
    outer.set_axes(outer.axes, [c for c in block.predicate if is_known_outside(c, loop)])
    Emitter.before(loop).add(outer)
    body = Emitter(outer.body.add_op, loop.location)
    if seed is not None:
        _make_init(seed, outer, block, body)
        spatial = [window for window, kind in zip(windows, block.kinds) if kind != "R"]
        _localize(seed, spatial, "_i_init", keep_units)
    move([loop], body)
    step.successors[block] = _localize(block, windows, "_i", keep_units)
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
        held = [statement] if isinstance(statement, stir.BlockOp) else child_blocks(statement)
        for other in held:
            if other not in target:
                raise ScheduleError(
                    f"needs blocks that follow each other, but {describe(other)} is among them", other
                )
    labels = "_".join(block.label for block in target)
    return enclose(statements, f"outer_{labels}_")
