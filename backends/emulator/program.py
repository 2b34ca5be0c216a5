"""A kernel, prepared for the GPU executor: its blocks in an order that makes threads meet again."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects import llvm
from xdsl.ir import Block, Operation, SSAValue

from xtir.backends.emulator.instructions import Function, function_of
from xtir.dialects import dtypes, llvmx, nvvm


@dataclass
class Step:
    op: Operation
    function: Function | None
    """Of a pure op."""
    operands: tuple[SSAValue, ...]
    result: SSAValue | None
    dead: list[SSAValue]
    """The values that nothing uses after it."""


def _in_order(entry: Block) -> list[Block]:
    """Reverse post-order, with the first successor first: a loop's body comes before its exit."""
    finished, seen, stack = list[Block](), {entry}, [entry]
    while stack:
        last = stack[-1].last_op
        successors = reversed(last.successors) if last is not None else ()
        if (following := next((block for block in successors if block not in seen), None)) is None:
            finished.append(stack.pop())
        else:
            seen.add(following)
            stack.append(following)
    return finished[::-1]


def is_failure(op: Operation) -> bool:
    """Whether it stores the status with which a thread gives up."""
    return isinstance(op, llvm.StoreOp) and op.volatile_ is not None


def origin(pointer: SSAValue) -> SSAValue | None:
    """The argument or the allocation that it points into; None for shared memory."""
    while isinstance(op := pointer.owner, llvm.GEPOp | llvmx.SelectOp):
        pointer = op.operands[isinstance(op, llvmx.SelectOp)]
    return None if pointer.type == nvvm.SHARED else pointer


def accesses(op: Operation) -> list[tuple[SSAValue, int, bool]]:
    """For each access to memory: the pointer, the bytes, and whether it writes."""
    match op:
        case llvm.LoadOp() | llvm.StoreOp():
            type = (op.results[0] if isinstance(op, llvm.LoadOp) else op.operands[0]).type
            size = dtypes.of(type).bytes * max(dtypes.lanes(type), 1)
            return [(op.operands[-1], size, isinstance(op, llvm.StoreOp))]
        case nvvm.AsyncCopyOp():
            return [(op.operands[0], op.size.value.data, True), (op.operands[1], op.size.value.data, False)]
        case nvvm.LdMatrixOp():
            return [(op.operands[0], 16, False)]
    return []


class Program:
    def __init__(self, kernel: llvm.FuncOp) -> None:
        assert kernel.body.first_block is not None
        self.arguments, ordered = kernel.body.first_block.args, _in_order(kernel.body.first_block)
        self.entry = ordered[0]
        self.rank = {b: -1 if any(map(is_failure, b.ops)) else n for n, b in enumerate(ordered)}
        """Of the blocks at which threads wait, that of the lowest rank runs."""
        self.steps = {block: self._steps(block) for block in ordered}
        self.escaping = {
            block: [
                v
                for op in block.ops
                for v in op.results
                if any(u.operation.parent is not block for u in v.uses)
            ]
            for block in ordered
        }
        self.dominators: dict[Block, frozenset[Block]] = {}
        for block in ordered:  # a back edge adds nothing, as loops are entered at their heads
            earlier = [self.dominators[other] for other in block.predecessors() if other in self.dominators]
            self.dominators[block] = (frozenset.intersection(*earlier) if earlier else frozenset()) | {block}
        self.grain: dict[SSAValue | None, int] = {}
        """The bytes that every access to a buffer is a multiple of."""
        self.written: set[SSAValue | None] = set()
        for pointer, size, writes in (a for block in ordered for op in block.ops for a in accesses(op)):
            self.grain[origin(pointer)] = math.gcd(self.grain.get(origin(pointer), 0), size)
            self.written |= {origin(pointer)} if writes else set()

    @staticmethod
    def _steps(block: Block) -> list[Step]:
        steps = [
            Step(op, function_of(op), tuple(op.operands), next(iter(op.results), None), [])
            for op in block.ops
        ]
        place = {step.op: step for step in steps}
        numbers = {step.op: number for number, step in enumerate(steps)}
        for step in steps[:-1]:
            users = [use.operation for use in step.result.uses] if step.result else []
            if step.result and all(user in place for user in users):
                place[max(users or [step.op], key=numbers.__getitem__)].dead.append(step.result)
        return steps
