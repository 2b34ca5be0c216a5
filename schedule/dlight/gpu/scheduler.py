"""The small steps that all GPU strategies share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xtir.dialects import stir
from xtir.dialects.core import buffers
from xtir.dialects.index import ZERO, Expr, Facts, Var, const, simplify
from xtir.dialects.index.expr import product
from xtir.dialects.index.integers import power_of_two
from xtir.dialects.kernels.rewriting import enclosing
from xtir.dialects.sched.handles import LoopRV
from xtir.dialects.support.target import Target
from xtir.dialects.tirx.annotations import IF_ALIGNED
from xtir.dialects.tirx.intrinsics import BLOCK_AXES
from xtir.passes.analysis.accesses import Access
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.choices import Choices, live
from xtir.schedule.dlight.scheduler import Scheduler
from xtir.schedule.dlight.strides import IRREGULAR, Dim, Walk, estimate

VECTOR_BYTES = 16
MULTIPROCESSORS = 108
"""Those of an A100. A kernel wants at least as many blocks."""
_USUAL_THREADS = 256
_MOST_ALONG_Y = 65535
_MOST_UNROLLED = 16


def powers_of_two(least: int, most: float) -> list[int]:
    return [1 << n for n in range(power_of_two(most).bit_length()) if least <= 1 << n <= most]


def _distance(walk: Walk, access: Access, dim: Dim, iterations: int) -> int:
    """How far the first iterations of a loop move an access."""
    origin = {loop.var: ZERO for loop in walk.loops}
    first = walk.places[access].substitute(origin)
    later = walk.places[access].substitute(origin | {dim.loop.var: const(iterations)})
    return abs(estimate(later - first))


def period_of(walk: Walk, access: Access, dim: Dim) -> int:
    """How many neighbouring iterations use one element, as those of packed weights do."""
    if not dim.strides[access]:
        return dim.size
    periods = powers_of_two(1, dim.size)
    return next((period for period in periods if _distance(walk, access, dim, period)), 1)


def step_along(walk: Walk, access: Access, dim: Dim) -> int:
    """The stride of an access, or where its index is divided, the length of its first step."""
    if dim.strides[access] != IRREGULAR or access.loaded(access.indices):
        return abs(dim.strides[access])
    return max(_distance(walk, access, dim, period_of(walk, access, dim)), 1)


def main_input(walk: Walk) -> Access:
    """The largest. Packed words and their scales move with the same loops, so their buffers decide."""

    def size(access: Access) -> tuple[int, int]:
        if access.loaded(access.indices) and len(walk.inputs) > 1:
            return min(walk.footprint(access), elements(access)), 0
        return walk.footprint(access), elements(access)

    def elements(access: Access) -> int:
        return estimate(product(buffers.shape_of(access.buffer)))

    return max(walk.inputs or walk.accesses, key=size)


def ordered_steps(walk: Walk) -> list[Dim]:
    """The reduction's loops, in the order of its largest input."""
    main = main_input(walk)
    return sorted(walk.steps, key=lambda dim: -step_along(walk, main, dim))


def fusable(dims: list[Dim]) -> list[Dim]:
    """The last of `dims`, as far as their fused loop would be divided by constants alone."""
    symbolic = [number for number, dim in enumerate(dims) if not dim.static]
    return dims[max(symbolic, default=0) :]


def aligned_lanes(walk: Walk, access: Access, dim: Dim) -> int:
    """How many neighbouring iterations of `dim` make one aligned vector of `access`."""
    lanes = VECTOR_BYTES // buffers.dtype_of(access.buffer).bytes
    while lanes > 1:
        group = Var("group")
        lane = Var("lane")
        facts = Facts(access.facts.limits).assume([group.expr]).with_range(lane, ZERO, const(lanes))
        place: Expr = walk.places[access].substitute({dim.loop.var: group.expr * lanes + lane.expr})
        if (simplify(place, facts) - lane.expr).split_multiple(lanes)[1] == 0:
            break
        lanes //= 2
    return lanes


class GPUScheduler(Scheduler):
    def __init__(self, sch: Schedule, target: Target, choices: Choices) -> None:
        super().__init__(sch, target, VECTOR_BYTES, choices)
        self.most_threads = power_of_two(target.max_num_threads)
        self.usual_threads = min(self.most_threads, _USUAL_THREADS)

    def extent(self, loop: LoopRV) -> int | None:
        return self.sch.op_of(loop).extent.constant

    def read_index(self, access: Access) -> int:
        """The number by which the cache primitives know the buffer of an access, also after other steps."""
        block = enclosing(access.op, stir.BlockOp)
        assert block is not None
        return stir.block_buffers(block, "reads").index(access.op.buffer)

    def vectorize(self, loop: LoopRV) -> None:
        self._marks.append((self.sch.vectorize, loop))

    def only_if_aligned(self, loop: LoopRV) -> None:
        """The vectors of a loop lie in rows of symbolic length, which a call may find aligned or not."""
        self._marks.append((lambda loop: self.sch.annotate(loop, IF_ALIGNED, 1), loop))

    def unroll_short(self, loop: LoopRV) -> None:
        """Unroll all of a short loop, so that its buffers can be registers, and a few steps of a long one."""
        extent = self.extent(loop)
        if not extent or extent > _MOST_UNROLLED:
            _, loop = self.sch.split(loop, [None, 4])
        self.unroll(loop)

    def pipeline(self, loop: LoopRV, **marks: list[int]) -> None:
        for key, value in marks.items():
            self.sch.annotate(loop, f"software_pipeline_{key}", value)

    def bind_grid(self, loops: Sequence[LoopRV]) -> LoopRV:
        """Bind loops that stand around each other to `blockIdx`, and return the innermost."""
        moving = [loop for loop in loops if self.extent(loop) != 1] or [loops[-1]]
        inner_first = moving[::-1]
        symbolic_first = sorted(inner_first, key=lambda loop: self.extent(loop) is not None)
        if len(moving) <= 3 and all((self.extent(loop) or 0) <= _MOST_ALONG_Y for loop in symbolic_first[1:]):
            for loop, axis in zip(symbolic_first, BLOCK_AXES):
                self.sch.bind(loop, axis)
            return loops[-1]
        whole = self.fuse(loops)
        self.sch.bind(whole, BLOCK_AXES[0])
        return whole

    def share_out(
        self, loops: Sequence[LoopRV], threads: Mapping[str, int], lanes: int = 1
    ) -> tuple[LoopRV, LoopRV]:
        """Fuse loops and deal them out to the threads. Returns the loops of the rounds and the lanes."""
        rounds, *middle, vector = self.sch.split(
            self.fuse(loops), [None, *map(live, threads.values()), lanes]
        )
        for loop, axis in zip(middle, threads):
            self.sch.bind(loop, axis)
        return rounds, vector
