"""The memory that the GPU executor's addresses point into, with the checks on each access."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xtir.backends.emulator.instructions import Instruction, rounded_up
from xtir.backends.emulator.races import History, Touch
from xtir.backends.emulator.threads import Mask, Threads
from xtir.dialects.executor.operations import Array
from xtir.dialects.support.errors import BoundsError, ExecutionError, RaceError, quote

_WIDEST_ACCESS = 32


class Request(NamedTuple):
    """One instruction's access to `size` bytes at each of `offsets`.

    There is an offset for every thread, or one for all, and `mask` says which take part. A bulk access has
    `owners` instead: the thread behind each offset, counted among those that run.
    """

    instruction: Instruction
    threads: Threads
    mask: Mask
    offsets: Array
    size: int
    owners: Array | None = None

    def of_threads(self, values: Array) -> Array:
        """Of a value for every thread, or one for all, that of each access."""
        if len(values) == 1:
            values = np.broadcast_to(values, (self.threads.count, *values.shape[1:]))
        if self.owners is not None:
            return values[self.owners]
        if self.mask is None:
            return values
        return values[self.mask]

    @property
    def used_offsets(self) -> Array:
        if self.owners is not None:
            return self.offsets
        return self.of_threads(self.offsets)

    def culprit(self, wrong: Array) -> tuple[str, int]:
        """The first thread for which something is wrong, and its offset."""
        first = wrong.argmax()
        thread = self.of_threads(self.threads.ids)[first]
        return self.threads.describe(thread), int(self.used_offsets[first])


def _in_units(data: Array, size: int) -> Array:
    type = f"u{size}" if size <= 8 else f"V{size}"
    return data[: len(data) // size * size].view(type)


def _padded(size: int) -> int:
    return rounded_up(size, _WIDEST_ACCESS)


class CheckedMemory:
    """A global buffer; or shared or local memory, of which each block or thread has `size` bytes."""

    def __init__(self, space: str, name: str, data: Array, size: int, is_writable: bool = True) -> None:
        self.space = space
        self.name = name
        self.data = data
        self.size = size
        self.is_writable = is_writable
        self.valid: Array | None = None
        """A flag for each byte that holds a value; None if all do, or if the history tells."""
        self.history: History | None = None
        """From the first access on, if threads could race in it."""

    @staticmethod
    def global_memory(name: str, data: Array, valid: Array, is_writable: bool) -> CheckedMemory:
        memory = CheckedMemory("global", name, data, len(data), is_writable)
        if not valid.all():
            memory.valid = valid
        return memory

    @staticmethod
    def shared_memory(size: int, blocks: int) -> CheckedMemory:
        return CheckedMemory("shared", "shared memory", np.zeros(blocks * _padded(size), np.uint8), size)

    @staticmethod
    def local_memory(size: int, threads: int) -> CheckedMemory:
        memory = CheckedMemory("local", "a local buffer", np.zeros(threads * _padded(size), np.uint8), size)
        memory.valid = np.zeros(len(memory.data), np.bool_)
        return memory

    def require_aligned(self, request: Request, verb: str) -> None:
        offsets = request.used_offsets
        if np.bitwise_or.reduce(offsets) % request.size:
            thread, offset = request.culprit(offsets % request.size != 0)
            problem = f"{thread} {verb} {request.size} bytes at byte {offset} of {self.name}"
            raise ExecutionError(f"misaligned: {problem}", request.instruction.location)

    def places(self, request: Request, verb: str) -> Array:
        """Where each access is in `data`, in units of its own size."""
        offsets = request.used_offsets
        size = request.size
        at = request.instruction.location
        if offsets.min() < 0 or offsets.max() + size > self.size:
            thread, offset = request.culprit((offsets < 0) | (offsets + size > self.size))
            place = f"byte {offset} of {self.name}, which has {self.size}"
            raise BoundsError(f"out of bounds: {thread} {verb} {size} bytes at {place}", at)
        self.require_aligned(request, verb)
        places = offsets // size
        if self.space == "shared":
            return places + request.of_threads(request.threads.home) * (_padded(self.size) // size)
        if self.space == "local":
            numbers = request.of_threads(request.threads.ids) - request.threads.first
            return places + numbers * (_padded(self.size) // size)
        return places

    def _history_for(self, request: Request) -> History | None:
        """Its cells are as large as the smallest access so far."""
        if self.space == "local" or not self.is_writable:
            return None
        size = request.size
        if self.history is None:
            period = _padded(self.size) // size if self.space == "shared" else None
            self.history = History(self.name, _padded(len(self.data)) // size, size, period)
        elif size < self.history.grain:
            self.history.refine(request.threads, size)
        return self.history

    def cells(self, places: Array, size: int) -> Array:
        """Those of the history that some accesses cover."""
        assert self.history is not None
        count = size // self.history.grain
        if count == 1:
            return places
        return (places[:, np.newaxis] * count + np.arange(count)).reshape(-1)

    def _touch(self, request: Request, places: Array) -> Touch:
        cells = self.cells(places, request.size)
        ids = request.of_threads(request.threads.ids)
        if len(cells) > len(ids):
            ids = np.repeat(ids, len(cells) // len(ids))
        return Touch(request.instruction, cells, ids)

    def _report_unwritten(self, request: Request, wrong: Array) -> None:
        """`wrong` has a flag for each byte or cell of each access."""
        by_access = wrong.reshape(len(request.used_offsets), -1).any(1)
        thread, offset = request.culprit(np.asarray(by_access))
        problem = f"{thread} reads byte {offset} of {self.name}, which nothing has written"
        raise ExecutionError(f"uninitialised read: {problem}", request.instruction.location)

    def _check_read(self, request: Request, places: Array, history: History) -> None:
        instruction = request.instruction
        touch = self._touch(request, places)
        if instruction.has("nc") and history.was_written(touch.cells).any():
            problem = f"{self.name} is read through the read-only cache, but this kernel has written it"
            raise RaceError(f"race: {problem}", instruction.location)
        fresh = history.read(request.threads, touch)
        if self.space != "shared":
            return
        if fresh is not None and fresh.any():
            self._report_unwritten(request, fresh)
        if request.owners is not None and (write := history.first_unfenced(request.threads, touch)):
            problem = (
                f"{instruction.name} reads shared memory, and no fence.proxy.async follows the write to it"
            )
            raise RaceError(f"race: {problem}\n  The write: {quote(write.location)}", instruction.location)

    def read(self, request: Request) -> Array:
        """A row of bytes for each access."""
        places = self.places(request, "reads")
        history = self._history_for(request)
        if history is not None:
            self._check_read(request, places, history)
        if self.valid is not None:
            flags = _in_units(self.valid, request.size).take(places).view(np.bool_)
            if not flags.all():
                self._report_unwritten(request, ~flags)
        return _in_units(self.data, request.size).take(places).view(np.uint8).reshape(-1, request.size)

    def read_elements(self, request: Request, is_used: Sequence[bool]) -> Array:
        """As `read`, for a vector of which only some elements matter. The others may lie anywhere."""
        self.require_aligned(request, "reads")
        size = request.size // len(is_used)
        rows = np.zeros((len(request.used_offsets), len(is_used), size), np.uint8)
        for number in np.flatnonzero(is_used):
            rows[:, number] = self.read(request._replace(offsets=request.offsets + number * size, size=size))
        return rows.reshape(-1, request.size)

    def write(self, request: Request, rows: Array, under_way: bool = False) -> Array:
        """Takes a row of bytes for each access, and returns their places."""
        places = self.places(request, "writes")
        if not self.is_writable:
            problem = f"the kernel writes {self.name}, which it was given only to read"
            raise ExecutionError(problem, request.instruction.location)
        units = _in_units(self.data, request.size)
        values = np.ascontiguousarray(rows).reshape(-1).view(units.dtype)
        units[places] = values
        if self.valid is not None:
            _in_units(self.valid, request.size)[places] = np.ones(request.size, np.uint8).view(units.dtype)
        history = self._history_for(request)
        if history is not None:
            parts = request.size // history.grain
            touch = self._touch(request, places)
            history.write(
                request.threads, touch, lambda: np.repeat(units[places] != values, parts), under_way
            )
        return places

    def land(self, threads: Threads, places: Array, size: int, witness: int | None = None) -> None:
        assert self.history is not None
        self.history.land(threads, self.cells(places, size), witness)

    def versions(self, places: Array, size: int) -> Array:
        """For each place, a number that any later write to it changes."""
        assert self.history is not None
        times = self.history.written_at[self.cells(places, size)].astype(np.int64)
        return np.asarray(times.reshape(len(places), -1).max(1))
