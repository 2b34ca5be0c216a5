"""The memory that the GPU executor's pointers point into, with the checks on each access."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from xtir.backends.emulator.races import History, Touch
from xtir.backends.emulator.threads import Mask, Threads
from xtir.dialects.executor.operations import Array
from xtir.dialects.support.errors import BoundsError, ExecutionError


class Request(NamedTuple):
    """One instruction of the threads that are `active`; None stands for all."""

    op: Operation
    threads: Threads
    active: Array | None
    offsets: Array
    size: int

    def of_active(self, values: Array) -> Array:
        if len(values) == 1:
            values = np.broadcast_to(values, (self.threads.count, *values.shape[1:]))
        if self.active is None:
            return values
        return values[self.active]

    def culprit(self, wrong: Array) -> tuple[str, int]:
        """The first thread for which something is wrong, and its offset."""
        first = wrong.argmax()
        thread = self.of_active(self.threads.ids)[first]
        return self.threads.describe(thread), int(self.of_active(self.offsets)[first])


def _require_inside(request: Request, offsets: Array, verb: str, name: str, size: int) -> None:
    if offsets.min() < 0 or offsets.max() + request.size > size:
        thread, offset = request.culprit((offsets < 0) | (offsets + request.size > size))
        place = f"byte {offset} of {name}, which has {size}"
        raise BoundsError(f"out of bounds: {thread} {verb} {request.size} bytes at {place}", request.op)


def _require_aligned(request: Request, offsets: Array, verb: str, name: str) -> None:
    if np.bitwise_or.reduce(offsets) % request.size:
        thread, offset = request.culprit(offsets % request.size != 0)
        raise ExecutionError(
            f"misaligned: {thread} {verb} {request.size} bytes at byte {offset} of {name}", request.op
        )


def report_unwritten(request: Request, wrong: Array, name: str) -> None:
    thread, offset = request.culprit(wrong)
    raise ExecutionError(
        f"uninitialised read: {thread} reads byte {offset} of {name}, which nothing has written", request.op
    )


def _as_cells(data: Array, grain: int) -> Array:
    type = f"u{grain}" if grain <= 8 else f"V{grain}"
    return data[: len(data) // grain * grain].view(type)


class CheckedMemory:
    """Global memory; or shared memory, in which each block has `size` bytes. A cell has `grain` bytes."""

    def __init__(self, name: str, data: Array, size: int, grain: int) -> None:
        self.name = name
        self.size = size
        self.grain = grain
        self.cells = _as_cells(data, grain)
        self.valid: Array | None = None
        """For global memory of which some is unwritten, a flag for each byte that holds a value."""
        self.period: int | None = None
        """For shared memory, the cells of one block."""
        self.history: History | None = None
        """None if the kernel only reads it."""

    @staticmethod
    def global_memory(name: str, data: Array, valid: Array, grain: int, is_written: bool) -> CheckedMemory:
        memory = CheckedMemory(name, data, len(data), grain)
        if not valid.all():
            memory.valid = _as_cells(valid, grain)
        if is_written:
            memory.history = History(name, len(memory.cells), grain, None)
        return memory

    @staticmethod
    def shared_memory(size: int, grain: int, blocks: int) -> CheckedMemory:
        period = math.ceil(size / grain)
        memory = CheckedMemory("shared memory", np.zeros(blocks * period * grain, np.uint8), size, grain)
        memory.period = period
        memory.history = History(memory.name, len(memory.cells), grain, period)
        return memory

    @property
    def is_shared(self) -> bool:
        return self.period is not None

    def touch(self, request: Request, verb: str) -> Touch:
        offsets = request.of_active(request.offsets)
        _require_inside(request, offsets, verb, self.name, self.size)
        _require_aligned(request, offsets, verb, self.name)
        ids = request.of_active(request.threads.ids)
        cells = offsets // self.grain
        if self.period is not None:
            cells = cells + request.of_active(request.threads.home) * self.period
        count = request.size // self.grain
        if count > 1:
            cells = (cells[:, np.newaxis] + np.arange(count)).reshape(-1)
            if self.history is not None:
                ids = np.repeat(ids, count)
        return Touch(request.op, cells, ids)

    def read(self, request: Request) -> Array:
        """A row of bytes for each active thread."""
        touch = self.touch(request, "reads")
        if self.history is not None:
            fresh = self.history.read(request.threads, touch)
            if self.is_shared and fresh is not None and fresh.any():
                is_wrong = fresh.reshape(-1, request.size // self.grain).any(1)
                report_unwritten(request, np.asarray(is_wrong), self.name)
        if self.valid is not None:
            flags = self.valid.take(touch.cells).view(np.bool_)
            if not flags.all():
                is_wrong = ~flags.reshape(-1, request.size).all(1)
                report_unwritten(request, np.asarray(is_wrong), self.name)
        return self.cells.take(touch.cells).view(np.uint8).reshape(-1, request.size)

    def write(self, request: Request, rows: Array, under_way: bool = False) -> Touch:
        touch = self.touch(request, "writes")
        data = rows.reshape(-1).view(self.cells.dtype)
        self.cells[touch.cells] = data
        if self.valid is not None:
            self.valid[touch.cells] = np.ones(self.grain, np.uint8).view(self.cells.dtype)
        assert self.history is not None
        self.history.write(request.threads, touch, lambda: self.cells[touch.cells] != data, under_way)
        return touch


def both(first: Array, second: Mask) -> Array:
    """The threads that are in both."""
    if second is None:
        return first
    return first & second


class _Register(NamedTuple):
    values: Array
    written_by: Mask


class Registers:
    """A thread's own array. Each element has a value for all threads, and says which have written it."""

    def __init__(self, count: int, type: np.dtype) -> None:
        self.type = type
        self.size = count * type.itemsize
        self._elements: dict[int, _Register] = {}
        self._unwritten = _Register(np.zeros(1, type), np.zeros(1, np.bool_))

    def _groups(self, request: Request, mask: Mask, verb: str) -> list[tuple[int, Mask]]:
        """Each first element that is accessed, with the threads that start there."""
        offsets = request.offsets
        if len(offsets) == 1 and 0 <= offsets[0] <= self.size - request.size:
            return [(int(offsets[0]) // self.type.itemsize, mask)]
        used = request.of_active(offsets)
        _require_inside(request, used, verb, "a local buffer", self.size)
        return [
            (int(offset) // self.type.itemsize, both(offsets == offset, mask)) for offset in np.unique(used)
        ]

    def _read_element(self, request: Request, element: int, readers: Mask) -> Array:
        values, written_by = self._elements.get(element, self._unwritten)
        if written_by is not None:
            wrong = both(~written_by, readers)
            if wrong.any():
                report_unwritten(request, request.of_active(wrong), "a local buffer")
        return values

    def read(self, request: Request, mask: Mask) -> list[Array]:
        """The value of each lane."""
        count = request.size // self.type.itemsize
        lanes: list[Array] = []
        for first, readers in self._groups(request, mask, "reads"):
            values = [self._read_element(request, first + lane, readers) for lane in range(count)]
            if lanes and readers is not None:
                values = [np.where(readers, value, earlier) for value, earlier in zip(values, lanes)]
            lanes = values
        return lanes

    def write(self, request: Request, mask: Mask, lanes: Sequence[Array] | Array) -> None:
        for first, writers in self._groups(request, mask, "writes"):
            for element, values in enumerate(lanes, first):
                old = self._elements.get(element)
                if writers is None or old is None:
                    self._elements[element] = _Register(values, writers)
                    continue
                written_by = None if old.written_by is None else old.written_by | writers
                self._elements[element] = _Register(np.where(writers, values, old.values), written_by)
