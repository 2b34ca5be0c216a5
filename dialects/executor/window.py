"""A buffer of the reference executor."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Operation

from xtir.dialects.executor.operations import Array, Numbers
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import BoundsError

_UNDEFINED_BYTE = 0xFB
"""Fills a new buffer, so that a result that depends on an unwritten element stands out."""


@dataclass
class Window:
    """An array, or a view's origin in the array that it is part of."""

    array: Array
    name: str
    origin: Sequence[Numbers]
    copies: dict[Hashable, Window] = field(default_factory=dict)

    @staticmethod
    def whole(array: Array, name: str) -> Window:
        return Window(array, name, [0] * array.ndim)

    @staticmethod
    def unwritten(shape: Sequence[int], dtype: DType, name: str) -> Window:
        byte = 1 if dtype.kind == "bool" else _UNDEFINED_BYTE
        memory = np.full(math.prod(shape) * dtype.bytes, byte, np.uint8)
        return Window.whole(memory.view(dtype.numpy).reshape(shape), name)

    def of_thread(self, thread: Hashable, written: bool) -> Window:
        """The buffer as a launched thread sees it, which has a copy from when it may first write."""
        if written and thread not in self.copies:
            self.copies[thread] = Window(self.array.copy(), self.name, self.origin)
        return self.copies.get(thread, self)

    def locate(self, indices: Sequence[Numbers]) -> list[Numbers]:
        """Where an element lies in the array."""
        dropped = len(self.origin) - len(indices)
        moved = [start + index for start, index in zip(self.origin[dropped:], indices)]
        return [*self.origin[:dropped], *moved]

    def offset(self, indices: Sequence[Numbers]) -> int:
        """How many elements of the array lie before this one."""
        offset = 0
        for index, extent in zip(self.locate(indices), self.array.shape):
            offset = offset * extent + int(index)
        return offset

    def require_inside(self, offsets: Array, op: Operation) -> None:
        outside = offsets[(offsets < 0) | (offsets >= self.array.size)]
        if outside.size:
            raise BoundsError(f"offset {outside[0]} is out of bounds for {self.name}", op)

    def elements(self, offsets: Array, op: Operation) -> Array:
        """Those of the whole array at some offsets."""
        self.require_inside(offsets, op)
        return self.array.reshape(-1)[offsets]
