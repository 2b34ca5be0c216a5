"""Runs some blocks of a launch. Each op runs for all the threads that have reached it, at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np
from xdsl.dialects import llvm
from xdsl.ir import Block, Operation, SSAValue

from xtir.backends.emulator.counters import Traffic
from xtir.backends.emulator.instructions import Pointer, ThreadValues, from_rows, numpy_type, rows, stacked
from xtir.backends.emulator.memory import CheckedMemory, Registers, Request, both
from xtir.backends.emulator.program import PreparedKernel, PreparedOp, is_failure
from xtir.backends.emulator.threads import Mask, Threads
from xtir.dialects import nvvm
from xtir.dialects.executor import warps
from xtir.dialects.executor.operations import Array
from xtir.dialects.gpux import WARP_SIZE
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import ExecutionError, XtirError

START = np.zeros(1, np.int64)
_AXES = {kind: axis for axis, kind in nvvm.REGISTERS.items()}
_FACTORS = {"f16": "float16", "bf16": "bfloat16", "s8": "int8"}


class Failed(Exception):
    """A thread has set the status. The argument describes it."""


class _CopiesUnderWay(NamedTuple):
    """For each cell, the thread that copies it and the group that the copy is in."""

    cells: Array
    threads: Array
    groups: Array


def _merged(mask: Array, new: ThreadValues, old: ThreadValues) -> ThreadValues:
    if isinstance(new, Pointer):
        return Pointer(new.region, np.where(mask, new.offset, old.offset))
    if isinstance(new, tuple):
        return tuple(_merged(mask, *pair) for pair in zip(new, old))
    return np.where(mask, new, old)


class Execution:
    """`_EFFECTS` has the method for each op that is not pure."""

    def __init__(
        self,
        program: PreparedKernel,
        threads: Threads,
        arguments: Sequence[ThreadValues],
        shared_bytes: int,
        traffic: Callable[[Operation, str, bool, int], Traffic],
    ) -> None:
        self.program = program
        self.threads = threads
        self.traffic = traffic
        self.values: dict[SSAValue, ThreadValues] = dict(zip(program.arguments, arguments))
        self.shared = CheckedMemory.shared_memory(shared_bytes, program.grain.get(None, 1), threads.blocks)
        self.waiting: dict[Block, Array] = {program.entry: threads.exists}
        self.mask: Mask = None
        """The threads that run now."""
        self.active: Array | None = None
        """Their numbers."""
        self.groups = np.zeros(threads.count, np.int64)
        """How many groups of copies each thread has committed."""
        self.copies: list[_CopiesUnderWay] = []

    def run(self) -> None:
        while self.waiting:
            block = min(self.waiting, key=self.program.rank.__getitem__)
            self._run_block(block, self.waiting.pop(block))

    def _run_block(self, block: Block, present: Array) -> None:
        self.mask = None
        self.active = None
        if not present.all():
            self.mask = present
            self.active = np.flatnonzero(present)
        kept: dict[SSAValue, ThreadValues] = {}
        if self._is_needed(block):
            kept = {
                value: self.values[value] for value in self.program.escaping[block] if value in self.values
            }
        *steps, terminator = self.program.steps[block]
        for step in steps:
            self._step(step)
        for value, old in kept.items():
            self.values[value] = _merged(present, self.values[value], old)
        self._leave(terminator.op, present)

    def _step(self, step: PreparedOp) -> None:
        values = self.values
        operands = [values[operand] for operand in step.operands]
        if step.computation is not None:
            result = step.computation(*operands)
        elif type(step.op) in _EFFECTS:
            result = _EFFECTS[type(step.op)](self, step.op, *operands)
        else:
            raise XtirError(f"the GPU executor does not know {step.op.name}", step.op)
        if step.result is not None:
            values[step.result] = result
        for value in step.dead:
            del values[value]

    # Control flow

    def _is_needed(self, block: Block) -> bool:
        """Whether threads that do not run now may still use the values of `block`."""
        return any(block in self.program.dominators[other] for other in self.waiting)

    def _leave(self, op: Operation, present: Array) -> None:
        if isinstance(op, llvm.BrOp):
            self._go(op.successor, present, [self.values[operand] for operand in op.operands])
        elif isinstance(op, llvm.CondBrOp) and len(op.operands) == 1:
            self._branch(self.values[op.operands[0]], op.successors[0], op.successors[1], present)
        elif not isinstance(op, llvm.ReturnOp):
            raise XtirError(f"the GPU executor does not know {op.name}", op)

    def _branch(self, condition: Array, if_true: Block, if_false: Block, present: Array) -> None:
        if len(condition) == 1:
            self._go(if_true if condition[0] else if_false, present, [])
            return
        for successor, taken in ((if_true, present & condition), (if_false, present & ~condition)):
            if taken.any():
                self._go(successor, taken, [])

    def _go(self, block: Block, mask: Array, arguments: Sequence[ThreadValues]) -> None:
        if arguments and self._is_needed(block):
            arguments = [_merged(mask, new, self.values[old]) for new, old in zip(arguments, block.args)]
        self.values.update(zip(block.args, arguments))
        if block in self.waiting:
            mask = mask | self.waiting[block]
        self.waiting[block] = mask

    # Memory

    def _allocate(self, op: llvm.AllocaOp, count: Array) -> Pointer:
        return Pointer(Registers(int(count[0]), numpy_type(op.elem_type)), START)

    def _shared_memory(self, op: llvm.AddressOfOp) -> Pointer:
        return Pointer(self.shared, START)

    def _request(
        self, op: Operation, pointer: Pointer, size: int, writes: bool, only: Mask = None
    ) -> Request:
        """An access by the threads that run now, or by `only` some of them."""
        mask = self.mask
        active = self.active
        if only is not None:
            mask = only
            active = np.flatnonzero(only)
        request = Request(op, self.threads, active, pointer.offset, size)
        if isinstance(pointer.region, CheckedMemory):
            space = "shared" if pointer.region.is_shared else "global"
            self.traffic(op, space, writes, size).count(request, mask)
        return request

    def _read(self, op: Operation, pointer: Pointer, size: int, only: Mask = None) -> Array:
        """A row of bytes for every thread; zeros for one that does not read."""
        assert isinstance(pointer.region, CheckedMemory)
        request = self._request(op, pointer, size, writes=False, only=only)
        if request.active is None:
            return pointer.region.read(request)
        data = np.zeros((self.threads.count, size), np.uint8)
        if len(request.active):
            data[request.active] = pointer.region.read(request)
        return data

    def _load(self, op: llvm.LoadOp, pointer: Pointer) -> Array:
        type = op.results[0].type
        size = numpy_type(type).itemsize * max(dtypes.lanes(type), 1)
        if isinstance(pointer.region, CheckedMemory):
            return from_rows(self._read(op, pointer, size), type)
        lanes = pointer.region.read(self._request(op, pointer, size, writes=False), self.mask)
        if dtypes.lanes(type):
            return stacked(lanes)
        return lanes[0]

    def _store(self, op: llvm.StoreOp, value: Array, pointer: Pointer) -> None:
        if is_failure(op):
            self._fail(value, pointer)
        lanes = np.atleast_2d(value)
        request = self._request(op, pointer, value.itemsize * len(lanes), writes=True)
        if isinstance(pointer.region, Registers):
            pointer.region.write(request, self.mask, lanes)
        else:
            pointer.region.write(request, request.of_active(rows(value, self.threads.count)))

    def _fail(self, status: Array, word: Pointer) -> NoReturn:
        assert isinstance(word.region, CheckedMemory)
        first = 0 if self.active is None else self.active[0]
        word.region.cells[0] = np.broadcast_to(status, self.threads.count)[first].view(np.uint64)
        raise Failed(self.threads.describe(self.threads.ids[first]))

    def _copy(
        self, op: nvvm.AsyncCopyOp, destination: Pointer, source: Pointer, count: Array | None = None
    ) -> None:
        size = op.size.value.data
        reading = None
        if count is not None:
            reading = both(np.broadcast_to(count != 0, self.threads.count), self.mask)
            if (reading & (count != size)).any():
                raise XtirError("the GPU executor copies all the bytes or none", op)
        data = self._read(op, source, size, reading)
        request = self._request(op, destination, size, writes=True)
        touch = self.shared.write(request, request.of_active(data), under_way=True)
        threads = touch.ids - self.threads.first
        self.copies.append(_CopiesUnderWay(touch.cells, threads, self.groups[threads]))

    def _commit(self, op: nvvm.CommitOp) -> None:
        self.groups += 1 if self.mask is None else self.mask

    def _wait(self, op: nvvm.WaitOp) -> None:
        assert self.shared.history is not None
        left: list[_CopiesUnderWay] = []
        for cells, threads, groups in self.copies:
            done = groups < self.groups[threads] - op.n.value.data
            if self.mask is not None:
                done &= self.mask[threads]
            self.shared.history.land(self.threads, cells[done])
            if not done.all():
                left.append(_CopiesUnderWay(cells[~done], threads[~done], groups[~done]))
        self.copies = left

    # Threads together

    def _register(self, op: nvvm.RegisterOp) -> Array:
        return self.threads.register(_AXES[type(op)])

    def _meet(self, op: Operation, what: str, size: int, expected: Mask) -> Array:
        """Which groups of `size` threads are here. In those, every `expected` thread must be."""
        if self.mask is None:
            return np.ones(self.threads.count // size, np.bool_)
        here = np.asarray(self.mask.reshape(-1, size).any(1))
        missing = both(np.repeat(here, size) & ~self.mask, expected)
        if missing.any():
            absent = int(missing.argmax())
            group_start = absent // size * size
            present = group_start + int(self.mask[group_start:].argmax())
            first = self.threads.describe(self.threads.ids[present])
            second = self.threads.describe(self.threads.ids[absent])
            raise ExecutionError(f"divergent {what}: {first} reaches it, and {second} does not", op)
        return here

    def _named(self, members: Array) -> Array:
        """The threads that the mask of an active lane of their warp names."""
        words = np.broadcast_to(members, self.threads.count)
        if self.mask is not None:
            words = np.where(self.mask, words, 0)
        union = np.repeat(np.bitwise_or.reduce(words.reshape(-1, WARP_SIZE), axis=1), WARP_SIZE)
        own_bit = (union >> (self.threads.ids % WARP_SIZE)) & 1
        return self.threads.exists & (own_bit != 0)

    def _block_barrier(self, op: nvvm.BarrierOp) -> None:
        assert self.shared.history is not None
        blocks = self._meet(op, "barrier", self.threads.stride, self.threads.exists)
        self.shared.history.record_reads(self.threads, all_ordered=bool(blocks.all()))
        self.threads.pass_block_barrier(blocks)

    def _warp_barrier(self, op: nvvm.WarpBarrierOp, members: Array) -> None:
        assert self.shared.history is not None
        self.shared.history.record_reads(self.threads)
        self.threads.pass_warp_barrier(self._meet(op, "barrier", WARP_SIZE, self._named(members)))

    def _shuffle(
        self, op: nvvm.ShuffleOp, members: Array, value: Array, amount: Array, clamp: Array
    ) -> Array:
        if self.mask is not None:
            self._meet(op, "shuffle", WARP_SIZE, self._named(members))
        own = np.arange(self.threads.count)
        lane = own % WARP_SIZE
        width = WARP_SIZE - (clamp >> 8) % WARP_SIZE
        source = warps.shuffle_source(op.kind.data, lane, amount, width)
        return np.broadcast_to(value, len(own))[own - lane + source]

    def _fields(self, op: Operation, result: Array) -> tuple[Array, ...]:
        """The struct of registers that has each lane's part of `result`."""
        struct = op.results[0].type
        assert isinstance(struct, llvm.LLVMStructType)
        words = np.ascontiguousarray(result).reshape(self.threads.count, -1).view(np.uint32)
        return tuple(from_rows(words[:, [number]], field) for number, field in enumerate(struct.types))

    def _ldmatrix(self, op: nvvm.LdMatrixOp, pointer: Pointer) -> tuple[Array, ...]:
        self._meet(op, "matrix instruction", WARP_SIZE, None)
        loaded = self._read(op, pointer, 16).reshape(-1, WARP_SIZE, 16)
        return self._fields(op, warps.ldmatrix(loaded, transposed=op.layout.data == "col"))

    def _by_warp_and_lane(self, registers: Sequence[Array], type: np.dtype) -> Array:
        joined = np.hstack([rows(register, self.threads.count) for register in registers])
        return joined.view(type).reshape(self.threads.count // WARP_SIZE, WARP_SIZE, -1)

    def _mma(self, op: nvvm.MmaOp, *registers: Array) -> tuple[Array, ...]:
        self._meet(op, "matrix instruction", WARP_SIZE, None)
        factors = dtypes.named(_FACTORS[op.type_a.data]).numpy
        a = self._by_warp_and_lane(registers[:4], factors)
        b = self._by_warp_and_lane(registers[4:6], factors)
        c = self._by_warp_and_lane(registers[6:], registers[6].dtype)
        return self._fields(op, warps.mma(a, b, c))


_EFFECTS: dict[type[Operation], Callable[..., ThreadValues]] = {
    **dict.fromkeys(_AXES, Execution._register),
    llvm.AllocaOp: Execution._allocate,
    llvm.AddressOfOp: Execution._shared_memory,
    llvm.LoadOp: Execution._load,
    llvm.StoreOp: Execution._store,
    nvvm.AsyncCopyOp: Execution._copy,
    nvvm.CommitOp: Execution._commit,
    nvvm.WaitOp: Execution._wait,
    nvvm.BarrierOp: Execution._block_barrier,
    nvvm.WarpBarrierOp: Execution._warp_barrier,
    nvvm.ShuffleOp: Execution._shuffle,
    nvvm.LdMatrixOp: Execution._ldmatrix,
    nvvm.MmaOp: Execution._mma,
}
