"""Hopper's copies of whole boxes of a tensor, and the fence that they and warpgroups need."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from xtir.backends.cuda.tensor_maps import TensorMap
from xtir.backends.emulator.instructions import Address, Instruction, Operand
from xtir.backends.emulator.mbarriers import CHUNK_BYTES, Barriers
from xtir.backends.emulator.memory import CheckedMemory, Request
from xtir.backends.emulator.state import State, Step
from xtir.dialects.executor.operations import Array
from xtir.dialects.support.errors import ExecutionError, RaceError

_BOX_ALIGNMENT = 128
_KNOWN = (
    *("async", "bulk", "tensor", "tile", "1d", "2d", "3d", "4d", "5d", "global", "shared::cta"),
    *("shared::cluster", "mbarrier::complete_tx::bytes", "bulk_group", "commit_group", "wait_group", "read"),
)


def swizzled(addresses: Array, width: int) -> Array:
    """In rows of `width` bytes, the number of a chunk is mixed with that of its line of 128 bytes."""
    if not width:
        return addresses
    return addresses ^ (addresses >> 7) % (width // CHUNK_BYTES) * CHUNK_BYTES


class AsyncRead(NamedTuple):
    """Chunks of shared memory that an instruction goes on reading until a wait for it."""

    request: Request
    places: Array
    versions: Array

    @staticmethod
    def start(shared: CheckedMemory, request: Request) -> tuple[AsyncRead, Array]:
        """It, and the bytes."""
        data = shared.read(request)
        places = shared.places(request, "reads")
        return AsyncRead(request, places, shared.versions(places, CHUNK_BYTES)), data

    def finish(self, shared: CheckedMemory) -> None:
        """The read counts as made now too, so that only a later barrier frees the memory."""
        request = self.request
        is_changed = shared.versions(self.places, CHUNK_BYTES) != self.versions
        if is_changed.any():
            thread, offset = request.culprit(is_changed)
            problem = f"byte {offset} of shared memory is written while {request.instruction.name} reads it"
            raise RaceError(f"race: {problem} for {thread}; a wait is missing", request.instruction.location)
        shared.read(request)


class _Box(NamedTuple):
    """One thread's copy."""

    memory: CheckedMemory
    elements: Request
    """Those that are inside the tensor."""
    is_inside: Array
    chunks: Request
    """In shared memory, in the order of the elements."""


class _BulkCopies:
    def __init__(self, state: State) -> None:
        self.state = state
        self.groups: dict[int, list[list[AsyncRead]]] = {}
        """The stores of each thread. Its last group is not yet committed."""

    def _tensor_map(self, instruction: Instruction, tensor: Address, thread: int) -> TensorMap:
        address = int(self.state.each(tensor.base, "s64")[thread])
        found = self.state.launch.tensor_maps.get(address)
        if found is None or len(found.shape) != len(tensor.coordinates):
            problem = f"a bulk copy needs a tensor map of {len(tensor.coordinates)} axes among the parameters"
            raise ExecutionError(problem, instruction.location)
        return found

    def _request(self, instruction: Instruction, offsets: Array, size: int, thread: int) -> Request:
        return Request(instruction, self.state.threads, None, offsets, size, np.full(len(offsets), thread))

    def _box(self, instruction: Instruction, tensor: Operand, shared: Operand, thread: int) -> _Box:
        state = self.state
        assert isinstance(tensor, Address)
        map = self._tensor_map(instruction, tensor, thread)
        corner = [int(state.each(coordinate, "s32")[thread]) for coordinate in tensor.coordinates]
        start = int(np.broadcast_to(state.address(shared), state.threads.count)[thread])
        if start % _BOX_ALIGNMENT or corner[0] * map.element_bytes % CHUNK_BYTES:
            problem = f"a box must start on {_BOX_ALIGNMENT} bytes of shared memory, and on 16 of its tensor"
            raise ExecutionError(f"misaligned: {problem}", instruction.location)
        indices = np.indices(map.box[::-1]).reshape(len(map.box), -1)[::-1].T + corner
        is_inside = np.asarray(((indices >= 0) & (indices < map.shape)).all(1))
        base = Request(instruction, state.threads, None, np.array([map.address]), map.element_bytes)
        ((memory, located),) = state.located(base, "global")
        offsets = located.offsets + indices[is_inside] @ map.strides
        size = math.prod(map.box) * map.element_bytes
        chunks = swizzled(np.arange(start, start + size, CHUNK_BYTES), map.swizzle_bytes)
        elements = self._request(instruction, offsets, map.element_bytes, thread)
        return _Box(memory, elements, is_inside, self._request(instruction, chunks, CHUNK_BYTES, thread))

    def load(self, instruction: Instruction) -> None:
        """What lies outside the tensor arrives as zeros."""
        state = self.state
        shared, tensor, address = instruction.operands
        for barrier, threads in state.unit(Barriers).named(instruction, address, state.running):
            for thread in threads.tolist():
                box = self._box(instruction, tensor, shared, thread)
                data = np.zeros((len(box.is_inside), box.elements.size), np.uint8)
                if box.is_inside.any():
                    data[box.is_inside] = box.memory.read(box.elements)
                barrier.copying.append(state.shared.write(box.chunks, data, under_way=True))
                barrier.missing_bytes -= data.size
                barrier.end_phase_if_complete()

    def store(self, instruction: Instruction) -> None:
        tensor, shared = instruction.operands
        for thread in np.flatnonzero(self.state.running).tolist():
            box = self._box(instruction, tensor, shared, thread)
            read, data = AsyncRead.start(self.state.shared, box.chunks)
            if box.is_inside.any():
                box.memory.write(box.elements, data.reshape(-1, box.elements.size)[box.is_inside])
            self.groups.setdefault(thread, [[]])[-1].append(read)

    def commit(self, instruction: Instruction) -> None:
        for thread, groups in self.groups.items():
            if self.state.running[thread]:
                groups.append([])

    def wait(self, instruction: Instruction) -> None:
        pending = int(self.state.each(instruction.operands[0], "u32")[0])
        for thread, groups in self.groups.items():
            while self.state.running[thread] and len(groups) > pending + 1:
                for read in groups.pop(0):
                    read.finish(self.state.shared)

    def check_finished(self) -> None:
        for groups in self.groups.values():
            for read in (read for group in groups for read in group):
                problem = "the block ends while a bulk copy reads its shared memory; a wait is missing"
                raise RaceError(f"race: {problem}", read.request.instruction.location)


def check_bulk_copies_finished(state: State) -> None:
    state.unit(_BulkCopies).check_finished()


def bulk_copy(instruction: Instruction) -> Step:
    instruction.expect_only(*_KNOWN)
    if instruction.has("commit_group"):
        method = _BulkCopies.commit
    elif instruction.has("wait_group"):
        method = _BulkCopies.wait
    elif not instruction.has("tensor"):
        instruction.refuse()
    elif instruction.has("bulk_group"):
        method = _BulkCopies.store
    else:
        method = _BulkCopies.load
    return Step(lambda state: method(state.unit(_BulkCopies), instruction))


def fence(instruction: Instruction) -> Step:
    """No other fence matters, as only barriers order threads here."""

    def run(state: State) -> None:
        if instruction.has("proxy") and instruction.has("async"):
            state.threads.fenced_at[state.threads.home[state.running]] = state.threads.tick()

    return Step(run)
