"""A compiled kernel of a GPU, and the limits on its launch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from xtir.backends.runtime.failures import FailureRecord
from xtir.dialects.core.indexed import ExprsAttr, position
from xtir.dialects.support.errors import ExecutionError
from xtir.dialects.support.target import Target

_LONGEST_AXES = {
    0: ("blockIdx.x", 2**31 - 1),
    1: ("blockIdx.y", 65535),
    2: ("blockIdx.z", 65535),
    5: ("threadIdx.z", 64),
}
"""By their places among the sizes of a launch."""


def exceeded_limit(sizes: Sequence[int | None], target: Target) -> str | None:
    """Of the grid, the block and the bytes of shared memory, what is known and too large."""
    for place, (axis, most) in _LONGEST_AXES.items():
        if (size := sizes[place] or 0) > most:
            return f"{size} iterations on {axis}, and a GPU has {most}; split the loop, or bind it to .x"
    threads = math.prod(size or 1 for size in sizes[3:6])
    if threads > (most := target.max_num_threads):
        return f"{threads} threads in a block, and the target allows {most}; bind shorter loops to threadIdx"
    shared = sizes[6] or 0
    if shared > (most := target.max_shared_memory_per_block):
        return f"{shared} bytes of shared memory, and the target allows {most}; use smaller tiles"
    return None


@dataclass(eq=False)
class DeviceKernel(ABC):
    name: str
    symbol: str
    target: Target
    launch: ExprsAttr
    """The grid, the block, the bytes of shared memory and any sizes of its back end, by the arguments."""
    failures: list[FailureRecord]
    stand_in: DeviceKernel | None = None
    """What the GPU executor runs in its place, if it has no PTX of its own. An artifact does not keep it."""

    @abstractmethod
    def code(self) -> dict[str, Any]:
        """What an artifact keeps for the kernel's back end, as values of JSON."""

    def sizes(self, arguments: Sequence[object]) -> list[int]:
        """Those of one launch."""
        known = {position(n): value for n, value in enumerate(arguments) if isinstance(value, int)}
        sizes = [size.evaluate(known) for size in self.launch.data]
        is_empty = min(sizes[:6]) <= 0
        if not is_empty and (problem := exceeded_limit(sizes, self.target)) is not None:
            raise ExecutionError(f"at these sizes, {self.name} needs {problem}")
        return sizes


@dataclass(eq=False)
class StoredKernel(DeviceKernel):
    """One from an artifact, until its back end loads it."""

    stored: dict[str, Any] = field(default_factory=dict)

    def code(self) -> dict[str, Any]:
        return self.stored
