"""The analytical cost of a schedule on a GPU: issued instructions, occupancy, and sectors of global memory.

Its constants are an A100's published ones. No measurement has checked it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from xtir.dialects import buffers
from xtir.dialects.target import Target
from xtir.dialects.tirx.annotations import WARP_TILE
from xtir.dialects.tirx.intrinsics import BLOCK_AXES, THREAD_AXES, WARP_SIZE
from xtir.schedule.dlight.gpu.scheduler import MULTIPROCESSORS
from xtir.schedule.search.geometry import Estimate, Level, NestBody, Stream

CYCLE = 1 / 1.4e9
_WARPS_A_CYCLE = 2
THREADS_AT_ONCE = MULTIPROCESSORS * _WARPS_A_CYCLE * WARP_SIZE
TENSOR_SPEEDUP = 16
_MOST_WARPS, _MOST_BLOCKS, _REGISTERS, _MOST_OWN_REGISTERS = 64, 32, 65536, 255
_BUSY_WARPS = 12
"""So many warps on a multiprocessor hide its latencies."""
_SECTOR, _CACHE_BYTES_A_CYCLE, _MEMORY_BYTES_A_CYCLE = 32, 3000, 1100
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


def _kernel(bodies: Sequence[NestBody], target: Target, totals: Counter[str]) -> float:
    """The cycles of all its launches. `totals` receives the features."""
    extents, held, unique = Counter[str](), dict[object, float](), dict[object, float]()
    for loop in (loop for body in bodies for loop in body.loops if _is_bound(loop)):
        extents[loop.axis] = max(extents[loop.axis], loop.size)
    blocks, threads = (math.prod(extents[a] or 1 for a in axes) for axes in (BLOCK_AXES, THREAD_AXES))
    first = next((n for n, loop in enumerate(bodies[0].loops) if _is_bound(loop)), 0)
    launches, warps = math.prod(loop.size for loop in bodies[0].loops[:first]), -(-threads // WARP_SIZE)
    issued = sectors = 0.0
    for body in bodies:
        own = [1 if _is_bound(loop) or n < first else loop.size for n, loop in enumerate(body.loops)]
        lanes = min(math.prod(loop.size for loop in body.loops if loop.kind == "vectorized"), 16)
        on_cores = any(loop.op is not None and WARP_TILE in loop.op.attributes for loop in body.loops)
        times = math.prod(own) / (WARP_SIZE if on_cores else 1)
        issued += times * (body.arithmetic + body.conditions) / (TENSOR_SPEEDUP if on_cores else 1)
        rolled = max(
            (n for n, loop in enumerate(body.loops) if loop.kind == "serial" and own[n] > 1), default=-1
        )
        issued += math.prod(own[: rolled + 1]) / (WARP_SIZE if on_cores else 1) * (not on_cores)
        for stream in body.streams:
            scope, all_sizes = buffers.scope_of(stream.buffer), [loop.size for loop in body.loops]
            repeats = math.prod(n for n, s in list(zip(own, stream.strides))[rolled + 1 :] if not s)
            requests = times / repeats / (lanes if any(stream.strides[rolled + 1 :]) else 1)
            if buffers.is_shared(stream.buffer):
                wide = [
                    n if loop.axis in THREAD_AXES else size
                    for loop, n, size in zip(body.loops, all_sizes, own)
                ]
                held[stream.buffer] = max(held.get(stream.buffer, 0), stream.footprint(wide, 0).bytes)
                issued += 2 * requests
            elif scope != "global" or stream.home:
                size = stream.footprint(own, 0).bytes / (WARP_SIZE if on_cores else 1)
                held[stream.buffer, "own"] = max(held.get((stream.buffer, "own"), 0), size)
            else:
                issued += 2 * requests
                sectors += requests * (lanes * 4 if on_cores else _sectors(body, stream, extents, lanes))
                unique[stream.buffer] = max(
                    unique.get(stream.buffer, 0), stream.footprint(all_sizes, first).bytes
                )
    shared = sum(size for key, size in held.items() if not isinstance(key, tuple))
    registers = 24 + (sum(held.values()) - shared) / 4
    if threads > target.max_num_threads or shared > target.max_shared_memory_per_block:
        return math.inf
    room = (
        _REGISTERS // (min(registers, _MOST_OWN_REGISTERS) * warps * WARP_SIZE),
        target.max_shared_memory_per_block // max(shared, 1),
    )
    share = -(-blocks // MULTIPROCESSORS)
    resident = max(min(*room, _MOST_WARPS // warps, _MOST_BLOCKS, share), 1) * warps
    busy = min(resident / _BUSY_WARPS, 1) ** 0.5
    core = (
        issued * warps * share / min(_WARPS_A_CYCLE, resident) * max(registers / _MOST_OWN_REGISTERS, 1) ** 2
    )
    moved = sectors * warps * _SECTOR
    memory = max(
        moved * share * MULTIPROCESSORS / _CACHE_BYTES_A_CYCLE, sum(unique.values()) / _MEMORY_BYTES_A_CYCLE
    )
    cycles = launches * (math.hypot(core, memory) / busy + _LAUNCH_CYCLES)
    figures = {
        "core": core * launches / cycles, "memory": memory * launches / cycles,
        "occupancy": resident / _MOST_WARPS, "registers": registers, "shared": shared,
        "coalescing": min(sum(unique.values()) / max(moved * blocks, 1), 1),
        "threads": threads, "blocks": blocks,
    }  # fmt: skip
    for name, value in figures.items():
        totals[name] += value * cycles  # pyright: ignore[reportArgumentType]
    return cycles


def estimate(bodies: Sequence[NestBody], target: Target) -> Estimate:
    kernels: dict[object, list[NestBody]] = {}
    for body in bodies:
        kernels.setdefault(next(filter(_is_bound, body.loops), body), []).append(body)
    totals = Counter[str]()
    cycles = sum(_kernel(own, target, totals) for own in kernels.values()) + 1
    features = {name: total / cycles for name, total in totals.items()}
    return Estimate(cycles * CYCLE, features | {"kernels": len(kernels)})
