"""Remembers who last read and wrote each cell of a buffer, and reports accesses that nothing orders."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation

from xtir.backends.emulator.threads import Threads
from xtir.dialects.errors import RaceError, quote

_NEVER, _UNDER_WAY = 2**31 - 2, 2**31 - 1
"""The times of a cell that has not been written, and of one that a copy has yet to reach."""


class Touch(NamedTuple):
    """Each of `cells` by the thread beside it in `ids`, which rise."""

    op: Operation
    cells: Any
    ids: Any


class History:
    """For the reads it keeps the lowest and the highest thread since they were last ordered."""

    def __init__(self, name: str, cells: int, grain: int, period: int | None) -> None:
        """With a `period`, each block has that many cells of its own."""
        self.name, self.grain, self.period = name, grain, period
        self.writer, self.low, self.high = (np.full(cells, -1, np.int64) for _ in range(3))
        self.written_at = np.full(cells, _NEVER, np.int32)
        self.read_at, self.write_op, self.read_op = (np.zeros(cells, np.int32) for _ in range(3))
        self._ops: dict[Operation, int] = {}
        self._unrecorded: list[Touch] = []
        """Reads of shared memory, most of which a barrier orders before any write comes."""
        self._last_read = -1

    def _number(self, op: Operation) -> int:
        return self._ops.setdefault(op, len(self._ops))

    def _report(
        self, threads: Threads, touch: Touch, wrong: Any, verb: str, earlier: Any, was_write: bool
    ) -> None:
        if not wrong.any():
            return
        cell, thread, other = (values[wrong.argmax()] for values in (touch.cells, touch.ids, earlier))
        place = f"byte {(cell % self.period if self.period else cell) * self.grain} of {self.name}"
        if was_write and self.written_at[cell] == _UNDER_WAY:
            did, lack = "is still copying to", "a wait for that copy is missing"
        else:
            together = other // threads.stride == thread // threads.stride
            did = "wrote" if was_write else "read"
            lack = "no barrier stands between them" if together else "blocks run in any order"
        line = quote(list(self._ops)[(self.write_op if was_write else self.read_op)[cell]])
        message = (
            f"race: {threads.describe(thread)} {verb} {place}, which {threads.describe(other)} {did}; {lack}"
        )
        raise RaceError(message + f"\n  The other access: {line}" * bool(line), touch.op)

    def _check_writes(self, threads: Threads, touch: Touch, verb: str) -> Any:
        """Returns which cells were never written, or None if there are none."""
        times = self.written_at[touch.cells]
        if self.period is not None and times.max() < threads.settled:
            return None
        if not (fresh := times == _NEVER).all():
            writers = self.writer[touch.cells]
            wrong = (times == _UNDER_WAY) | ~(fresh | threads.ordered(writers, times, touch.ids))
            self._report(threads, touch, wrong, verb, writers, was_write=True)
        return fresh

    def read(self, threads: Threads, touch: Touch) -> Any:
        fresh = self._check_writes(threads, touch, "reads")
        self._unrecorded.append(touch)
        if self.period is None or len(self._unrecorded) > 256:
            self.record_reads(threads)
        return fresh

    def record_reads(self, threads: Threads, all_ordered: bool = False) -> None:
        """Before each barrier, which with `all_ordered` every block passes."""
        for op, cells, ids in () if all_ordered else self._unrecorded:
            low, high, times = self.low[cells], self.high[cells], self.read_at[cells]
            stale = (low < 0) | (threads.ordered(low, times, ids) & threads.ordered(high, times, ids))
            self.low[cells[stale]], self.high[cells[stale]] = np.iinfo(np.int64).max, -1
            self.low[cells[~stale]], self.high[cells[~stale]] = low[~stale], high[~stale]
            np.minimum.at(self.low, cells, ids)
            np.maximum.at(self.high, cells, ids)
            self.read_at[cells], self.read_op[cells] = threads.clock, self._number(op)
            self._last_read = threads.clock
        self._unrecorded.clear()

    def write(self, threads: Threads, touch: Touch, differs: Any, under_way: bool = False) -> None:
        """`differs` tells which threads' values did not stay. Equal values at once are no race."""
        op, cells, ids = touch
        self._check_writes(threads, touch, "writes")
        self.record_reads(threads)
        if self._last_read >= (0 if self.period is None else threads.settled):
            for readers in (self.low[cells], self.high[cells]):
                wrong = (readers >= 0) & ~threads.ordered(readers, self.read_at[cells], ids)
                self._report(threads, touch, wrong, "writes", readers, was_write=False)
        self.writer[cells], self.write_op[cells] = ids, self._number(op)
        self.written_at[cells] = threads.clock
        if ((winners := self.writer[cells]) != ids).any():
            self._report(threads, touch, differs(), "writes", winners, was_write=True)
        if under_way:
            self.written_at[cells] = _UNDER_WAY

    def land(self, threads: Threads, cells: Any) -> None:
        self.written_at[cells] = threads.clock
