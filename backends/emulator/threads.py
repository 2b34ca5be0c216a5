"""The threads that the GPU executor runs at once, and what their barriers have ordered."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xtir.dialects.tirx.intrinsics import WARP_SIZE


class Threads:
    """Some blocks of a grid, each filled up to whole warps. A thread's id counts through the whole grid."""

    def __init__(self, grid: Sequence[int], block: Sequence[int], blocks: range) -> None:
        self.grid, self.block, self.blocks = grid, block, len(blocks)
        self.stride = padded_size(block)
        self.count, self.first = self.blocks * self.stride, blocks.start * self.stride
        self.ids = np.arange(self.first, self.first + self.count)
        self.home = np.arange(self.count) // self.stride
        """Of each thread, its block among these."""
        self.exists = self.ids % self.stride < math.prod(block)
        self.clock = 0
        self._block_time = np.zeros(self.blocks, np.int32)
        self._warp_time = np.zeros(self.count // WARP_SIZE, np.int32)
        self.settled = 0
        """Within a block, all that was done before this time is ordered before all that is to come."""

    def register(self, axis: str) -> Any:
        numbers, sizes = (
            (self.ids // self.stride, self.grid) if axis[0] == "b" else (self.ids % self.stride, self.block)
        )
        place = "xyz".index(axis[-1])
        values = (numbers // math.prod(sizes[:place]) % sizes[place]).astype(np.int32)
        return values[:1] if (values == values[0]).all() else values

    def describe(self, thread: Any) -> str:
        def coordinates(number: int, sizes: Sequence[int]) -> tuple[int, ...]:
            return tuple(int(number) // math.prod(sizes[:axis]) % sizes[axis] for axis in range(3))

        block, inner = divmod(thread, self.stride)
        return f"thread {coordinates(inner, self.block)} of block {coordinates(block, self.grid)}"

    def pass_barrier(self, blocks: Any = None, warps: Any = None) -> None:
        self.clock += 1
        if blocks is None:
            self._warp_time[warps] = self.clock
        else:
            self._block_time[blocks] = self.clock
            self.settled = int(self._block_time.min())

    def ordered(self, earlier: Any, time: Any, later: Any) -> Any:
        """Whether what the threads `earlier` did at `time` comes before what the threads `later` do now."""
        own = later - self.first
        by_block = (earlier // self.stride == later // self.stride) & (
            time < self._block_time[self.home[own]]
        )
        by_warp = (earlier >> 5 == later >> 5) & (time < self._warp_time[own >> 5])
        return (earlier == later) | by_block | by_warp


def padded_size(block: Sequence[int]) -> int:
    return -(-math.prod(block) // WARP_SIZE) * WARP_SIZE
