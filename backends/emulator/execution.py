"""Runs some blocks of a launch. Each op runs for all the threads that have reached it, at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import llvm
from xdsl.ir import Block, Operation, SSAValue

from xtir.backends.emulator.counters import Traffic
from xtir.backends.emulator.instructions import Pointer, from_rows, numpy_type, rows
from xtir.backends.emulator.memory import Buffer, Registers, Request
from xtir.backends.emulator.program import Program, is_failure
from xtir.backends.emulator.threads import Threads
from xtir.dialects import dtypes, nvvm
from xtir.dialects.errors import ExecutionError, XtirError
from xtir.dialects.executor import warps
from xtir.dialects.tirx.intrinsics import WARP_SIZE

START = np.zeros(1, np.int64)
_AXES = {kind: axis for axis, kind in nvvm.REGISTERS.items()}
_FACTORS = {"f16": "float16", "bf16": "bfloat16", "s8": "int8"}


class Failed(Exception):
    """A thread has set the status. The argument describes it."""


def _merged(mask: Any, new: Any, old: Any) -> Any:
    if isinstance(new, Pointer):
        return Pointer(new.region, np.where(mask, new.offset, old.offset))
    return (
        tuple(_merged(mask, *pair) for pair in zip(new, old))
        if isinstance(new, tuple)
        else np.where(mask, new, old)
    )


class Execution:
    def __init__(
        self,
        program: Program,
        threads: Threads,
        arguments: Sequence[Any],
        shared_bytes: int,
        traffic: Callable[[Operation, str, bool, int], Traffic],
    ) -> None:
        self.program, self.threads, self.traffic = program, threads, traffic
        self.values: dict[SSAValue, Any] = dict(zip(program.arguments, arguments))
        grain = program.grain.get(None, 1)
        data = np.zeros(threads.blocks * -(-shared_bytes // grain) * grain, np.uint8)
        self.shared = Buffer("shared memory", data, shared_bytes, grain, is_written=True, is_shared=True)
        self.waiting: dict[Block, Any] = {program.entry: threads.exists}
        self.mask: Any = None
        """The threads that run now, or None for all. `active` lists them."""
        self.active: Any = None
        self.groups = np.zeros(threads.count, np.int64)
        """How many groups of copies each thread has committed."""
        self.copies: list[tuple[Any, Any, Any]] = []
        """The cells that are under way, with their threads and their groups."""

    def run(self) -> None:
        program, values = self.program, self.values
        while self.waiting:
            present = self.waiting.pop(block := min(self.waiting, key=program.rank.__getitem__))
            self.mask, self.active = (None, None) if present.all() else (present, np.flatnonzero(present))
            kept = (
                {v: values[v] for v in program.escaping[block] if v in values}
                if self._is_needed(block)
                else {}
            )
            *steps, last = program.steps[block]
            for step in steps:
                given = [values[operand] for operand in step.operands]
                result = self._effect(step.op, given) if step.function is None else step.function(*given)
                if step.result is not None:
                    values[step.result] = result
                for value in step.dead:
                    del values[value]
            values.update({value: _merged(present, values[value], old) for value, old in kept.items()})
            self._leave(last.op, present)

    def _is_needed(self, block: Block) -> bool:
        """Whether threads that do not run now may still use the values of `block`."""
        return any(block in self.program.dominators[other] for other in self.waiting)

    def _leave(self, op: Operation, present: Any) -> None:
        if isinstance(op, llvm.BrOp):
            self._go(op.successor, present, [self.values[operand] for operand in op.operands])
        elif isinstance(op, llvm.CondBrOp) and len(op.operands) == 1:
            condition = self.values[op.operands[0]]
            if len(condition) == 1:
                self._go(op.successors[not condition[0]], present, [])
            for successor, taken in zip(op.successors, (condition, ~condition)) if len(condition) > 1 else ():
                if (taken := present & taken).any():
                    self._go(successor, taken, [])
        elif not isinstance(op, llvm.ReturnOp):
            raise XtirError(f"the GPU executor does not know {op.name}", op)

    def _go(self, block: Block, mask: Any, arguments: Sequence[Any]) -> None:
        is_needed = bool(arguments) and self._is_needed(block)
        for argument, value in zip(block.args, arguments):
            self.values[argument] = _merged(mask, value, self.values[argument]) if is_needed else value
        self.waiting[block] = self.waiting[block] | mask if block in self.waiting else mask

    def _effect(self, op: Operation, given: list[Any]) -> Any:
        match op:
            case llvm.LoadOp():
                return self._load(op, given[0], op.results[0].type)
            case llvm.StoreOp():
                return self._store(op, *given)
            case llvm.AllocaOp():
                return Pointer(Registers(int(given[0][0]), numpy_type(op.elem_type)), START)
            case llvm.AddressOfOp():
                return Pointer(self.shared, START)
            case nvvm.RegisterOp():
                return self.threads.register(_AXES[type(op)])
            case nvvm.BarrierOp() | nvvm.WarpBarrierOp():
                return self._barrier(op, *given)
            case nvvm.ShuffleOp():
                return self._shuffle(op, *given)
            case nvvm.AsyncCopyOp():
                return self._copy(op, *given)
            case nvvm.CommitOp():
                self.groups += 1 if self.mask is None else self.mask
                return None
            case nvvm.WaitOp():
                return self._wait(op.n.value.data)
            case nvvm.LdMatrixOp() | nvvm.MmaOp():
                return self._on_tensor_cores(op, given)
        raise XtirError(f"the GPU executor does not know {op.name}", op)

    def _request(self, op: Operation, pointer: Pointer, size: int, writes: bool, mask: Any = None) -> Request:
        active = self.active if mask is None else np.flatnonzero(mask)
        request = Request(op, self.threads, active, pointer.offset, size)
        if isinstance(pointer.region, Buffer):
            space = "shared" if pointer.region.is_shared else "global"
            self.traffic(op, space, writes, size).count(request, self.mask if mask is None else mask)
        return request

    def _read(self, op: Operation, pointer: Pointer, size: int, mask: Any = None) -> Any:
        """A row of bytes for every thread; zeros for one that does not read."""
        request = self._request(op, pointer, size, False, mask)
        if request.active is None:
            return pointer.region.read(request)
        data = np.zeros((self.threads.count, size), np.uint8)
        if len(request.active):
            data[request.active] = pointer.region.read(request)
        return data

    def _load(self, op: Operation, pointer: Pointer, type: Any) -> Any:
        lanes = dtypes.lanes(type)
        size = numpy_type(type).itemsize * max(lanes, 1)
        if isinstance(pointer.region, Buffer):
            return from_rows(self._read(op, pointer, size), type)
        values = pointer.region.read(self._request(op, pointer, size, False), self.mask)
        return np.stack(np.broadcast_arrays(*values)) if lanes else values[0]

    def _store(self, op: Operation, value: Any, pointer: Pointer) -> None:
        size = value.itemsize * (len(value) if value.ndim > 1 else 1)
        if is_failure(op):
            first = 0 if self.active is None else self.active[0]
            pointer.region.cells[0] = np.broadcast_to(value, self.threads.count)[first].view(np.uint64)
            raise Failed(self.threads.describe(self.threads.ids[first]))
        request = self._request(op, pointer, size, True)
        if isinstance(pointer.region, Registers):
            pointer.region.write(request, self.mask, value if value.ndim > 1 else [value])
        else:
            pointer.region.write(
                request,
                request.of_active(rows(value, self.threads.count))
                if self.threads.count > 1
                else rows(value, 1),
            )

    def _copy(self, op: nvvm.AsyncCopyOp, destination: Pointer, source: Pointer, count: Any = None) -> None:
        size, reading = op.size.value.data, None
        if count is not None:
            reading = np.broadcast_to(count != 0, self.threads.count) & (
                True if self.mask is None else self.mask
            )
            if (reading & (count != size)).any():
                raise XtirError("the GPU executor copies all the bytes or none", op)
        data, request = self._read(op, source, size, reading), self._request(op, destination, size, True)
        touch = self.shared.write(request, request.of_active(data), under_way=True)
        own = touch.ids - self.threads.first
        self.copies.append((touch.cells, own, self.groups[own]))

    def _wait(self, left: int) -> None:
        assert self.shared.history is not None
        copies, self.copies = self.copies, []
        for cells, own, groups in copies:
            done = (groups < self.groups[own] - left) & (True if self.mask is None else self.mask[own])
            self.shared.history.land(self.threads, cells[done])
            if not done.all():
                self.copies.append((cells[~done], own[~done], groups[~done]))

    def _meet(self, op: Operation, what: str, size: int, expected: Any) -> Any:
        """Which groups of `size` threads are here. In those, every `expected` thread must be."""
        if self.mask is None:
            return np.ones(self.threads.count // size, np.bool_)
        here = self.mask.reshape(-1, size).any(1)
        if (missing := np.repeat(here, size) & expected & ~self.mask).any():
            absent = int(missing.argmax())
            present = absent // size * size + int(self.mask[absent // size * size :].argmax())
            first, second = (self.threads.describe(self.threads.ids[n]) for n in (present, absent))
            raise ExecutionError(f"divergent {what}: {first} reaches it, and {second} does not", op)
        return here

    def _named(self, members: Any) -> Any:
        """The threads that the mask of an active lane of their warp names."""
        words = np.broadcast_to(members, self.threads.count) * (True if self.mask is None else self.mask)
        union = np.repeat(np.bitwise_or.reduce(words.reshape(-1, WARP_SIZE), axis=1), WARP_SIZE)
        return self.threads.exists & (union >> self.threads.ids % WARP_SIZE & 1 != 0)

    def _barrier(self, op: Operation, members: Any = None) -> None:
        threads, history = self.threads, self.shared.history
        assert history is not None
        if members is None:
            blocks = self._meet(op, "barrier", threads.stride, threads.exists)
            history.record_reads(threads, all_ordered=blocks.all())
            threads.pass_barrier(blocks=blocks)
        else:
            history.record_reads(threads)
            threads.pass_barrier(warps=self._meet(op, "barrier", WARP_SIZE, self._named(members)))

    def _shuffle(self, op: nvvm.ShuffleOp, members: Any, value: Any, amount: Any, clamp: Any) -> Any:
        if self.mask is not None:
            self._meet(op, "shuffle", WARP_SIZE, self._named(members))
        own = np.arange(self.threads.count)
        lane = own % WARP_SIZE
        source = warps.shuffle_source(op.kind.data, lane, amount, WARP_SIZE - (clamp >> 8 & WARP_SIZE - 1))
        return np.broadcast_to(value, len(own))[own - lane + source]

    def _on_tensor_cores(self, op: nvvm.LdMatrixOp | nvvm.MmaOp, given: list[Any]) -> tuple[Any, ...]:
        self._meet(op, "matrix instruction", WARP_SIZE, True)
        count, fields = self.threads.count, op.results[0].type
        assert isinstance(fields, llvm.LLVMStructType)

        def operand(registers: Sequence[Any], type: Any) -> Any:
            return (
                np.hstack([rows(register, count) for register in registers])
                .view(type)
                .reshape(count // WARP_SIZE, WARP_SIZE, -1)
            )

        if isinstance(op, nvvm.LdMatrixOp):
            loaded = self._read(op, given[0], 16).reshape(-1, WARP_SIZE, 16)
            result = warps.ldmatrix(loaded, op.layout.data == "col")
        else:
            type = dtypes.named(_FACTORS[op.type_a.data]).numpy
            result = warps.mma(
                operand(given[:4], type), operand(given[4:6], type), operand(given[6:], given[6].dtype)
            )
        words = np.ascontiguousarray(result).reshape(count, -1).view(np.uint32)
        return tuple(from_rows(words[:, [number]], field) for number, field in enumerate(fields.types))
