"""The edits of loop nests that several primitives share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from xdsl.ir import Block, Operation

from xtir.dialects import stir, tirx
from xtir.dialects.core import edits
from xtir.dialects.core.buffers import ShapeOp
from xtir.dialects.core.indexed import IndexedOp
from xtir.dialects.index import Expr, Var, simplify, simplify_conditions
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, find, free_values, is_dead, move, substitute, users
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Analysis, Context, has_calls, variables_in
from xtir.passes.analysis.blocks import axis_out_of_range
from xtir.passes.analysis.images import Image
from xtir.passes.analysis.regions import tile
from xtir.schedule.core.lookups import loops_around, scope_of


def take_out(op: Operation) -> None:
    """Detach `op`, and remove the loops and branches that this leaves without any effect."""
    parent = op.parent_op()
    edits.detach(op)
    if isinstance(op, stir.BlockOp):
        op.set_axes([axis._replace(binding=axis.start) for axis in op.axes], [])
    while isinstance(parent, tirx.ForOp | tirx.IfOp) and is_dead(parent):
        emptied = parent
        parent = emptied.parent_op()
        erase(emptied)


def remove(op: Operation) -> None:
    take_out(op)
    op.erase()


def _only_blocks(body: Block) -> list[stir.BlockOp] | None:
    """The outermost blocks in `body`, unless it has something else than loops and buffers outside them."""
    found: list[stir.BlockOp] = []
    for op in body.ops:
        if isinstance(op, stir.BlockOp):
            found.append(op)
        elif isinstance(op, tirx.ForOp):
            inner = _only_blocks(op.body)
            if inner is None:
                return None
            found += inner
        elif not isinstance(op, tirx.AllocOp):
            return None
    return found


def add_guard(body: Block, conditions: Sequence[Expr]) -> None:
    """Run `body` only where `conditions` hold: by the predicates of its blocks, if it has nothing else."""
    blocks = _only_blocks(body)
    if blocks is None:
        statements = list(body.ops)
        move(statements, Emitter(body.add_op, statements[0].location).guard(conditions))
        return
    for block in blocks:
        block.set_axes(block.axes, [*block.predicate, *conditions])


def replace_variables(mapping: Mapping[Var, Expr], *, fold_units: bool = False) -> None:
    """Replace loop variables, whose loops are already gone from the function, and simplify their uses."""
    changed = users(*(variable.value for variable in mapping))
    substitute(mapping)
    if changed:
        simplify_indices(Analysis(changed[0]), changed, fold_units=fold_units)


def simplify_indices(analysis: Analysis, ops: Iterable[Operation], *, fold_units: bool = False) -> None:
    for op in ops:
        if isinstance(op, stir.BlockOp):
            facts = analysis.facts_for(op)
            predicate = simplify_conditions(op.predicate, facts, fold_variables=fold_units)
            bindings = [simplify(axis.binding, facts, fold_variables=fold_units) for axis in op.axes]
            op.set_axes([axis._replace(binding=e) for axis, e in zip(op.axes, bindings)], predicate)
        elif isinstance(op, tirx.TestOp):
            op.set_exprs(simplify_conditions(op.exprs, analysis.facts_for(op)))
        elif isinstance(op, IndexedOp) and not isinstance(op, ShapeOp) and has_calls(op.exprs):
            facts = analysis.facts_for(op)
            op.set_exprs([simplify(e, facts) for e in op.exprs])


def simplify_body(block: stir.BlockOp) -> None:
    """Simplify the indices in a block by the declared ranges of its axes, if those hold."""
    ops = find(block.body, IndexedOp)
    if any(isinstance(op, tirx.TestOp) or has_calls(op.exprs) for op in ops):
        if axis_out_of_range(Analysis(block), block) is None:
            simplify_indices(Analysis(block, root=block), ops)


def emit_over(
    block: stir.BlockOp,
    image: Image,
    context: Context,
    emitter: Emitter,
    *,
    keep_units: bool = False,
    prefix: str = "ax",
) -> None:
    """Emit a detached block under new loops, so that its axes take each value of `image` once, in order."""
    facts = context.facts
    axes: list[stir.Axis] = []
    conditions = list(image.conditions)
    count = 0
    for axis, span in zip(block.axes, image.spans, strict=True):
        value, extent = tile(span, context)
        if keep_units or extent != 1:
            loop = emitter.add(tirx.ForOp.get(f"{prefix}{count}", extent))
            count += 1
            facts = facts.with_range(loop.var, loop.start, loop.stop)
            emitter = emitter.into(loop.body)
            value += loop.var.expr
        axes.append(axis._replace(binding=value))
        conditions += span.conditions(value)
    block.set_axes(axes, simplify_conditions(conditions, facts))
    emitter.add(block)


def copy_loop(loop: tirx.ForOp, name: str, mapping: Mapping[Var, Expr], emitter: Emitter) -> tirx.ForOp:
    """Emit an empty loop like `loop`, with `mapping` applied to its bounds."""
    start, stop, step = (e.substitute(mapping) for e in loop.exprs)
    copy = emitter.add(tirx.ForOp.get(name, stop, start=start, step=step))
    copy.set_kind(loop.kind, loop.axis or None)
    copy.attributes = dict(loop.attributes)
    return copy


def rebuilt_block(old: stir.BlockOp, new: stir.BlockOp, axes: Mapping[Var, Expr]) -> stir.BlockOp:
    """Put `new`, which has only its axes so far, in the place of `old`, whose axes `axes` expresses."""
    new.attributes = dict(old.attributes)
    new.location = old.location
    new.set_axes(new.axes, old.predicate)
    Emitter.before(old).add(new)
    move(old.body.ops, Emitter(new.body.add_op))
    substitute(axes)
    erase(old)
    return new


def enclose(statements: Sequence[Operation], name: str) -> stir.BlockOp:
    """Put a block around neighbouring statements, with an axis for each outer variable that they use."""
    used = {value for statement in statements for value in free_values(statement)}
    steps: set[Var] = set()
    for statement in statements:
        for block in find(statement, stir.BlockOp):
            steps |= variables_in(axis.binding for axis in block.axes if axis.kind == "R")
    scope = scope_of(statements[0])
    outer = Emitter.before(statements[0]).add(stir.BlockOp.get(name))
    counters: list[stir.Axis | tirx.ForOp] = []
    if isinstance(scope, stir.BlockOp):
        counters += scope.axes
    counters += loops_around(outer)
    mapping: dict[Var, Expr] = {}
    for counter in counters:
        variable = counter.var
        if variable.value in used:
            axis_name = "v" + name_of(variable.value).removeprefix("v")
            kind = "R" if variable in steps else "S"
            mapping[variable] = outer.add_axis(
                axis_name, kind, counter.start, counter.stop, variable.expr
            ).expr
    move(statements, Emitter(outer.body.add_op))
    substitute(mapping, within=outer)
    return outer


def block_like(block: stir.BlockOp, name: str) -> stir.BlockOp:
    """A detached, empty block with the annotations and the location of `block`."""
    copy = stir.BlockOp.get(name)
    copy.attributes = dict(block.attributes)
    copy.location = block.location
    return copy


def copy_axes(source: Sequence[stir.Axis], block: stir.BlockOp, mapping: dict[Var, Expr]) -> dict[Var, Expr]:
    """Give `block` axes like `source`, with `mapping` applied to their ranges and bindings."""
    copies: dict[Var, Expr] = {}
    for axis in source:
        start, stop, binding = (e.substitute(mapping) for e in (axis.start, axis.stop, axis.binding))
        copies[axis.var] = block.add_axis(axis.name, axis.kind, start, stop, binding).expr
    return copies


def has_own_loop(block: stir.BlockOp, axis: stir.Axis, loop: tirx.ForOp) -> bool:
    """Whether `loop` counts through the range of `axis`, and is used for nothing else."""
    is_alone = loop.value.has_one_use() and sum(loop.var in e.vars for e in block.exprs) == 1
    same_range = axis.start == loop.start and axis.stop == loop.stop and loop.step == 1
    return is_alone and same_range and axis.binding == loop.var.expr


def equalities(lhs: Iterable[Expr], rhs: Iterable[Expr]) -> list[Expr]:
    """The conditions under which two points are the same."""
    conditions: list[Expr] = []
    for a, b in zip(lhs, rhs):
        conditions += [a - b, -(a - b)]
    return conditions
