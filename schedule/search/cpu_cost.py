"""The analytical cost of a schedule on a CPU: what one core issues, and what it moves through each cache."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from xtir.dialects import buffers
from xtir.dialects.target import Target
from xtir.schedule.search.geometry import Estimate, Footprint, Level, NestBody, Stream

CYCLE = 1 / 3.5e9
PORTS = 2
_LATENCY = 4
_SHARED_CACHE = 16 << 20
_WIDEST_VECTORS = 8
_DECODED_OPS = 2000
_DISPATCH_CYCLES = 3000


class Weights(NamedTuple):
    """Cycles for each of these. Traffic is what misses a level of the cache, in lines and in runs.

    They are fitted on a Zen 5, by `benchmarks/search.py --suite fit`.
    """

    loads: float = 0.5
    stores: float = 2.2
    gathers: float = 5.4
    spills: float = 2.1
    iterations: float = 1.9
    loops: float = 2.1
    tests: float = 0.16
    decoding: float = 0.055
    lines1: float = 1.9
    runs1: float = 0.3
    lines2: float = 2.6
    runs2: float = 16
    lines3: float = 0.37
    runs3: float = 23


WEIGHTS = Weights()


def lanes_of(body: NestBody, target: Target) -> int:
    types = [buffers.dtype_of(stream.buffer) for stream in body.streams]
    return target.vector_bytes // max(max(dtype.bytes, 4 * dtype.is_float) for dtype in types)


Counts = defaultdict[str, float]


def _own_sizes(body: NestBody, cores: int) -> list[int]:
    """The iterations of each loop on the busiest core."""
    sizes, left = list[int](), cores
    for loop in body.loops:
        sizes.append(-(-loop.size // left) if loop.kind == "parallel" else loop.size)
        left = max(left // loop.size, 1) if loop.kind == "parallel" else left
    return sizes


def _issued(body: NestBody, sizes: Sequence[int], target: Target) -> Counts:
    """The innermost rolled loop repeats a tile of unrolled code. What it does not move is in registers."""
    lanes, loops = lanes_of(body, target), body.loops
    vector = next((n for n in reversed(range(len(loops))) if loops[n].kind == "vectorized"), None)
    counts = [-(-size // lanes) if n == vector else size for n, size in enumerate(sizes)]
    rolled = [
        n for n, loop in enumerate(loops) if loop.size > 1 and loop.kind not in ("unrolled", "vectorized")
    ]
    if vector is not None and counts[vector] > _WIDEST_VECTORS:
        rolled = sorted([*rolled, vector])
    inner = rolled[-1] if rolled else None
    tile = [n for n in range(len(loops)) if n not in rolled and (inner is None or n > inner or n == vector)]
    copies, total = math.prod(counts[n] for n in tile), math.prod(counts)
    turns = total // copies
    entries = turns / (1 if inner is None else counts[inner])
    found, live = Counts(float), list[int]()
    for stream in body.streams:
        distinct = math.prod(counts[n] for n in tile if stream.strides[n])
        stays = inner is not None and not stream.strides[inner]
        times, stride = (
            distinct * (entries if stays else turns),
            1 if vector is None else abs(stream.strides[vector]),
        )
        is_dense = stride <= 1 or (stream.home > 0 and stride == _least_stride(stream, sizes))
        if vector is not None and not (stream.regular[vector] and is_dense):
            turned = any(
                stream.strides[n] == 1 and sizes[n] >= 4 for n in range(len(loops))[-2:] if n != vector
            )
            each = (
                3
                if turned and not stream.writes
                else min(lanes, sizes[vector], stride + lanes * stream.writes)
            )
            found["gathers"] += times * each
        found["stores" if stream.writes else "loads"] += times
        if stays and stream.writes:
            found["latency"] = turns * _LATENCY * copies / distinct
            found["stores"] += distinct * turns * body.seeded
            found["spills"] += distinct
        elif distinct < copies and not stream.writes:
            live.append(distinct)
        if vector is not None and stream.writes and not stream.strides[vector]:
            found["gathers"] += times * 2 * math.log2(lanes)
    needed = found["spills"] + min(live, default=0) + 1
    found["spills"] = 2 * max(needed - target.vector_registers, 0) * turns
    found["arithmetic"] = body.arithmetic * total / PORTS
    found["iterations"], found["loops"] = turns, entries
    found["tests"] = (body.conditions + body.seeded) * total
    found["decoding"] = (
        total * (body.arithmetic + len(body.streams)) * (copies * body.arithmetic > _DECODED_OPS)
    )
    first = next((n for n, loop in enumerate(loops) if loop.kind == "parallel"), None)
    found["dispatches"] = 0 if first is None else math.prod(sizes[:first])
    return found


def _least_stride(stream: Stream, sizes: Sequence[int]) -> int:
    return min((abs(s) for s, n in list(zip(stream.strides, sizes))[stream.home :] if s and n > 1), default=1)


class _Traffic:
    """What fits in a cache through one iteration of a loop is fetched once for the whole loop."""

    def __init__(self, bodies: Sequence[NestBody], sizes: dict[NestBody, list[int]]) -> None:
        self.sizes, self.prints = sizes, dict[Stream, list[Footprint]]()
        self.largest: dict[Level | None, dict[object, tuple[Footprint, Stream]]] = {}
        """For one iteration of each loop, and for the function, the widest access to each buffer."""
        for body in bodies:
            for stream in body.streams:
                self.prints[stream] = [stream.footprint(sizes[body], d) for d in range(len(body.loops) + 1)]
                for loop, own in zip((None, *body.loops), self.prints[stream]):
                    known = self.largest.setdefault(loop, {})
                    if stream.buffer not in known or own.bytes > known[stream.buffer][0].bytes:
                        known[stream.buffer] = own, stream
        self.room = {loop: sum(own.room for own, _ in known.values()) for loop, known in self.largest.items()}

    def _fits(self, loop: Level | None, capacity: float) -> float:
        return min(max(1.6 - self.room[loop] / capacity, 0), 1)

    def misses(self, body: NestBody, stream: Stream, capacity: float) -> tuple[float, float]:
        lines, runs = self.prints[stream][-1].bytes / 64, 1.0
        for depth in reversed(range(len(body.loops))):
            loop, size, own = body.loops[depth], self.sizes[body][depth], self.prints[stream][depth]
            fits, pays = self._fits(loop, capacity), self.largest[loop][stream.buffer][1] is stream
            lines = fits * pays * own.bytes / 64 + (1 - fits) * size * lines
            runs = fits * pays * own.runs + (1 - fits) * size * runs
        cold = (1 - self._fits(None, capacity)) * (
            1 + 0.5 * any(s.writes and s.buffer is stream.buffer for s in body.streams)
        )
        return lines * cold, runs * cold


def counts_of(bodies: Sequence[NestBody], target: Target) -> list[Counts]:
    sizes = {body: _own_sizes(body, target.num_cores) for body in bodies}
    traffic, found = _Traffic(bodies, sizes), [_issued(body, sizes[body], target) for body in bodies]
    capacities = target.cache_bytes(1), target.cache_bytes(2), _SHARED_CACHE / target.num_cores
    for body, counts in zip(bodies, found):
        for level, capacity in enumerate(capacities, 1):
            for stream in body.streams:
                lines, runs = traffic.misses(body, stream, capacity)
                counts[f"lines{level}"] += lines
                counts[f"runs{level}"] += runs
    return found


def cycles_of(counts: Counts, weights: Weights = WEIGHTS) -> tuple[float, float]:
    """Of the core, and of memory."""
    own = {name: counts[name] * weight for name, weight in zip(weights._fields, weights)}
    busy = (
        counts["arithmetic"] + own["gathers"],
        own["loads"] + own["spills"],
        own["stores"],
        counts["latency"],
    )
    overhead = own["iterations"] + own["loops"] + own["tests"] + own["decoding"]
    return math.hypot(*busy) + overhead, sum(own[name] for name in own if name[-1].isdigit())


def total_cycles(counts: Sequence[Counts], weights: Weights = WEIGHTS) -> float:
    dispatches = max((own["dispatches"] for own in counts), default=0) * _DISPATCH_CYCLES
    return sum(math.hypot(*cycles_of(own, weights)) for own in counts) + dispatches + 1


def estimate(bodies: Sequence[NestBody], target: Target) -> Estimate:
    counts = counts_of(bodies, target)
    parts, cycles = [cycles_of(own) for own in counts], total_cycles(counts)
    features = {
        name: sum(own[name] for own in counts) / cycles
        for name in ("arithmetic", "latency", "dispatches", *Weights._fields)
    }
    core, memory = (sum(part[n] for part in parts) for n in (0, 1))
    features |= {"core": core / cycles, "memory": memory / cycles, "nests": len(bodies)}
    if bodies:
        main = max(zip(bodies, parts), key=lambda pair: pair[1][0])[0]
        for kind in ("parallel", "unrolled", "vectorized"):
            features[kind] = math.prod(loop.size for loop in main.loops if loop.kind == kind)
    return Estimate(cycles * CYCLE, features, core * CYCLE, memory * CYCLE)
