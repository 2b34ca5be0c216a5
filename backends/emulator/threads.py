"""The threads that the GPU executor runs at once, and what their barriers have ordered."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsInt

import numpy as np

from xtir.dialects.executor.operations import Array
from xtir.dialects.gpux import WARP_SIZE

Mask = Array | None
"""For each thread, whether it takes part. None stands for all."""


def both(first: Array, second: Mask) -> Array:
    """The threads that are in both."""
    if second is None:
        return first
    return first & second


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
        self.warps = self.stride // WARP_SIZE
        """In a block."""
        self.count = self.blocks * self.stride
        self.first = blocks.start * self.stride
        self.ids = np.arange(self.first, self.first + self.count)
        self.home = np.arange(self.count) // self.stride
        """Of each thread, its block among these."""
        self.lanes = self.ids % WARP_SIZE
        self.exists = self.ids % self.stride < math.prod(block)
        self.clock = 0
        """It moves on at each barrier and fence."""
        self.known = np.zeros((self.blocks, self.warps, self.warps), np.int32)
        """What warp `b` of a block did before the time `known[block, a, b]` is ordered before warp `a`."""
        self.settled = 0
        """Within a block, all that was done before this time is ordered before all that is to come."""
        self.fenced_at = np.zeros(self.blocks, np.int32)
        """When each block last had a fence for the asynchronous proxy."""

    def special_register(self, name: str) -> Array | None:
        """None if it is not one that the executor knows."""
        kind, _, axis = name.partition(".")
        place = "xyz".find(axis)
        if kind == "%tid":
            values = self.ids % self.stride // math.prod(self.block[:place]) % self.block[place]
        elif kind == "%ctaid":
            values = self.ids // self.stride // math.prod(self.grid[:place]) % self.grid[place]
        elif kind == "%ntid":
            values = np.array([self.block[place]])
        elif kind == "%nctaid":
            values = np.array([self.grid[place]])
        elif kind == "%laneid":
            values = self.lanes
        elif kind == "%globaltimer":
            values = np.array([self.clock])
        elif kind == "WARP_SZ":
            values = np.array([WARP_SIZE])
        else:
            return None
        if (values == values[0]).all():
            values = values[:1]
        return values.astype(np.uint32)

    def describe(self, thread: SupportsInt) -> str:
        block, inner = divmod(int(thread), self.stride)
        return f"thread {_coordinates(inner, self.block)} of block {_coordinates(block, self.grid)}"

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def pass_block_barrier(self, blocks: Array) -> None:
        self.known[blocks] = self.tick()
        self.settled = self.clock if blocks.all() else int(self.known.min())

    def pass_warp_barrier(self, warps: Array) -> None:
        block, warp = np.divmod(np.flatnonzero(warps), self.warps)
        self.known[block, warp, warp] = self.tick()

    def ordered(self, earlier: Array, time: Array, later: Array) -> Array:
        """Whether what the threads `earlier` did at `time` comes before what the threads `later` do now."""
        same_block = earlier // self.stride == later // self.stride
        by_warp = self.known.reshape(-1, self.warps)
        known = by_warp[(later - self.first) // WARP_SIZE, earlier % self.stride // WARP_SIZE]
        return (earlier == later) | (same_block & (time < known))
