"""Remembers who last read and wrote each cell of a buffer, and reports accesses that nothing orders."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xtir.backends.emulator.instructions import Instruction
from xtir.backends.emulator.threads import Threads
from xtir.dialects.executor.operations import Array
from xtir.dialects.support.errors import RaceError, quote

_NEVER = 2**31 - 2
"""The time of a cell that has not been written."""
_UNDER_WAY = 2**31 - 1
"""The time of one that a copy has yet to reach."""
_MOST_UNRECORDED = 256


class Touch(NamedTuple):
    """Each of `cells` by the thread beside it in `ids`, which rise."""

    instruction: Instruction
    cells: Array
    ids: Array


class History:
    """For the reads it keeps the lowest and the highest thread since they were last ordered."""

    def __init__(self, name: str, cells: int, grain: int, period: int | None) -> None:
        """With a `period`, each block has that many cells of its own."""
        self.name = name
        self.grain = grain
        self.period = period
        self.writer = np.full(cells, -1, np.int64)
        self.written_at = np.full(cells, _NEVER, np.int32)
        self.written_by = np.zeros(cells, np.int32)
        self.low = np.full(cells, -1, np.int64)
        self.high = np.full(cells, -1, np.int64)
        self.read_at = np.zeros(cells, np.int32)
        self.read_by = np.zeros(cells, np.int32)
        self._instructions: dict[Instruction, int] = {}
        self._unrecorded: list[Touch] = []
        """Reads of shared memory, most of which a barrier orders before any write comes."""
        self._last_read = -1

    def refine(self, threads: Threads, grain: int) -> None:
        """Cut the cells into smaller ones."""
        self.record_reads(threads)
        parts = self.grain // grain
        self.grain = grain
        if self.period is not None:
            self.period *= parts
        for name in ("writer", "written_at", "written_by", "low", "high", "read_at", "read_by"):
            setattr(self, name, np.repeat(getattr(self, name), parts))

    def was_written(self, cells: Array) -> Array:
        return self.written_at[cells] != _NEVER

    def _number(self, instruction: Instruction) -> int:
        return self._instructions.setdefault(instruction, len(self._instructions))

    def _report(
        self, threads: Threads, touch: Touch, wrong: Array, verb: str, earlier: Array, was_write: bool
    ) -> None:
        if not wrong.any():
            return
        first = wrong.argmax()
        cell = touch.cells[first]
        thread = touch.ids[first]
        other = earlier[first]
        did = "wrote" if was_write else "read"
        if was_write and self.written_at[cell] == _UNDER_WAY:
            did = "is still copying to"
            lack = "a wait for that copy is missing"
        elif other // threads.stride == thread // threads.stride:
            lack = "no barrier stands between them"
        else:
            lack = "blocks run in any order"
        byte = cell % (self.period or len(self.writer)) * self.grain
        access = f"{threads.describe(thread)} {verb} byte {byte} of {self.name}"
        message = f"race: {access}, which {threads.describe(other)} {did}; {lack}"
        others = self.written_by if was_write else self.read_by
        if line := quote(list(self._instructions)[others[cell]].location):
            message += f"\n  The other access: {line}"
        raise RaceError(message, touch.instruction.location)

    def _check_writes(self, threads: Threads, touch: Touch, verb: str) -> Array | None:
        """Returns which cells were never written, or None if there are none."""
        times = self.written_at[touch.cells]
        if self.period is not None and times.max() < threads.settled:
            return None
        fresh = times == _NEVER
        if not fresh.all():
            writers = self.writer[touch.cells]
            wrong = (times == _UNDER_WAY) | ~(fresh | threads.ordered(writers, times, touch.ids))
            self._report(threads, touch, wrong, verb, writers, was_write=True)
        return fresh

    def _check_reads(self, threads: Threads, touch: Touch) -> None:
        unordered_from = 0 if self.period is None else threads.settled
        if self._last_read < unordered_from:
            return
        for readers in (self.low[touch.cells], self.high[touch.cells]):
            wrong = (readers >= 0) & ~threads.ordered(readers, self.read_at[touch.cells], touch.ids)
            self._report(threads, touch, wrong, "writes", readers, was_write=False)

    def read(self, threads: Threads, touch: Touch) -> Array | None:
        """Returns as `_check_writes` does."""
        fresh = self._check_writes(threads, touch, "reads")
        self._unrecorded.append(touch)
        if self.period is None or len(self._unrecorded) > _MOST_UNRECORDED:
            self.record_reads(threads)
        return fresh

    def _record_read(self, threads: Threads, touch: Touch) -> None:
        instruction, cells, ids = touch
        low = self.low[cells]
        high = self.high[cells]
        times = self.read_at[cells]
        stale = (low < 0) | (threads.ordered(low, times, ids) & threads.ordered(high, times, ids))
        self.low[cells[stale]] = np.iinfo(np.int64).max
        self.high[cells[stale]] = -1
        # A cell may be stale for one of its readers and not for another.
        self.low[cells[~stale]] = low[~stale]
        self.high[cells[~stale]] = high[~stale]
        np.minimum.at(self.low, cells, ids)
        np.maximum.at(self.high, cells, ids)
        self.read_at[cells] = threads.clock
        self.read_by[cells] = self._number(instruction)
        self._last_read = threads.clock

    def record_reads(self, threads: Threads, all_ordered: bool = False) -> None:
        """Before each barrier, which with `all_ordered` every block passes."""
        if not all_ordered:
            for touch in self._unrecorded:
                self._record_read(threads, touch)
        self._unrecorded.clear()

    def write(self, threads: Threads, touch: Touch, differs: Callable[[], Array], under_way: bool) -> None:
        """`differs` tells which threads' values did not stay. Equal values at once are no race."""
        instruction, cells, ids = touch
        self._check_writes(threads, touch, "writes")
        self.record_reads(threads)
        self._check_reads(threads, touch)
        self.writer[cells] = ids
        self.written_by[cells] = self._number(instruction)
        self.written_at[cells] = threads.clock
        winners = self.writer[cells]
        if (winners != ids).any():
            self._report(threads, touch, differs(), "writes", winners, was_write=True)
        if under_way:
            self.written_at[cells] = _UNDER_WAY

    def land(self, threads: Threads, cells: Array, witness: int | None) -> None:
        """A copy has arrived. If it was a bulk copy, it counts as a write of the thread that saw that."""
        self.written_at[cells] = threads.clock
        if witness is not None:
            self.writer[cells] = witness

    def first_unfenced(self, threads: Threads, touch: Touch) -> Instruction | None:
        """A write to one of the cells, if any, that the asynchronous proxy may not see yet."""
        fenced_at = threads.fenced_at[threads.home[touch.ids - threads.first]]
        is_recent = self.written_at[touch.cells] >= fenced_at
        instructions = list(self._instructions)
        for number in np.unique(self.written_by[touch.cells[is_recent]]):
            if not instructions[number].has("bulk"):
                return instructions[number]
        return None
