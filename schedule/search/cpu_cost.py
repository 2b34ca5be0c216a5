"""The analytical cost of a schedule on a CPU: what one core issues, and what it moves through each cache."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from xtir.dialects.core import buffers
from xtir.dialects.index.integers import ceil_div
from xtir.dialects.support.target import Target
from xtir.schedule.dlight.strides import computed_bytes
from xtir.schedule.search.geometry import LINE, Estimate, Footprint, Level, NestBody, Stream

CYCLE = 1 / 3.5e9
PORTS = 2
_LATENCY = 4
_SHARED_CACHE = 16 << 20
_WIDEST_VECTORS = 8
_WRITTEN_OUT = ("unrolled", "vectorized")
_TRANSPOSING_SHUFFLES = 3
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
    return target.vector_bytes // max(
        computed_bytes(buffers.dtype_of(stream.buffer)) for stream in body.streams
    )


Counts = defaultdict[str, float]


def _own_sizes(body: NestBody, cores: int) -> list[int]:
    """The iterations of each loop on the busiest core."""
    sizes: list[int] = []
    for loop in body.loops:
        if loop.kind == "parallel":
            sizes.append(ceil_div(loop.size, cores))
            cores = max(cores // loop.size, 1)
        else:
            sizes.append(loop.size)
    return sizes


class _Code:
    """The innermost rolled loop repeats a tile of unrolled code. What it does not move is in registers.

    Loops are given by their numbers in the nest.
    """

    def __init__(self, body: NestBody, sizes: Sequence[int], lanes: int) -> None:
        self.sizes = sizes
        self.lanes = lanes
        self.vector = max((n for n, loop in enumerate(body.loops) if loop.kind == "vectorized"), default=None)
        self.trips = list(sizes)
        """Of each loop; in vectors for the vectorized one."""
        rolled = [n for n, loop in enumerate(body.loops) if loop.size > 1 and loop.kind not in _WRITTEN_OUT]
        if self.vector is not None:
            self.trips[self.vector] = ceil_div(sizes[self.vector], lanes)
            if self.trips[self.vector] > _WIDEST_VECTORS:
                rolled.append(self.vector)
        self.innermost = max(rolled, default=None)
        first_inside = max(rolled, default=-1) + 1
        self.tile = [
            n for n in range(len(sizes)) if n >= first_inside or (n == self.vector and n not in rolled)
        ]
        self.copies = math.prod(self.trips[n] for n in self.tile)
        """Of the body, in the tile."""
        self.total = math.prod(self.trips)
        self.turns = self.total // self.copies
        self.entries: float = self.turns
        """How often the innermost rolled loop starts."""
        if self.innermost is not None:
            self.entries /= self.trips[self.innermost]

    def distinct(self, stream: Stream) -> int:
        """How many registers hold the elements of one tile."""
        return math.prod(self.trips[n] for n in self.tile if stream.strides[n])

    def stays(self, stream: Stream) -> bool:
        return self.innermost is not None and not stream.strides[self.innermost]

    def shuffles(self, stream: Stream) -> float:
        """What one access of a vector takes beyond its load or store."""
        vector = self.vector
        if vector is None:
            return 0
        stride = abs(stream.strides[vector])
        across_lanes = 2 * math.log2(self.lanes) if stream.writes and not stride else 0
        is_dense = stride <= 1 or (stream.home > 0 and stride == _least_stride(stream, self.sizes))
        if stream.regular[vector] and is_dense:
            return across_lanes
        if stream.writes:
            return min(self.lanes, self.sizes[vector]) + across_lanes
        last_two = range(len(self.sizes))[-2:]
        if any(n != vector and stream.strides[n] == 1 and self.sizes[n] >= 4 for n in last_two):
            return _TRANSPOSING_SHUFFLES
        return min(self.lanes, self.sizes[vector], stride)


def _issued(body: NestBody, sizes: Sequence[int], target: Target) -> Counts:
    """What one core executes for a nest."""
    code = _Code(body, sizes, lanes_of(body, target))
    counts = Counts(float)
    accumulators = 0
    reused: list[int] = []
    for stream in body.streams:
        distinct = code.distinct(stream)
        times = distinct * (code.entries if code.stays(stream) else code.turns)
        counts["gathers"] += times * code.shuffles(stream)
        if not stream.writes:
            counts["loads"] += times
            if distinct < code.copies:
                reused.append(distinct)
            continue
        counts["stores"] += times
        if code.stays(stream):
            accumulators += distinct
            counts["latency"] = code.turns * _LATENCY * code.copies / distinct
            if body.seeded:
                counts["stores"] += distinct * code.turns
    registers = accumulators + min(reused, default=0) + 1
    counts["spills"] = 2 * max(registers - target.vector_registers, 0) * code.turns
    counts["arithmetic"] = body.arithmetic * code.total / PORTS
    counts["iterations"] = code.turns
    counts["loops"] = code.entries
    counts["tests"] = body.conditions * code.total
    if body.seeded:
        counts["tests"] += code.total
    if code.copies * body.arithmetic > _DECODED_OPS:
        counts["decoding"] = code.total * (body.arithmetic + len(body.streams))
    kinds = [loop.kind for loop in body.loops]
    if "parallel" in kinds:
        counts["dispatches"] = math.prod(sizes[: kinds.index("parallel")])
    return counts


def _least_stride(stream: Stream, sizes: Sequence[int]) -> int:
    inside = zip(stream.strides[stream.home :], sizes[stream.home :])
    return min((abs(stride) for stride, size in inside if stride and size > 1), default=1)


class _Traffic:
    """What fits in a cache through one iteration of a loop is fetched once for the whole loop."""

    def __init__(self, bodies: Sequence[NestBody], sizes: dict[NestBody, list[int]]) -> None:
        self.sizes = sizes
        self.footprints: dict[Stream, list[Footprint]] = {}
        """From each depth of its nest on."""
        self.largest: dict[Level | None, dict[SSAValue, tuple[Footprint, Stream]]] = {}
        """For one iteration of each loop, and for the function, the widest access to each buffer."""
        for body in bodies:
            for stream in body.streams:
                self._add(body, stream)
        self.room = {loop: sum(own.room for own, _ in known.values()) for loop, known in self.largest.items()}

    def _add(self, body: NestBody, stream: Stream) -> None:
        footprints = [stream.footprint(self.sizes[body], depth) for depth in range(len(body.loops) + 1)]
        self.footprints[stream] = footprints
        for loop, own in zip((None, *body.loops), footprints):
            known = self.largest.setdefault(loop, {})
            if stream.buffer not in known or own.bytes > known[stream.buffer][0].bytes:
                known[stream.buffer] = (own, stream)

    def _fits(self, loop: Level | None, capacity: float) -> float:
        """From 0 to 1."""
        return min(max(1.6 - self.room[loop] / capacity, 0), 1)

    def misses(self, body: NestBody, stream: Stream, capacity: float) -> tuple[float, float]:
        """In lines, and in runs."""
        lines = self.footprints[stream][-1].bytes / LINE
        runs = 1.0
        for depth, loop in reversed(list(enumerate(body.loops))):
            fits = self._fits(loop, capacity)
            repeats = (1 - fits) * self.sizes[body][depth]
            lines *= repeats
            runs *= repeats
            _, widest = self.largest[loop][stream.buffer]
            if widest is stream:  # it pays for all the accesses to its buffer
                own = self.footprints[stream][depth]
                lines += fits * own.bytes / LINE
                runs += fits * own.runs
        cold = 1 - self._fits(None, capacity)
        if any(other.writes and other.buffer is stream.buffer for other in body.streams):
            cold *= 1.5
        return lines * cold, runs * cold


def counts_of(bodies: Sequence[NestBody], target: Target) -> list[Counts]:
    sizes = {body: _own_sizes(body, target.num_cores) for body in bodies}
    traffic = _Traffic(bodies, sizes)
    capacities = (target.cache_bytes(1), target.cache_bytes(2), _SHARED_CACHE / target.num_cores)
    found: list[Counts] = []
    for body in bodies:
        counts = _issued(body, sizes[body], target)
        for level, capacity in enumerate(capacities, 1):
            for stream in body.streams:
                lines, runs = traffic.misses(body, stream, capacity)
                counts[f"lines{level}"] += lines
                counts[f"runs{level}"] += runs
        found.append(counts)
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
    cycles = total_cycles(counts)
    features: dict[str, float] = {}
    for name in ("arithmetic", "latency", "dispatches", *Weights._fields):
        features[name] = sum(own[name] for own in counts) / cycles
    parts = [cycles_of(own) for own in counts]
    of_core = [core for core, _ in parts]
    core = sum(of_core)
    memory = sum(memory for _, memory in parts)
    features |= {"core": core / cycles, "memory": memory / cycles, "nests": len(bodies)}
    if bodies:
        busiest = bodies[of_core.index(max(of_core))]
        for kind in ("parallel", "unrolled", "vectorized"):
            features[kind] = math.prod(loop.size for loop in busiest.loops if loop.kind == kind)
    return Estimate(cycles * CYCLE, features, core * CYCLE, memory * CYCLE)
