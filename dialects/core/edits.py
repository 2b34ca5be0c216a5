"""The elementary edits of the IR, each of which reports to the rewriter of the pattern that is running.

A pattern calls helpers that call helpers, so the rewriter is found in a context variable and not passed down.
An edit that changes nothing is not reported, which lets xDSL's greedy driver come to an end. Nor is an edit
of ops that are not in the IR yet: the rewriter hears of those when they are inserted.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from xdsl.ir import Attribute, Block, BlockArgument, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import Rewriter


def outermost(op: Operation) -> Operation:
    """The op around `op`, or `op` itself, that is in no other."""
    while True:
        block = op.parent
        if block is None or block.parent is None or block.parent.parent is None:
            return op
        op = block.parent.parent


class Guard(Protocol):
    """It is asked before each edit, and may raise to prevent it."""

    def before_change(self, op: Operation) -> None:
        """`op` is about to be modified or moved; or it is new, and is taken out again if this raises."""

    def before_erase(self, op: Operation) -> None: ...


class Reporting:
    """In `with Reporting(rewriter, op):`, the edits of the IR that holds `op` are reported to `rewriter`."""

    def __init__(self, rewriter: PatternRewriter, op: Operation, guard: Guard | None = None) -> None:
        self.rewriter = rewriter
        self.root = outermost(op)
        self.guard = guard
        self.detached: list[Operation] = []

    def __enter__(self) -> None:
        self._token = _CURRENT.set(self)

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._token)
        # Only now is it known which of the ops that were taken out have not come back.
        for op in dict.fromkeys(self.detached):
            if outermost(op) is not self.root:
                self.rewriter.handle_operation_removal(op)


_CURRENT: ContextVar[Reporting | None] = ContextVar("reporting", default=None)


def reporting_for(op: Operation) -> Reporting | None:
    """Where the edits of `op` are reported now, if anywhere."""
    current = _CURRENT.get()
    if current is None or outermost(op) is not current.root:
        return None
    return current


def _start(op: Operation | None) -> Reporting | None:
    """Announce that `op` is about to change."""
    if op is None:
        return None
    current = reporting_for(op)
    if current is not None and current.guard is not None:
        current.guard.before_change(op)
    return current


class modifying:
    """`with modifying(op):` goes around a change in place for which this module has no function."""

    def __init__(self, op: Operation | None) -> None:
        self._op = op

    def __enter__(self) -> None:
        self._reporting = _start(self._op)

    def __exit__(self, *_: object) -> None:
        if self._reporting is not None and self._op is not None:
            self._reporting.rewriter.notify_op_modified(self._op)


def notify_inserted(op: Operation) -> None:
    """Report an op that has just been put in a block, and the ops in it."""
    current = reporting_for(op)
    if current is None:
        return
    if current.guard is not None:
        try:
            current.guard.before_change(op)
        except Exception:
            op.detach()
            raise
    rewriter = current.rewriter
    rewriter.has_done_action = True
    if rewriter.operation_insertion_handler:
        for inner in op.walk():
            rewriter.handle_operation_insertion(inner)


def append(block: Block, ops: Sequence[Operation]) -> None:
    for op in ops:
        block.add_op(op)
        notify_inserted(op)


def detach(op: Operation) -> None:
    """Take `op` out of its block, to be inserted elsewhere or erased."""
    current = _start(op)
    if current is not None:
        current.rewriter.has_done_action = True
        if current.rewriter.operation_removal_handler:
            current.detached.extend(op.walk())
    op.detach()


def erase(op: Operation) -> None:
    """Erase an op whose results are not used. It may be detached."""
    current = reporting_for(op)
    if current is not None:
        if current.guard is not None:
            current.guard.before_erase(op)
        current.rewriter.erase(op)
    elif op.parent is not None:
        op.parent.erase_op(op)
    else:
        op.erase()


def replace_value(old: SSAValue, new: SSAValue) -> None:
    """Redirect the uses of `old`, without passing its name on."""
    for use in tuple(old.uses):
        set_operand(use.operation, use.index, new)


def set_operand(op: Operation, number: int, value: SSAValue) -> None:
    if op.operands[number] is not value:
        with modifying(op):
            op.operands[number] = value


def set_operands(op: Operation, values: Sequence[SSAValue]) -> None:
    if tuple(op.operands) != tuple(values):
        with modifying(op):
            op.operands = values


def set_attributes(op: Operation, attributes: Mapping[str, Attribute]) -> None:
    """Replace all the attributes of `op`."""
    if op.attributes != attributes:
        with modifying(op):
            op.attributes = dict(attributes)


def set_attribute(op: Operation, key: str, value: Attribute) -> None:
    if op.attributes.get(key) != value:
        with modifying(op):
            op.attributes[key] = value


def pop_attribute(op: Operation, key: str) -> Attribute | None:
    """Remove an attribute and return it, or None if `op` has no such attribute."""
    if key not in op.attributes:
        return None
    with modifying(op):
        return op.attributes.pop(key)


def set_property(op: Operation, key: str, value: Attribute | None) -> None:
    """None removes the property."""
    if op.properties.get(key) == value:
        return
    with modifying(op):
        if value is None:
            del op.properties[key]
        else:
            op.properties[key] = value


def set_type(value: SSAValue, type: Attribute) -> SSAValue:
    """Replace a result or an argument by one of another type, and return that."""
    owner = value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()
    users = {use.operation: None for use in value.uses}
    with modifying(owner), _modifying_all(list(users)):
        return Rewriter.replace_value_with_new_type(value, type)


@contextmanager
def _modifying_all(ops: Sequence[Operation]) -> Iterator[None]:
    started = [(op, _start(op)) for op in ops]
    yield
    for op, current in started:
        if current is not None:
            current.rewriter.notify_op_modified(op)


def insert_argument(block: Block, number: int, type: Attribute) -> BlockArgument:
    with modifying(block.parent_op()):
        return block.insert_arg(type, number)


def erase_argument(argument: BlockArgument) -> None:
    with modifying(argument.block.parent_op()):
        argument.block.erase_arg(argument)
