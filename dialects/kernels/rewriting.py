"""Small edits that the builder, the passes and the schedule primitives share."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TypeVar, cast

from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.traits import IsTerminator, MemoryReadEffect, Pure

from xtir.dialects import stir, tirx
from xtir.dialects.core import edits
from xtir.dialects.core.buffers import is_buffer
from xtir.dialects.core.edits import erase as erase
from xtir.dialects.core.edits import replace_value as replace_value
from xtir.dialects.core.indexed import IndexedOp, pack, var
from xtir.dialects.core.nodes import append_new, members_of, new_op, new_region
from xtir.dialects.core.nodes import walk as walk
from xtir.dialects.index import ONE, ZERO, Expr, Var
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.support import dtypes
from xtir.dialects.tirx.memory import AllocatesResult

OpT = TypeVar("OpT", bound=Operation)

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


def find(root: Operation | Block, kind: type[OpT]) -> list[OpT]:
    is_wanted = members_of(kind)
    return cast(list[OpT], [op for op in walk(root) if is_wanted[type(op)]])


def parent_of(op: Operation) -> Operation | None:
    """`op.parent_op()`, in a third of the time."""
    block = op.parent
    if block is None or block.parent is None:
        return None
    return block.parent.parent


def ancestors(op: Operation) -> Iterator[Operation]:
    """The ops around `op`, innermost first."""
    parent = parent_of(op)
    while parent is not None:
        yield parent
        parent = parent_of(parent)


def users(*values: SSAValue) -> list[Operation]:
    """The ops that use any of `values`, each once. A list, so the IR may be edited meanwhile."""
    return list(dict.fromkeys(use.operation for value in values for use in value.uses))


def enclosing(op: Operation, kind: type[OpT]) -> OpT | None:
    for parent in ancestors(op):
        if isinstance(parent, kind):
            return parent
    return None


def clone(
    op: OpT, values: dict[SSAValue, SSAValue] | None = None, ops: dict[Operation, Operation] | None = None
) -> OpT:
    """A copy of `op`, whose regions have one block each. `values` and `ops` receive the correspondence.

    Several times faster than `Operation.clone`, as it relies on definitions coming before their uses.
    """
    values = {} if values is None else values
    regions: list[Region] = []
    for region in op.regions:
        regions.append(_region_like(region, values))
        block = regions[-1].block
        inner = region.block.first_op
        while inner is not None:
            append_new(block, clone(inner, values, ops))
            inner = inner.next_op
    operands = [values.get(operand, operand) for operand in op._operands]
    copy = _op_like(op, operands, op.properties, regions, values)
    if ops is not None:
        ops[op] = copy
    return copy


def _op_like(
    op: OpT,
    operands: Sequence[SSAValue],
    properties: Mapping[str, Attribute],
    regions: Sequence[Region],
    values: dict[SSAValue, SSAValue],
) -> OpT:
    """A new op, whose results stand for those of `op`."""
    types = [result._type for result in op.results]
    copy = new_op(type(op), operands, types, properties, regions, op.attributes, op.location)
    for before, after in zip(op.results, copy.results):
        after._name = before._name
        values[before] = after
    return copy


def instantiate(
    ops: Iterable[Operation],
    indices: Mapping[Var, Expr],
    to: Emitter,
    values: dict[SSAValue, SSAValue] | None = None,
) -> dict[SSAValue, SSAValue]:
    """Emit copies of `ops` with index variables replaced by expressions. Returns the copies of values."""
    values = {} if values is None else values
    replaced = {variable.value: expr for variable, expr in indices.items()}
    is_indexed = members_of(IndexedOp)

    def operand_for(old: SSAValue) -> SSAValue:
        return to.index(replaced[old]) if old in replaced else values.get(old, old)

    for op in list(ops):
        regions = [_region_like(region, values) for region in op.regions]
        if is_indexed[type(op)]:
            indexed = cast(IndexedOp, op)
            given = tuple(op._operands)
            mapping = {var(old): var(values[old]).expr for old in given[indexed.fixed :] if old in values}
            mapping.update(indices)
            exprs = [expr.substitute(mapping) for expr in indexed.exprs]
            attribute, used = pack(exprs)
            operands = [*map(operand_for, given[: indexed.fixed]), *used]
            copy = _op_like(indexed, operands, op.properties | {"exprs": attribute}, regions, values)
            copy.remember_exprs(exprs)
        else:
            copy = _op_like(op, [operand_for(old) for old in op._operands], op.properties, regions, values)
        to.add(copy)
        for old, new in zip(op.regions, regions):
            instantiate(old.block.ops, indices, to.into(new.block), values)
    return values


def move(ops: Iterable[Operation], to: Emitter) -> None:
    for op in list(ops):
        edits.detach(op)
        to.add(op)


def substitute(mapping: Mapping[Var, Expr], within: Operation | None = None) -> None:
    """Replace index variables by expressions wherever they are used, or only in the regions of one op."""
    replacements = {variable.value: expr for variable, expr in mapping.items()}
    for op in users(*replacements):
        if within is not None and (op is within or not within.is_ancestor(op)):
            continue
        if isinstance(op, IndexedOp):
            op.set_exprs([e.substitute(mapping) for e in op.exprs])
            continue
        for number, operand in enumerate(op.operands):
            if operand in replacements:
                index = Emitter.before(op).index(replacements[operand], dtypes.lanes(operand.type))
                edits.set_operand(op, number, index)


def is_statement(op: Operation) -> bool:
    """Whether `op` is there for its effect, and not to define a value or a buffer."""
    return not op.results and not isinstance(op, tirx.YieldOp | tirx.AssumeShapeOp | stir.OrderOp)


@cache
def _is_pure_kind(kind: type[Operation]) -> bool:
    """xDSL leaves the trait off some of `arith`'s ops, such as the divisions, which never trap in xtir."""
    return kind in scalar.OPS.values() or (kind.has_trait(Pure) and not kind.has_trait(IsTerminator))


