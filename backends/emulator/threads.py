"""The threads that the GPU executor runs at once, and what their barriers have ordered."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsInt

import numpy as np

from xtir.dialects.executor.operations import Array
from xtir.dialects.gpux import BLOCK_AXES, WARP_SIZE

Mask = Array | None
"""For each thread, whether it takes part. None stands for all."""


def padded_size(block: Sequence[int]) -> int:
    return math.ceil(math.prod(block) / WARP_SIZE) * WARP_SIZE


def _coordinates(number: int, sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(number // math.prod(sizes[:axis]) % sizes[axis] for axis in range(3))


class Threads:
    """Some blocks of a grid, each filled up to whole warps. A thread's id counts through the whole grid."""

    def __init__(self, grid: Sequence[int], block: Sequence[int], blocks: range) -> None:
        self.grid = grid
        self.block = block
        self.blocks = len(blocks)
        self.stride = padded_size(block)
        self.count = self.blocks * self.stride
        self.first = blocks.start * self.stride
        self.ids = np.arange(self.first, self.first + self.count)
        self.home = np.arange(self.count) // self.stride
        """Of each thread, its block among these."""
        self.exists = self.ids % self.stride < math.prod(block)
        self.clock = 0
        """How many barriers have been passed."""
        self._block_time = np.zeros(self.blocks, np.int32)
        self._warp_time = np.zeros(self.count // WARP_SIZE, np.int32)
        self.settled = 0
        """Within a block, all that was done before this time is ordered before all that is to come."""

    def register(self, axis: str) -> Array:
        if axis in BLOCK_AXES:
            numbers = self.ids // self.stride
            sizes = self.grid
        else:
            numbers = self.ids % self.stride
            sizes = self.block
        place = "xyz".index(axis[-1])
        values = (numbers // math.prod(sizes[:place]) % sizes[place]).astype(np.int32)
        if (values == values[0]).all():
            return values[:1]
        return values

    def describe(self, thread: SupportsInt) -> str:
        block, inner = divmod(int(thread), self.stride)
        return f"thread {_coordinates(inner, self.block)} of block {_coordinates(block, self.grid)}"

    def pass_block_barrier(self, blocks: Array) -> None:
        self.clock += 1
        self._block_time[blocks] = self.clock
        self.settled = int(self._block_time.min())

    def pass_warp_barrier(self, warps: Array) -> None:
        self.clock += 1
        self._warp_time[warps] = self.clock

    def ordered(self, earlier: Array, time: Array, later: Array) -> Array:
        """Whether what the threads `earlier` did at `time` comes before what the threads `later` do now."""
        own = later - self.first
        same_block = earlier // self.stride == later // self.stride
        same_warp = earlier // WARP_SIZE == later // WARP_SIZE
        by_block = same_block & (time < self._block_time[self.home[own]])
        by_warp = same_warp & (time < self._warp_time[own // WARP_SIZE])
        return (earlier == later) | by_block | by_warp
