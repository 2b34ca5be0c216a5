"""A kernel, prepared for the GPU executor: its blocks in an order that makes threads meet again."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects import llvm
from xdsl.ir import Block, Operation, SSAValue

from xtir.backends.emulator.instructions import Computation, computation_of
from xtir.dialects import llvmx, nvvm
from xtir.dialects.support import dtypes


@dataclass
class PreparedOp:
    op: Operation
    computation: Computation | None
    """Of a pure op."""
    operands: tuple[SSAValue, ...]
    result: SSAValue | None
    dead: list[SSAValue]
    """The values that nothing uses after it."""


def _in_order(entry: Block) -> list[Block]:
    """Reverse post-order, with the first successor first: a loop's body comes before its exit."""
    finished: list[Block] = []
    seen = {entry}
    stack = [entry]
    while stack:
        terminator = stack[-1].last_op
        assert terminator is not None
        unseen = [block for block in terminator.successors if block not in seen]
        if unseen:
            seen.add(unseen[-1])
            stack.append(unseen[-1])
        else:
            finished.append(stack.pop())
    return finished[::-1]


def is_failure(op: Operation) -> bool:
    """Whether it stores the status with which a thread gives up."""
    return isinstance(op, llvm.StoreOp) and op.volatile_ is not None


def _origin(pointer: SSAValue) -> SSAValue | None:
    """The argument or the allocation that it points into; None for shared memory."""
    if pointer.type == nvvm.SHARED:
        return None
    match pointer.owner:
        case llvm.GEPOp() as offset:
            return _origin(offset.ptr)
        case llvmx.SelectOp() as select:
            return _origin(select.operands[1])
    return pointer


def _bytes(value: SSAValue) -> int:
    return dtypes.of(value.type).bytes * max(dtypes.lanes(value.type), 1)


def _accesses(op: Operation) -> list[tuple[SSAValue, int, bool]]:
    """For each access to memory: the pointer, the bytes, and whether it writes."""
    match op:
        case llvm.LoadOp():
            return [(op.ptr, _bytes(op.results[0]), False)]
        case llvm.StoreOp():
            return [(op.ptr, _bytes(op.value), True)]
        case nvvm.AsyncCopyOp():
            return [(op.operands[0], op.size.value.data, True), (op.operands[1], op.size.value.data, False)]
        case nvvm.LdMatrixOp():
            return [(op.operands[0], 16, False)]
    return []


def _escapes(value: SSAValue, block: Block) -> bool:
    return any(use.operation.parent is not block for use in value.uses)


def _prepared(block: Block) -> list[PreparedOp]:
    steps = [
        PreparedOp(op, computation_of(op), tuple(op.operands), next(iter(op.results), None), [])
        for op in block.ops
    ]
    numbers = {step.op: number for number, step in enumerate(steps)}
    for number, step in enumerate(steps):
        if step.result is not None and not _escapes(step.result, block):
            last_use = max((numbers[use.operation] for use in step.result.uses), default=number)
            steps[last_use].dead.append(step.result)
    return steps


def _dominators(ordered: list[Block]) -> dict[Block, frozenset[Block]]:
    """A back edge adds nothing, as loops are entered at their heads."""
    dominators = {ordered[0]: frozenset([ordered[0]])}
    for block in ordered[1:]:
        earlier = [dominators[other] for other in block.predecessors() if other in dominators]
        dominators[block] = frozenset.intersection(*earlier) | {block}
    return dominators


class PreparedKernel:
    def __init__(self, kernel: llvm.FuncOp) -> None:
        assert kernel.body.first_block is not None
        self.entry = kernel.body.first_block
        self.arguments = self.entry.args
        ordered = _in_order(self.entry)
        self.dominators = _dominators(ordered)
        self.steps = {block: _prepared(block) for block in ordered}
        self.rank: dict[Block, int] = {}
        """Of the blocks at which threads wait, that of the lowest rank runs. A failure comes first."""
        self.escaping: dict[Block, list[SSAValue]] = {}
        """The values of each block that other blocks use."""
        self.grain: dict[SSAValue | None, int] = {}
        """The bytes that every access to a buffer is a multiple of."""
        self.written: set[SSAValue | None] = set()
        for number, block in enumerate(ordered):
            self.rank[block] = -1 if any(map(is_failure, block.ops)) else number
            self.escaping[block] = [
                value for op in block.ops for value in op.results if _escapes(value, block)
            ]
            for op in block.ops:
                self._note_accesses(op)

    def _note_accesses(self, op: Operation) -> None:
        for pointer, size, writes in _accesses(op):
            origin = _origin(pointer)
            self.grain[origin] = math.gcd(self.grain.get(origin, 0), size)
            if writes:
                self.written.add(origin)
