"""What this machine can do at best, measured by kernels that do nothing else."""

from __future__ import annotations

from functools import cache, partial

from xtir import compiler
from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.stopwatch import Stopwatch
from xtir.dialects.support.dtypes import FLOAT32, aligned_empty
from xtir.dialects.support.target import Target
from xtir.passes.manager.context import PassContext
from xtir.script import from_source

_CHAINS = 12
"""Independent vectors, enough to hide the latency of each unit."""
_STEPS = 100_000
_STREAMS = 4
_SECONDS = 0.06
_SMALLEST = 1 << 16
_LARGEST = 1 << 28
_BYTES_IN_CALL = 1 << 25
_SOURCE = """
@T.prim_func
def main(x: T.handle, Y: T.Buffer(({cores}, {vectors}, {lanes}), "float32"), repeats: T.int64):
    n = T.int64()
    X = T.match_buffer(x, ({cores}, {vectors}, n, {lanes}), "float32")
    for core in T.parallel({cores}):
        S = T.alloc_buffer(({vectors}, {lanes}), "float32")
        for v in T.unroll({vectors}):
            for lane in T.vectorized({lanes}):
                S[v, lane] = Y[core, v, lane]
        for repeat, i in T.grid(repeats, n):
            for v in T.unroll({vectors}):
                for lane in T.vectorized({lanes}):
                    S[v, lane] = {step}
        for v in T.unroll({vectors}):
            for lane in T.vectorized({lanes}):
                Y[core, v, lane] = S[v, lane]
"""


@cache
def _kernel(target: Target, vectors: int, step: str) -> Executable:
    text = _SOURCE.format(cores=target.num_cores, lanes=target.vector_bytes // 4, vectors=vectors, step=step)
    with PassContext():  # with no timers
        return compiler.compile(from_source(text), target)


def _rate(target: Target, vectors: int, step: str, length: int, repeats: int) -> float:
    """Elements a second, in the best call."""
    lanes = target.vector_bytes // 4
    x = aligned_empty([target.num_cores, vectors, length, lanes], FLOAT32)
    y = aligned_empty([target.num_cores, vectors, lanes], FLOAT32)
    x[...] = 1
    y[...] = 1
    stopwatch = Stopwatch(partial(_kernel(target, vectors, step), x, y, repeats))
    return x.size * repeats / min(stopwatch.repeat(_SECONDS, least_runs=3))


@cache
def peak_flops(target: Target) -> float:
    """Of fused multiply-adds in float32, on all the target's cores."""
    return 2 * _rate(target, _CHAINS, "S[v, lane] * 0.5 + 1.0", 1, _STEPS)


@cache
def _bandwidth(target: Target, size: int) -> float:
    length = max(size // (target.num_cores * _STREAMS * target.vector_bytes), 1) | 1
    repeats = max(_BYTES_IN_CALL // size, 1)
    return 4 * _rate(target, _STREAMS, "S[v, lane] + X[core, v, i, lane]", length, repeats)


def bandwidth(target: Target, working_set: int) -> float:
    """The bytes a second at which all cores read about so many bytes again and again."""
    size = min(max(working_set, _SMALLEST), _LARGEST)
    return _bandwidth(target, 1 << (size.bit_length() - 1))
