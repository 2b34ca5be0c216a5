"""The edits of loop nests that several primitives share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from xdsl.ir import Block, Operation

from xtir.dialects import edits, stir, tirx
from xtir.dialects.buffers import ShapeOp
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import Expr, Var, simplify, simplify_conditions
from xtir.dialects.indexed import IndexedOp
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import erase, find, free_values, is_dead, move, substitute, walk
from xtir.passes.analysis.accesses import Analysis, Context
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
        emptied, parent = parent, parent.parent_op()
        erase(emptied)


def remove(op: Operation) -> None:
    take_out(op)
    op.erase()


def add_guard(body: Block, conditions: Sequence[Expr]) -> None:
    """Run `body` only where `conditions` hold: by the predicates of its blocks, if it has nothing else."""

    def blocks(body: Block) -> list[stir.BlockOp] | None:
        found: list[stir.BlockOp] = []
        for op in body.ops:
            inner = (
                [op]
                if isinstance(op, stir.BlockOp)
                else blocks(op.body)
                if isinstance(op, tirx.ForOp)
                else None
            )
            if inner is None and not isinstance(op, tirx.AllocOp):
                return None
            found += inner or []
        return found

    if (guarded := blocks(body)) is None:
        statements = list(body.ops)
        move(statements, Emitter(body.add_op, statements[0].location).guard(conditions))
    for block in guarded or ():
        block.set_axes(block.axes, [*block.predicate, *conditions])


def replace_variables(mapping: Mapping[Var, Expr], *, fold_units: bool = False) -> None:
    """Replace loop variables, whose loops are already gone from the function, and simplify their uses."""
    users = list({use.operation: None for variable in mapping for use in variable.value.uses})
    substitute(mapping)
    if users:
        simplify_indices(Analysis(users[0]), users, fold_units=fold_units)


def simplify_indices(analysis: Analysis, ops: Iterable[Operation], *, fold_units: bool = False) -> None:
    for op in ops:
        if isinstance(op, stir.BlockOp):
            facts = analysis.facts_for(op)
            predicate = simplify_conditions(op.predicate, facts, fold_variables=fold_units)
            bindings = [simplify(axis.binding, facts, fold_variables=fold_units) for axis in op.axes]
            op.set_axes([axis._replace(binding=e) for axis, e in zip(op.axes, bindings)], predicate)
        elif isinstance(op, tirx.TestOp):
            op.set_exprs(simplify_conditions(op.exprs, analysis.facts_for(op)))
        elif (
            isinstance(op, IndexedOp)
            and not isinstance(op, ShapeOp)
            and any(any(e.calls()) for e in op.exprs)
        ):
            op.set_exprs([simplify(e, analysis.facts_for(op)) for e in op.exprs])


def simplify_body(block: stir.BlockOp) -> None:
    """Simplify the indices in a block by the declared ranges of its axes, if those hold."""
    ops = [op for op in walk(block)[1:] if isinstance(op, IndexedOp)]
    if any(isinstance(op, tirx.TestOp) or any(e.calls()) for op in ops for e in op.exprs):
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
    facts, axes, conditions, count = context.facts, [], [*image.conditions], 0
    for axis, span in zip(block.axes, image.spans, strict=True):
        value, extent = tile(span, context)
        if keep_units or extent != 1:
            loop = emitter.add(tirx.ForOp.get(f"{prefix}{count}", extent))
            facts = facts.with_range(loop.var, loop.start, loop.stop)
            emitter, value, count = emitter.into(loop.body), value + loop.var.expr, count + 1
        axes.append(axis._replace(binding=value))
        conditions += span.conditions(value)
    block.set_axes(axes, simplify_conditions(conditions, facts))
    emitter.add(block)


def copy_loop(loop: tirx.ForOp, name: str, mapping: Mapping[Var, Expr], emitter: Emitter) -> tirx.ForOp:
    """Emit an empty loop like `loop`, with `mapping` applied to its bounds."""
    start, stop, step = (e.substitute(mapping) for e in loop.exprs)
    copy = emitter.add(tirx.ForOp.get(name, stop, start=start, step=step))
    copy.set_kind(loop.kind, None if loop.thread is None else loop.thread.data)
    copy.attributes = dict(loop.attributes)
    return copy


def rebuilt_block(old: stir.BlockOp, new: stir.BlockOp, axes: Mapping[Var, Expr]) -> stir.BlockOp:
    """Put `new`, which has only its axes so far, in the place of `old`, whose axes `axes` expresses."""
    new.attributes, new.location = dict(old.attributes), old.location
    new.set_axes(new.axes, old.predicate)
    Emitter.before(old).add(new)
    move(old.body.ops, Emitter(new.body.add_op))
    substitute(axes)
    erase(old)
    return new


def enclose(statements: Sequence[Operation], name: str) -> stir.BlockOp:
    """Put a block around neighbouring statements, with an axis for each outer variable that they use."""
    used = {value for statement in statements for value in free_values(statement)}
    scope, outer = scope_of(statements[0]), Emitter.before(statements[0]).add(stir.BlockOp.get(name))
    steps = {
        v
        for s in statements
        for b in find(s, stir.BlockOp)
        for a in b.axes
        if a.kind == "R"
        for v in a.binding.vars
    }
    ranges = [(a.var, a.start, a.stop) for a in scope.axes] if isinstance(scope, stir.BlockOp) else []
    ranges += [(loop.var, loop.start, loop.stop) for loop in loops_around(outer)]
    mapping = {
        v: outer.add_axis(
            "v" + name_of(v.value).removeprefix("v"), "R" if v in steps else "S", start, stop, v.expr
        ).expr
        for v, start, stop in ranges
        if v.value in used
    }
    move(statements, Emitter(outer.body.add_op))
    substitute(mapping, within=outer)
    return outer


def block_like(block: stir.BlockOp, name: str) -> stir.BlockOp:
    copy = stir.BlockOp.get(name)
    copy.attributes, copy.location = dict(block.attributes), block.location
    return copy


def copy_axes(source: Sequence[stir.Axis], block: stir.BlockOp, mapping: dict[Var, Expr]) -> dict[Var, Expr]:
    """Give `block` axes like `source`, with `mapping` applied to their ranges and bindings."""
    return {
        axis.var: block.add_axis(axis.name, axis.kind, *(e.substitute(mapping) for e in axis[2:])).expr
        for axis in source
    }
