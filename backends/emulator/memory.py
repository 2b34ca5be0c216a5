"""The memory that the GPU executor's pointers point into, with the checks on each access."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation

from xtir.backends.emulator.races import History, Touch
from xtir.backends.emulator.threads import Threads
from xtir.dialects.errors import BoundsError, ExecutionError


class Request(NamedTuple):
    """One instruction of the threads that are `active`; None stands for all."""

    op: Operation
    threads: Threads
    active: Any
    offsets: Any
    size: int

    def of_active(self, values: Any) -> Any:
        values = np.broadcast_to(values, self.threads.count) if len(values) == 1 else values
        return values if self.active is None else values[self.active]

    def culprit(self, wrong: Any) -> tuple[str, int]:
        """The first thread for which something is wrong, and its offset."""
        ids, offsets = self.of_active(self.threads.ids), self.of_active(self.offsets)
        return self.threads.describe(ids[wrong.argmax()]), int(offsets[wrong.argmax()])


def _require_inside(request: Request, offsets: Any, verb: str, name: str, size: int) -> None:
    if offsets.min() < 0 or offsets.max() + request.size > size:
        thread, offset = request.culprit((offsets < 0) | (offsets + request.size > size))
        place = f"byte {offset} of {name}, which has {size}"
        message = f"out of bounds: {thread} {verb} {request.size} bytes at {place}"
        raise BoundsError(message, request.op)


def report_unwritten(request: Request, wrong: Any, name: str) -> None:
    thread, offset = request.culprit(wrong)
    raise ExecutionError(
        f"uninitialised read: {thread} reads byte {offset} of {name}, which nothing has written", request.op
    )


class Buffer:
    """Global memory; or shared memory, in which each block has `size` bytes."""

    def __init__(
        self,
        name: str,
        data: Any,
        size: int,
        grain: int,
        *,
        is_written: bool,
        valid: Any = None,
        is_shared: bool = False,
    ) -> None:
        """`valid` has a flag for each byte of global memory that holds a value."""
        self.name, self.size, self.grain, self.is_shared = name, size, grain, is_shared
        type, whole = f"u{grain}" if grain <= 8 else f"V{grain}", len(data) // grain * grain
        self.cells = data[:whole].view(type)
        self.valid = None if valid is None or valid.all() else valid[:whole].view(type)
        self.period = -(-size // grain) if is_shared else None
        self.history = History(name, len(self.cells), grain, self.period) if is_written or is_shared else None

    def touch(self, request: Request, verb: str) -> Touch:
        offsets, ids = request.of_active(request.offsets), request.of_active(request.threads.ids)
        _require_inside(request, offsets, verb, self.name, self.size)
        if np.bitwise_or.reduce(offsets) & request.size - 1:
            thread, offset = request.culprit(offsets % request.size != 0)
            raise ExecutionError(
                f"misaligned: {thread} {verb} {request.size} bytes at byte {offset} of {self.name}",
                request.op,
            )
        cells = offsets >> self.grain.bit_length() - 1
        if self.period is not None:
            cells = cells + request.of_active(request.threads.home) * self.period
        if (count := request.size // self.grain) > 1:
            cells = (cells[:, None] + np.arange(count)).reshape(-1)
            ids = ids if self.history is None else np.repeat(ids, count)
        return Touch(request.op, cells, ids)

    def read(self, request: Request) -> Any:
        """A row of bytes for each active thread."""
        touch, count = self.touch(request, "reads"), request.size // self.grain
        fresh = None if self.history is None else self.history.read(request.threads, touch)
        if self.is_shared and fresh is not None and fresh.any():
            report_unwritten(request, fresh.reshape(-1, count).any(1), self.name)
        if self.valid is not None and not (flags := self.valid.take(touch.cells).view(np.bool_)).all():
            report_unwritten(request, ~flags.reshape(-1, request.size).all(1), self.name)
        return self.cells.take(touch.cells).view(np.uint8).reshape(-1, request.size)

    def write(self, request: Request, rows: Any, under_way: bool = False) -> Touch:
        touch, data = self.touch(request, "writes"), rows.reshape(-1).view(self.cells.dtype)
        self.cells[touch.cells] = data
        if self.valid is not None:
            self.valid[touch.cells] = np.ones(self.grain, np.uint8).view(self.cells.dtype)
        assert self.history is not None
        self.history.write(request.threads, touch, lambda: self.cells[touch.cells] != data, under_way)
        return touch


class Registers:
    """A thread's own array. Each element has a value for all threads, and says which have written it."""

    def __init__(self, count: int, type: np.dtype[Any]) -> None:
        self.type, self.size = type, count * type.itemsize
        self._elements: dict[int, tuple[Any, Any]] = {}

    def _groups(self, request: Request, mask: Any, verb: str) -> list[tuple[int, Any]]:
        """Each first element that is accessed, with the threads that start there."""
        offsets = request.offsets
        if len(offsets) == 1 and 0 <= (offset := int(offsets[0])) <= self.size - request.size:
            return [(offset // self.type.itemsize, mask)]
        _require_inside(request, used := request.of_active(offsets), verb, "a local buffer", self.size)
        masks = ((int(o), offsets == o) for o in np.unique(used))
        return [(offset // self.type.itemsize, own if mask is None else own & mask) for offset, own in masks]

    def read(self, request: Request, mask: Any) -> list[Any]:
        """The value of each lane."""
        lanes: list[Any] = [None] * (request.size // self.type.itemsize)
        for first, own in self._groups(request, mask, "reads"):
            for lane, earlier in enumerate(lanes):
                value, valid = self._elements.get(
                    first + lane, (np.zeros(1, self.type), np.zeros(1, np.bool_))
                )
                if valid is not None and (wrong := ~valid if own is None else own & ~valid).any():
                    report_unwritten(request, request.of_active(wrong), "a local buffer")
                lanes[lane] = value if earlier is None or own is None else np.where(own, value, earlier)
        return lanes

    def write(self, request: Request, mask: Any, lanes: Any) -> None:
        for first, own in self._groups(request, mask, "writes"):
            for element, value in enumerate(lanes, first):
                if own is None or element not in self._elements:
                    self._elements[element] = value, own
                else:
                    old, valid = self._elements[element]
                    self._elements[element] = (
                        np.where(own, value, old),
                        None if valid is None else valid | own,
                    )
