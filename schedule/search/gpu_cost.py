"""The analytical cost of a schedule on a GPU: issued instructions, occupancy, and sectors of global memory.

Its constants are an A100's published ones. No measurement has checked it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from xdsl.ir import SSAValue

from xtir.dialects.core import buffers
from xtir.dialects.index.integers import ceil_div
from xtir.dialects.support.target import Target
from xtir.dialects.tirx.annotations import WARP_TILE
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, THREAD_AXES, WARP_SIZE
from xtir.schedule.dlight.gpu.scheduler import MULTIPROCESSORS
from xtir.schedule.search.geometry import Estimate, Level, NestBody, Stream

CYCLE = 1 / 1.4e9
_WARPS_A_CYCLE = 2
THREADS_AT_ONCE = MULTIPROCESSORS * _WARPS_A_CYCLE * WARP_SIZE
TENSOR_SPEEDUP = 16
_MOST_WARPS = 64
_MOST_BLOCKS = 32
_REGISTERS = 65536
_MOST_OWN_REGISTERS = 255
_REGISTERS_FOR_INDICES = 24
_BUSY_WARPS = 12
"""So many warps on a multiprocessor hide its latencies."""
_SECTOR = 32
_CACHE_BYTES_A_CYCLE = 3000
_MEMORY_BYTES_A_CYCLE = 1100
_LAUNCH_CYCLES = 4000


def _is_bound(loop: Level) -> bool:
    return loop.axis in BLOCK_AXES or loop.axis in THREAD_AXES


def _sectors(body: NestBody, stream: Stream, extents: Counter[str], lanes: int) -> int:
    """How many one warp touches in one instruction."""
    strides = {loop.axis: stride for loop, stride in zip(body.loops, stream.strides)}
    step = next((s for loop, s in zip(body.loops, stream.strides) if loop.kind == "vectorized"), 0)
    places = [lane * step for lane in range(lanes)]
    for axis in THREAD_AXES:
        count = min(extents[axis] or 1, max(WARP_SIZE * lanes // len(places), 1))
        places = [place + n * strides.get(axis, 0) for n in range(count) for place in places]
    return len({place * stream.width // _SECTOR for place in places})


def _keep_largest(sizes: dict[SSAValue, float], stream: Stream, size: float) -> None:
    sizes[stream.buffer] = max(sizes.get(stream.buffer, 0), size)


class _KernelWork:
    """What the nests of one kernel do and hold, in one launch."""

    def __init__(self, bodies: Sequence[NestBody]) -> None:
        self.extents = Counter[str]()
        for body in bodies:
            for loop in filter(_is_bound, body.loops):
                self.extents[loop.axis] = max(self.extents[loop.axis], loop.size)
        self.blocks = math.prod(self.extents[axis] or 1 for axis in BLOCK_AXES)
        self.threads = math.prod(self.extents[axis] or 1 for axis in THREAD_AXES)
        loops = bodies[0].loops
        self.host_loops = next((n for n, loop in enumerate(loops) if _is_bound(loop)), 0)
        self.launches = math.prod(loop.size for loop in loops[: self.host_loops])
        self.issued = 0.0
        self.sectors = 0.0
        """The instructions of one warp, and what they touch of global memory."""
        self.shared_bytes: dict[SSAValue, float] = {}
        self.own_bytes: dict[SSAValue, float] = {}
        self.global_bytes: dict[SSAValue, float] = {}
        """By buffer: what a block holds, what a thread holds, and what the whole launch touches."""
        for body in bodies:
            self._add(body)

    def _add(self, body: NestBody) -> None:
        own = [
            1 if _is_bound(loop) or n < self.host_loops else loop.size for n, loop in enumerate(body.loops)
        ]
        lanes = min(math.prod(loop.size for loop in body.loops if loop.kind == "vectorized"), 16)
        rolled = [n for n, loop in enumerate(body.loops) if loop.kind == "serial" and own[n] > 1]
        first_unrolled = max(rolled, default=-1) + 1
        on_tensor_cores = any(loop.op is not None and WARP_TILE in loop.op.attributes for loop in body.loops)
        sharers = WARP_SIZE if on_tensor_cores else 1
        times = math.prod(own) / sharers
        instructions = times * (body.arithmetic + body.conditions)
        if on_tensor_cores:
            self.issued += instructions / TENSOR_SPEEDUP
        else:
            self.issued += instructions + math.prod(own[:first_unrolled])

        for stream in body.streams:
            strides = stream.strides[first_unrolled:]
            requests = times / math.prod(
                size for size, stride in zip(own[first_unrolled:], strides) if not stride
            )
            if any(strides):
                requests /= lanes
            if buffers.is_shared(stream.buffer):
                of_block = [
                    loop.size if loop.axis in THREAD_AXES else size for loop, size in zip(body.loops, own)
                ]
                _keep_largest(self.shared_bytes, stream, stream.footprint(of_block, 0).bytes)
                self.issued += 2 * requests
            elif buffers.scope_of(stream.buffer) != "global" or stream.home:
                _keep_largest(self.own_bytes, stream, stream.footprint(own, 0).bytes / sharers)
            else:
                of_launch = [loop.size for loop in body.loops]
                _keep_largest(self.global_bytes, stream, stream.footprint(of_launch, self.host_loops).bytes)
                self.issued += 2 * requests
                each = lanes * 4 if on_tensor_cores else _sectors(body, stream, self.extents, lanes)
                self.sectors += requests * each


def _kernel(bodies: Sequence[NestBody], target: Target) -> tuple[float, dict[str, float]]:
    """The cycles of all its launches, and its features."""
    work = _KernelWork(bodies)
    shared = sum(work.shared_bytes.values())
    if work.threads > target.max_num_threads or shared > target.max_shared_memory_per_block:
        return math.inf, {}
    registers = _REGISTERS_FOR_INDICES + sum(work.own_bytes.values()) / 4
    warps = ceil_div(work.threads, WARP_SIZE)
    blocks_each = ceil_div(work.blocks, MULTIPROCESSORS)
    resident_blocks = min(
        _REGISTERS // (min(registers, _MOST_OWN_REGISTERS) * warps * WARP_SIZE),
        target.max_shared_memory_per_block // max(shared, 1),
        _MOST_WARPS // warps,
        _MOST_BLOCKS,
        blocks_each,
    )
    resident_warps = max(resident_blocks, 1) * warps
    busy = min(resident_warps / _BUSY_WARPS, 1) ** 0.5
    spilling = max(registers / _MOST_OWN_REGISTERS, 1) ** 2
    core = work.issued * warps * blocks_each / min(_WARPS_A_CYCLE, resident_warps) * spilling
    moved = work.sectors * warps * _SECTOR
    unique = sum(work.global_bytes.values())
    memory = max(moved * blocks_each * MULTIPROCESSORS / _CACHE_BYTES_A_CYCLE, unique / _MEMORY_BYTES_A_CYCLE)
    cycles = work.launches * (math.hypot(core, memory) / busy + _LAUNCH_CYCLES)
    return cycles, {
        "core": core * work.launches / cycles,
        "memory": memory * work.launches / cycles,
        "occupancy": resident_warps / _MOST_WARPS,
        "registers": registers,
        "shared": shared,
        "coalescing": min(unique / max(moved * work.blocks, 1), 1),
        "threads": work.threads,
        "blocks": work.blocks,
    }


def estimate(bodies: Sequence[NestBody], target: Target) -> Estimate:
    """Each kernel counts in the features by its share of the time."""
    kernels: dict[object, list[NestBody]] = {}
    for body in bodies:
        kernels.setdefault(next(filter(_is_bound, body.loops), body), []).append(body)
    costs = [_kernel(own, target) for own in kernels.values()]
    total = sum(cycles for cycles, _ in costs) + 1
    features: dict[str, float] = {}
    for cycles, own_features in costs:
        for name, value in own_features.items():
            features[name] = features.get(name, 0) + value * cycles / total
    return Estimate(total * CYCLE, features | {"kernels": len(kernels)})