@cache
def _is_removable_kind(kind: type[Operation]) -> bool:
    return _is_pure_kind(kind) or kind.has_trait(MemoryReadEffect) or kind.has_trait(AllocatesResult)


def is_pure(op: Operation) -> bool:
    """Whether `op` computes a number from its operands alone, so that it may run anywhere."""
    return _is_pure_kind(type(op)) and not any(map(is_buffer, (*op.operands, *op.results)))


def is_dead(op: Operation) -> bool:
    """Whether `op` has no effect and nothing uses it."""
    if any(result.first_use is not None for result in op.results):
        return False
    if not isinstance(op, tirx.IfOp | tirx.ForOp):
        return _is_removable_kind(type(op))
    inside = walk(op)[1:]
    return all(
        isinstance(inner, tirx.YieldOp | tirx.IfOp) or _is_removable_kind(type(inner)) for inner in inside
    )


def remove_dead_code(root: Operation) -> None:
    for op in reversed(walk(root)[1:]):
        if is_dead(op):
            erase(op)


def home_of(value: SSAValue) -> Block | None:
    """The block that has `value` as an argument, or as a result of one of its ops."""
    owner = value.owner
    return owner.parent if isinstance(owner, Operation) else owner


def free_values(*roots: Operation) -> list[SSAValue]:
    """The values that `roots` or the ops in them use but do not define."""
    inside = [op for root in roots for op in walk(root)]
    defined: set[SSAValue] = set()
    for op in inside:
        defined.update(op.results)
        for region in op.regions:
            defined.update(region.block.args)
    return list(dict.fromkeys(operand for op in inside for operand in op._operands if operand not in defined))


def inline_view(view: tirx.ViewOp) -> None:
    """Make the users of a view use its source, and remove it."""
    for user in users(view.buffer):
        if isinstance(user, tirx.ViewOp):
            inline_view(user)
    for user in users(view.buffer):
        if isinstance(user, tirx.AccessOp | tirx.PlaceOp):
            user.set_exprs(view.source_indices(user.exprs))
        elif isinstance(user, tirx.OpaqueAccessOp):
            dropped = [ONE] * (len(view.origin) - len(view.shape))
            user.set_exprs([*view.source_indices(user.origin), *dropped, *user.sizes])
    replace_value(view.buffer, view.source)
    edits.erase(view)


def canonicalize(loop: tirx.ForOp) -> None:
    """Make a loop count from zero in steps of one."""
    if loop.is_canonical:
        return
    position = loop.start + loop.var.expr * loop.step
    loop.set_exprs([ZERO, loop.extent, ONE])
    substitute({loop.var: position})


def remove_axes(block: stir.BlockOp) -> None:
    """Replace the axes of a block by their bindings."""
    substitute({axis.var: axis.binding for axis in block.axes})
    block.set_axes([], block.predicate)
    for argument in reversed(block.body.args):
        edits.erase_argument(argument)


def _region_like(old: Region, values: dict[SSAValue, SSAValue]) -> Region:
    """An empty region, whose arguments stand for those of `old`."""
    arguments = old.block._args
    region = new_region([argument._type for argument in arguments])
    for before, after in zip(arguments, region.block._args):
        after._name = before._name
        values[before] = after
    return region
