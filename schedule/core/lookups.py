"""Finds the scope, the loops, the blocks and the buffers that belong to an op."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.kernels.rewriting import ancestors
from xtir.dialects.support.errors import did_you_mean
from xtir.dialects.support.names import name_of
from xtir.schedule.core.errors import ScheduleError, describe

Scope = stir.BlockOp | FuncOp
ChosenBuffer = str | Sequence[str | int]
"""A name, `("read", index)` or `("write", index)`."""


def scope_of(op: Operation) -> Scope:
    """The block around `op`, or else the function."""
    return next(parent for parent in ancestors(op) if type(parent) is stir.BlockOp or type(parent) is FuncOp)


def loops_around(op: Operation) -> list[tirx.ForOp]:
    """The loops between `op` and its scope, outermost first."""
    loops: list[tirx.ForOp] = []
    for parent in ancestors(op):
        if type(parent) is tirx.ForOp:
            loops.append(parent)
        elif type(parent) is stir.BlockOp:
            break
    return loops[::-1]


def only_child(loop: tirx.ForOp) -> Operation | None:
    return loop.body.first_op if loop.body.first_op is loop.body.last_op else None


def own_nest(op: Operation) -> list[tirx.ForOp]:
    """The loops around `op` that hold nothing else, outermost first."""
    nest: list[tirx.ForOp] = []
    for parent in ancestors(op):
        if not isinstance(parent, tirx.ForOp) or only_child(parent) is None:
            break
        nest.append(parent)
    return nest[::-1]


def whole_nest(op: Operation) -> Operation:
    """`op` with the loops that hold nothing else."""
    nest = own_nest(op)
    return nest[0] if nest else op


def child_blocks(root: Operation) -> list[stir.BlockOp]:
    """The blocks in `root` that are in no other block there."""
    found: list[stir.BlockOp] = []
    for region in root.regions:
        for op in region.block.ops:
            if isinstance(op, stir.BlockOp):
                found.append(op)
            elif op.regions:
                found += child_blocks(op)
    return found


def child_block_around(op: Operation, scope: Operation) -> stir.BlockOp | None:
    """The child block of `scope` that holds `op`."""
    found = None
    for parent in ancestors(op):
        if parent is scope:
            return found
        if isinstance(parent, stir.BlockOp):
            found = parent
    return None


def container_of(first: Operation, *others: Operation) -> Block:
    """The innermost region body that holds all the ops."""
    body = first.parent
    while body is not None and not all(body.is_ancestor(op) for op in others):
        body = body.parent_block()
    assert body is not None
    return body


def statement_of(op: Operation, container: Block) -> Operation:
    """The op directly in `container` that is, or holds, `op`."""
    found = container.find_ancestor_op_in_block(op)
    assert found is not None
    return found


def statements_between(first: Operation, last: Operation) -> list[Operation]:
    """Two ops of one region and those between them, whichever of the two comes first."""
    assert first.parent is last.parent
    onward = [first]
    backward = [first]
    while onward[-1] is not last and backward[-1] is not last:
        if onward[-1].next_op is not None:
            onward.append(onward[-1].next_op)
        if backward[-1].prev_op is not None:
            backward.append(backward[-1].prev_op)
    return onward if onward[-1] is last else backward[::-1]


def numbered_buffer(block: stir.BlockOp, access: str, which: int | str) -> SSAValue:
    """One of the buffers that a block "reads" or "writes", by its number or its name."""
    buffers = stir.block_buffers(block, access)
    if isinstance(which, int) and 0 <= which < len(buffers):
        return buffers[which]
    names = [name_of(buffer) for buffer in buffers]
    if isinstance(which, str) and names.count(which) == 1:
        return buffers[names.index(which)]
    listing = ", ".join(f"{number}: {name}" for number, name in enumerate(names)) or "nothing"
    raise ScheduleError(
        f"finds no buffer {which!r} among those that {describe(block)} {access}",
        block,
        remedy=f"It {access} {listing}.",
    )


def chosen_buffer(block: stir.BlockOp, which: ChosenBuffer) -> SSAValue:
    match which:
        case ["read" | "write" as direction, index]:
            return numbered_buffer(block, f"{direction}s", index)
    buffers = list(dict.fromkeys([*stir.block_buffers(block, "reads"), *stir.block_buffers(block, "writes")]))
    found = [buffer for buffer in buffers if name_of(buffer) == which]
    if len(found) == 1:
        return found[0]
    problem = f"finds {len(found)} buffers named {which!r} in {describe(block)}"
    if not found:
        problem += did_you_mean(str(which), map(name_of, buffers))
    raise ScheduleError(problem, block, remedy='Name one, or pass ("read", index) or ("write", index).')
