"""Makes, links and lists ops without the checks that xDSL repeats for each.

A compile makes some hundred thousand ops, and spends a quarter of its time in those checks. So this file
sets the fields of xDSL's nodes itself, and a test compares its ops with xDSL's own.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from types import UnionType
from typing import TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, Region, SSAValue, SSAValues, Use
from xdsl.irdl import IRDLOperation, OptionalDef

OpT = TypeVar("OpT", bound=Operation)
OpKinds = type | UnionType | tuple["OpKinds", ...]


@cache
def _default_properties(kind: type[Operation]) -> dict[str, Attribute]:
    if not issubclass(kind, IRDLOperation):
        return {}
    defaults: dict[str, Attribute] = {}
    for name, definition in kind.get_irdl_definition().properties.items():
        if definition.default_value is not None and not isinstance(definition, OptionalDef):
            defaults[name] = definition.default_value
    return defaults


def new_op(
    kind: type[OpT],
    operands: Sequence[SSAValue],
    result_types: Sequence[Attribute],
    properties: Mapping[str, Attribute],
    regions: Sequence[Region] = (),
    attributes: Mapping[str, Attribute] | None = None,
    location: LocationAttr = UNKNOWN_LOC,
) -> OpT:
    """As `kind.create`, for an op with no successors. The regions must belong to no other op."""
    op = kind.__new__(kind)
    uses: list[Use] = []
    for index, operand in enumerate(operands):
        following = operand.first_use
        use = Use(op, index, None, following)
        if following is not None:
            following._prev_use = use
        operand.first_use = use
        uses.append(use)
    op._operands = SSAValues(operands)
    op._operand_uses = tuple(uses)
    op.results = SSAValues([OpResult(type, op, index) for index, type in enumerate(result_types)])
    op.properties = dict(properties)
    for name, default in _default_properties(kind).items():
        op.properties.setdefault(name, default)
    op.attributes = dict(attributes) if attributes else {}
    op.location = location
    op.regions = tuple(regions)
    for region in regions:
        region.parent = op
    return op


def append_new(block: Block, op: Operation) -> None:
    """As `block.add_op`, for an op that has just been made."""
    last = block._last_op
    if last is None:
        block._first_op = op
    else:
        last._next_op = op
        op._prev_op = last
    op.parent = block
    block._last_op = op


def _collect(op: Operation | None, found: list[Operation]) -> None:
    while op is not None:
        found.append(op)
        for region in op.regions:
            _collect_region(region, found)
        op = op._next_op


def _collect_region(region: Region, found: list[Operation]) -> None:
    block = region._first_block
    while block is not None:
        _collect(block._first_op, found)
        block = block._next_block


def walk(root: Operation | Block) -> list[Operation]:
    """`root` and the ops in it, in program order. A list, so the IR may be edited meanwhile."""
    found: list[Operation] = []
    if type(root) is Block:
        _collect(root._first_op, found)
        return found
    assert isinstance(root, Operation)
    found.append(root)
    for region in root.regions:
        _collect_region(region, found)
    return found


class _Members(dict[type, bool]):
    def __init__(self, kinds: OpKinds) -> None:
        self.kinds = kinds

    def __missing__(self, kind: type) -> bool:
        return self.setdefault(kind, issubclass(kind, self.kinds))


@cache
def members_of(kinds: OpKinds) -> Mapping[type, bool]:
    """`members_of(kinds)[type(op)]` is `isinstance(op, kinds)`, which is slow for abstract base classes."""
    return _Members(kinds)


def precedes(first: Operation, second: Operation) -> bool:
    """As `first.is_before_in_block(second)`, in a time that goes with the distance between the two."""
    if first.parent is not second.parent or first is second:
        return False
    onward: Operation | None = first
    backward: Operation | None = first
    while onward is not None and backward is not None:
        if onward is second:
            return True
        if backward is second:
            return False
        onward = onward._next_op
        backward = backward._prev_op
    return onward is not None  # the other way has ended, so `second` lies on this one


def new_region(arg_types: Iterable[Attribute]) -> Region:
    """As `Region(Block(arg_types=arg_types))`."""
    block = Block.__new__(Block)
    block._args = tuple(
        [BlockArgument(type, block, index, UNKNOWN_LOC) for index, type in enumerate(arg_types)]
    )
    block._first_op = None
    block._last_op = None
    region = Region.__new__(Region)
    region._first_block = block
    region._last_block = block
    block.parent = region
    return region
