"""Emits the statements of a binary heap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xtir.script.ir_builder import tirx as T
from xtir.script.ir_builder.relax.algorithms.procedures import Buffer, Local, when
from xtir.script.ir_builder.tirx.expr import Operand, PrimExpr

Entry = Sequence[PrimExpr]
"""A value for each of a heap's buffers."""


def is_less(low: PrimExpr, high: PrimExpr) -> PrimExpr:
    """A NaN counts as the largest."""
    if low.type.is_float:
        return (low == low) & ~(high <= low)
    return low < high


@dataclass
class Heap:
    """Its entries lie along the last axis of some buffers, at `row`. The root precedes no other entry."""

    buffers: Sequence[Buffer]
    row: Sequence[Operand]
    precedes: Callable[[Entry, Entry], PrimExpr]

    def __getitem__(self, slot: Operand) -> Entry:
        return [T.bind(buffer[*self.row, slot]) for buffer in self.buffers]

    def __setitem__(self, slot: Operand, entry: Entry) -> None:
        for buffer, value in zip(self.buffers, entry):
            buffer[*self.row, slot] = value

    def sink(self, entry: Entry, start: Operand, size: PrimExpr) -> None:
        """Put `entry` in the place of the one at `start`, and move it down to where it belongs."""
        hole = Local("hole", start)
        with T.While(hole.value * 2 + 1 < size):
            left = T.bind(hole.value * 2 + 1)
            right = T.bind(T.min(left + 1, size - 1))
            child = T.bind(T.Select(self.precedes(self[left], self[right]), right, left))
            later = self[child]
            with when(~self.precedes(entry, later)):
                T.break_loop()
            self[hole.value] = later
            hole.value = child
        self[hole.value] = entry

    def arrange(self, size: PrimExpr) -> None:
        """Make a heap of the first `size` entries."""
        with T.serial(size // 2) as step:
            slot = size // 2 - 1 - step
            self.sink(self[slot], slot, size)

    def pop(self, size: PrimExpr) -> Entry:
        """Take the root out of a heap of `size` entries."""
        root = self[0]
        self.sink(self[size - 1], 0, size - 1)
        return root

    def sort(self, size: PrimExpr) -> None:
        """Turn the heap into a list in which each entry precedes the next."""
        with T.serial(size) as step:
            self[size - 1 - step] = self.pop(size - step)
