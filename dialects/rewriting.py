"""Small edits that the builder, the passes and the schedule primitives share."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, Region, SSAValue

from xtir.dialects import dtypes, edits, scalar, stir, tirx
from xtir.dialects.buffers import is_buffer
from xtir.dialects.edits import erase as erase
from xtir.dialects.edits import replace_value as replace_value
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ONE, ZERO, Expr, Var
from xtir.dialects.indexed import IndexedOp, var

OpT = TypeVar("OpT", bound=Operation)

_REMOVABLE = {
    *scalar.OPS.values(), arith.ConstantOp, tirx.LoadOp, tirx.IndexOp, tirx.TestOp, tirx.BroadcastOp,
    tirx.LanewiseOp, tirx.ShuffleOp, tirx.ReduceOp, tirx.AllocOp, tirx.ViewOp, tirx.ReshapeOp,
    tirx.AddressOp, tirx.OffsetOp, tirx.Dot4Op, tirx.UndefOp,
}  # fmt: skip
_MOST_UNSCANNED_OBJECTS = 400_000


@contextmanager
def paused_gc() -> Iterator[None]:
    """Building IR makes many small objects, and scanning them would double the time.

    IR is full of cycles, so an inner pause starts by freeing what has piled up since the outer one began.
    """
    if not (enabled := gc.isenabled()) and gc.get_count()[0] > _MOST_UNSCANNED_OBJECTS:
        gc.collect(0)
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def walk(root: Operation | Block) -> list[Operation]:
    """`root` and the ops in it, in program order. A list, so the IR may be edited meanwhile."""
    found: list[Operation] = []

    def visit(op: Operation | None) -> None:
        while op is not None:
            found.append(op)
            for region in op.regions:
                for block in region.blocks:
                    visit(block.first_op)
            op = op.next_op

    if isinstance(root, Operation):
        found.append(root)
    for block in [root] if isinstance(root, Block) else [b for r in root.regions for b in r.blocks]:
        visit(block.first_op)
    return found


def find(root: Operation | Block, kind: type[OpT]) -> list[OpT]:
    return [op for op in walk(root) if isinstance(op, kind)]


def ancestors(op: Operation) -> Iterator[Operation]:
    """The ops around `op`, innermost first."""
    while (parent := op.parent_op()) is not None:
        yield (op := parent)


def enclosing(op: Operation, kind: type[OpT]) -> OpT | None:
    return next((parent for parent in ancestors(op) if isinstance(parent, kind)), None)


def clone(
    op: OpT, values: dict[SSAValue, SSAValue] | None = None, ops: dict[Operation, Operation] | None = None
) -> OpT:
    """A copy of `op`, whose regions have one block each. `values` and `ops` receive the correspondence.

    Several times faster than `Operation.clone`, as it relies on definitions coming before their uses.
    """
    values = {} if values is None else values
    regions: list[Region] = []
    for region in op.regions:
        old = region.block
        block = Block(arg_types=old.arg_types)
        for before, after in zip(old.args, block.args):
            after._name, values[before] = before._name, after
        for inner in old.ops:
            block.add_op(clone(inner, values, ops))
        regions.append(Region(block))
    copy = op.create(
        operands=[values.get(operand, operand) for operand in op._operands],
        result_types=[result.type for result in op.results],
        properties=op.properties,
        attributes=op.attributes,
        location=op.location,
        regions=regions,
    )
    for before, after in zip(op.results, copy.results):
        after._name, values[before] = before._name, after
    if ops is not None:
        ops[op] = copy
    return copy


def instantiate(
    ops: Iterable[Operation],
    indices: Mapping[Var, Expr],
    to: Emitter,
    values: dict[SSAValue, SSAValue] | None = None,
) -> dict[SSAValue, SSAValue]:
    """Emit copies of `ops` with index variables replaced by expressions. Returns the copies of values."""
    values, indices = {} if values is None else values, dict(indices)
    replaced = {variable.value: expr for variable, expr in indices.items()}
    for op in list(ops):
        operands = tuple(op._operands)[: op.fixed] if isinstance(op, IndexedOp) else op._operands
        operands = [to.index(replaced[o]) if o in replaced else values.get(o, o) for o in operands]
        regions = [Region(Block(arg_types=region.block.arg_types)) for region in op.regions]
        if isinstance(op, IndexedOp):
            renamed = {var(o): var(values[o]).expr for o in tuple(op._operands)[op.fixed :] if o in values}
            exprs = [e.substitute(renamed | indices) for e in op.exprs]
            properties = {key: value for key, value in op.properties.items() if key != "exprs"}
            copy = op.make(exprs, operands, op.result_types, properties, regions)
        else:
            copy = op.create(
                operands=operands, result_types=op.result_types, properties=op.properties, regions=regions
            )
        copy.attributes, copy.location = dict(op.attributes), op.location
        to.add(copy)
        for before, after in zip(op.results, copy.results):
            after._name, values[before] = before._name, after
        for old, new in zip(op.regions, regions):
            for before, after in zip(old.block.args, new.block.args):
                after._name, values[before] = before._name, after
            instantiate(old.block.ops, indices, to.into(new.block), values)
    return values


def move(ops: Iterable[Operation], to: Emitter) -> None:
    for op in list(ops):
        edits.detach(op)
        to.add(op)


def substitute(mapping: Mapping[Var, Expr], within: Operation | None = None) -> None:
    """Replace index variables by expressions wherever they are used, or only in the regions of one op."""
    users = {use.operation: None for variable in mapping for use in variable.value.uses}
    for op in (op for op in users if within is None or (op is not within and within.is_ancestor(op))):
        if isinstance(op, IndexedOp):
            op.set_exprs([e.substitute(mapping) for e in op.exprs])
        else:
            replacements = {v.value: expr for v, expr in mapping.items()}
            for number, operand in enumerate(op.operands):
                if operand in replacements:
                    lanes = dtypes.lanes(operand.type)
                    edits.set_operand(op, number, Emitter.before(op).index(replacements[operand], lanes))


def is_statement(op: Operation) -> bool:
    """Whether `op` is there for its effect, and not to define a value or a buffer."""
    return not op.results and not isinstance(op, tirx.YieldOp | tirx.AssumeShapeOp | stir.OrderOp)


def is_pure(op: Operation) -> bool:
    """Whether `op` computes a number from its operands alone, so that it may run anywhere."""
    return type(op) in _REMOVABLE and not any(map(is_buffer, (*op.operands, *op.results)))


def is_dead(op: Operation) -> bool:
    """Whether `op` has no effect and nothing uses it."""
    if any(result.first_use is not None for result in op.results):
        return False
    if isinstance(op, tirx.IfOp | tirx.ForOp):
        inside = [inner for region in op.regions for inner in walk(region.block)]
        return all(
            type(inner) in _REMOVABLE or isinstance(inner, tirx.YieldOp | tirx.IfOp) for inner in inside
        )
    return type(op) in _REMOVABLE


def remove_dead_code(root: Operation) -> None:
    for op in reversed(walk(root)[1:]):
        if is_dead(op):
            erase(op)


def free_values(root: Operation) -> list[SSAValue]:
    """The values that `root` or the ops in it use but do not define."""
    inside = walk(root)
    defined = {v for op in inside for v in (*op.results, *(a for r in op.regions for a in r.block.args))}
    return list({operand: None for op in inside for operand in op._operands if operand not in defined})


def inline_view(view: tirx.ViewOp) -> None:
    for user in {use.operation: None for use in view.buffer.uses}:
        if isinstance(user, tirx.ViewOp):
            inline_view(user)
    for user in {use.operation: None for use in view.buffer.uses}:
        if isinstance(user, tirx.AccessOp | tirx.PlaceOp):
            user.set_exprs(view.source_indices(user.exprs))
        elif isinstance(user, tirx.OpaqueAccessOp):
            dropped = [ONE] * (len(view.origin) - len(view.shape))
            user.set_exprs([*view.source_indices(user.origin), *dropped, *user.sizes])
    replace_value(view.buffer, view.source)
    edits.erase(view)


def canonicalize(loop: tirx.ForOp) -> None:
    if not loop.is_canonical:
        start, step, extent = loop.start, loop.step, loop.extent
        loop.set_exprs([ZERO, extent, ONE])
        substitute({loop.var: start + loop.var.expr * step})


def remove_axes(block: stir.BlockOp) -> None:
    substitute({axis.var: axis.binding for axis in block.axes})
    block.set_axes([], block.predicate)
    for argument in reversed(block.body.args):
        edits.erase_argument(argument)
