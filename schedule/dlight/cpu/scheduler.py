"""The small steps that all CPU strategies share."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xtir.dialects.index.integers import ceil_div, next_power_of_two
from xtir.dialects.sched.handles import LoopRV
from xtir.dialects.support.target import Target
from xtir.dialects.tirx.annotations import PREFETCH_NEXT
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.dlight.scheduler import Scheduler
from xtir.schedule.dlight.strides import estimate

PARALLEL_CYCLES = 12_000
"""Less work than this is done before the other threads have arrived."""
CACHED_BYTES = 12 << 20
"""An array that is larger comes from main memory, on most machines."""
_TASKS_PER_CORE = 8
_CLEARLY = 8


class CPUScheduler(Scheduler):
    def __init__(self, sch: Schedule, target: Target, choices: Choices) -> None:
        super().__init__(sch, target, target.vector_bytes, choices)
        self.cores = target.num_cores

    def spread(self, loops: Sequence[LoopRV], cycles: float) -> list[LoopRV]:
        """Run enough of the outer of `loops` in parallel, if the work is worth it. Returns the new nest.

        A symbolic size may turn out to be far longer than it is planned for.
        """
        taken = 0
        is_symbolic = any(self.sch.op_of(loop).extent.terms for loop in loops)
        if loops and cycles * (_CLEARLY if is_symbolic else 1) >= PARALLEL_CYCLES:
            taken = 1
            while taken < len(loops) and not self._suffice(loops[:taken], cycles):
                taken += 1
        if cycles * _CLEARLY > PARALLEL_CYCLES:
            fewest = 1 if cycles > _CLEARLY * PARALLEL_CYCLES else 0
            taken = self.choose("parallel_loops", taken, range(fewest, len(loops) + 1))
        if not taken:
            return list(loops)
        return [*self.share(loops[:taken]), *loops[taken:]]

    def share(self, loops: Sequence[LoopRV]) -> list[LoopRV]:
        """Run all of `loops` in parallel. Lowering fuses those of symbolic length, after all the proofs."""
        static = not any(self.sch.op_of(loop).extent.terms for loop in loops)
        tasks = [self.fuse(loops)] if static else list(loops)
        self._marks += [(self.sch.parallel, loop) for loop in tasks]
        return tasks

    def _suffice(self, loops: Sequence[LoopRV], cycles: float) -> bool:
        """A symbolic size may turn out to be one, but then the work may be too little to share."""
        extents = [self.sch.op_of(loop).extent for loop in loops]
        if cycles < PARALLEL_CYCLES * math.prod(estimate(extent) for extent in extents if extent.terms):
            return True
        tasks = math.prod(extent.constant or 1 for extent in extents)
        return tasks >= self.cores * _TASKS_PER_CORE or (tasks > 1 and tasks % self.cores == 0)

    @staticmethod
    def widths(lanes: int, size: int) -> list[int]:
        """What a search may try as the length of a vectorized loop that is cut from one of `size`."""
        return [lanes << n for n in range(4) if lanes << n < 2 * size]

    def vectorize(self, loop: LoopRV, lanes: int) -> None:
        """Make whole vectors of a short loop. Lowering would round its length up to a power of two."""
        size = self.size(loop)
        if size > lanes and next_power_of_two(size) - size >= lanes:
            vectors, loop = self.sch.split(loop, [None, lanes])
            self.unroll(vectors)
        self._marks.append((self.sch.vectorize, loop))

    def prefetch_next(self, loop: LoopRV, what: int | str = 1) -> None:
        self._marks.append((lambda loop: self.sch.annotate(loop, PREFETCH_NEXT, what), loop))


def even_tile(extent: int, wanted: int, multiple: int = 1) -> int:
    """A tile size near `wanted` that divides `extent` if one does, or leaves the last tile nearly full."""
    units = ceil_div(extent, multiple)
    goal = max(wanted // multiple, 1)
    for size in range(goal, goal // 2, -1):
        if units % size == 0:
            return multiple * size
    tiles = ceil_div(units, goal)
    return multiple * ceil_div(units, tiles)
