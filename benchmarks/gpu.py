"""Times xtir on a GPU beside PyTorch, whose products are cuBLAS's, and checks rows of every result.

A figure is the best of several rounds, each the mean of calls that are queued back to back.
"""

from __future__ import annotations

import argparse
import math
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing import get_context

import numpy as np
from engines import function_of, print_row
from workloads import EPSILON, Array, Workload

PRODUCTS = [
    Workload("half_matmul", (4096, 4096, 4096)),
    Workload("half_matmul", (1000, 4096, 1024)),
    Workload("matmul", (4096, 4096, 4096)),
]
ATTENTIONS = [
    Workload("attention", (4, 4096, 4096, 16, 16, 64)),
    Workload("causal_attention", (2, 4096, 4096, 32, 8, 128)),
    Workload("attention", (1, 1, 65536, 32, 8, 128)),
]
"""Batch, queries, keys, heads, heads of the keys, and features."""
HOPPER = "cuda -arch=sm_90a"
MEMORY_BOUND = [
    Workload(operator, (16384, 8192)) for operator in ("gemv", "softmax", "rms_norm", "gelu", "transpose")
]
COPY = Workload("copy", (16384, 8192))
_CHECKED_ROWS = 32
_CALLS = 20
_ROUNDS = 5
_TOLERANCES = {"float16": 1e-3, "float32": 1e-5}
_SHRINK = 64
"""With --emulate, every size is divided by this."""

Prepared = tuple[Callable[[], object], Callable[[], object], Callable[[], Array]]
"""The call, the wait for it, and the result on the host."""


def _xtir_attention(workload: Workload, arrays: list[Array], target: str, emulate: bool) -> Prepared:
    import xtir
    from xtir import relax

    builder = relax.BlockBuilder()
    mask = "TopLeft" if workload.operator == "causal_attention" else None
    operands = [relax.Var(name, relax.TensorType(x.shape, "float16")) for name, x in zip("qkv", arrays)]
    with builder.function("main", operands):
        builder.emit_func_output(builder.emit(relax.op.nn.attention(*operands, causal_mask=mask)))
    executable = xtir.compile(builder.get(), target, emulate=emulate)
    remote = [xtir.runtime.tensor(array, executable.device) for array in arrays[:-1]]
    attend = executable["main"]
    return lambda: attend(*remote), executable.wait, lambda: attend(*remote).numpy()


def _xtir(workload: Workload, arrays: list[Array], target: str, emulate: bool) -> Prepared:
    import xtir

    if workload.operator.endswith("attention"):
        return _xtir_attention(workload, arrays, target, emulate)
    executable = xtir.compile(function_of(workload), target, schedule="default", emulate=emulate)
    remote = [xtir.runtime.tensor(array, executable.device) for array in arrays]
    return lambda: executable(*remote), executable.wait, remote[-1].numpy


def _torch(workload: Workload, arrays: list[Array], target: str, emulate: bool) -> Prepared:
    import torch

    torch.set_float32_matmul_precision("highest")
    x, *rest, out = (torch.from_numpy(array).to("cpu" if emulate else "cuda") for array in arrays)
    functions = torch.nn.functional

    def attend() -> torch.Tensor:
        q, k, v = (tensor.transpose(1, 2) for tensor in (x, *rest))
        is_causal = workload.operator == "causal_attention"
        return functions.scaled_dot_product_attention(
            q, k, v, is_causal=is_causal, enable_gqa=True
        ).transpose(1, 2)

    compute = {
        "attention": attend,
        "causal_attention": attend,
        "softmax": lambda: torch.softmax(x, 1),
        "rms_norm": lambda: functions.rms_norm(x, x.shape[1:], rest[0], EPSILON),
        "gelu": lambda: functions.gelu(x),
        "transpose": lambda: out.copy_(x.T),
        "copy": lambda: out.copy_(x),
    }.get(workload.operator, lambda: torch.matmul(x, rest[0], out=out))

    def call() -> None:
        nonlocal out
        out = compute()

    def wait() -> None:
        if not emulate:
            torch.cuda.synchronize()

    return call, wait, lambda: out.cpu().numpy()


def _attention_error(workload: Workload, arrays: list[Array], found: Array) -> float:
    """Over rows of the last head of the last sample."""
    q, k, v, found = (array[-1, :, -1].astype(np.float64) for array in (*arrays[:-1], found))
    rows = np.linspace(0, len(q) - 1, _CHECKED_ROWS).astype(int)
    weights = np.exp(q[rows] @ k.T / np.sqrt(k.shape[1]))
    if workload.operator == "causal_attention":
        weights *= rows[:, np.newaxis] >= np.arange(len(k))
    expected = weights @ v / weights.sum(1, keepdims=True)
    return float(np.linalg.norm(found[rows] - expected) / np.linalg.norm(expected))


def _error(workload: Workload, arrays: list[Array], found: Array) -> float:
    """Relative, in the 2-norm, over rows from the first to the last."""
    if workload.operator.endswith("attention"):
        return _attention_error(workload, arrays, found)
    if workload.operator == "copy":
        return float(not np.array_equal(found, arrays[0]))
    if workload.operator == "transpose":
        return float(not np.array_equal(found, arrays[0].T))
    rows = np.linspace(0, len(found) - 1, _CHECKED_ROWS).astype(int)
    expected = workload.reference([arrays[0][rows], *arrays[1:-1]])
    return float(np.linalg.norm(found[rows] - expected) / np.linalg.norm(expected))


def measure(engine: str, workload: Workload, target: str, emulate: bool) -> float:
    """In the engine's process: the seconds of one call."""
    arrays = workload.arrays()
    call, wait, result = {"xtir": _xtir, "torch": _torch}[engine](workload, arrays, target, emulate)
    calls = _CALLS
    rounds = _ROUNDS
    if emulate:
        calls = rounds = 1
    samples: list[float] = []
    for _ in range(rounds):
        call()
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        samples.append((time.perf_counter() - start) / calls)
    error = _error(workload, arrays, result())
    if not error <= _TOLERANCES[arrays[0].dtype.name]:
        raise ValueError(f"wrong result, with a relative error of {error:.2g}")
    return min(samples)


def _bytes(workload: Workload) -> int:
    element_bytes = 2 if workload.operator.endswith("attention") else 4
    return sum(element_bytes * int(np.prod(shape)) for shape in workload.shapes)


def _operations(workload: Workload) -> float | None:
    """None if memory bounds it. A causal mask hides half."""
    if workload.operator.endswith("matmul"):
        return 2 * math.prod(workload.sizes)
    if not workload.operator.endswith("attention") or workload.sizes[1] == 1:
        return None
    batch, queries, keys, heads, _, depth = workload.sizes
    return (2 if workload.operator == "causal_attention" else 4) * batch * queries * keys * heads * depth


def _has_warpgroups(target: str) -> bool:
    """In xtir's process: whether the code for `HOPPER` would run too."""
    from xtir.target import Target

    return Target(target).arch == "sm_90"


class _Engines:
    def __init__(self, target: str, emulate: bool) -> None:
        self.target = target
        self.emulate = emulate
        installed = [engine for engine in ("xtir", "torch") if find_spec(engine)]
        self.pools = {engine: ProcessPoolExecutor(1, get_context("spawn")) for engine in installed}
        self.failures: list[str] = []

    def sized(self, workload: Workload) -> Workload:
        if self.emulate and workload in ATTENTIONS:
            _, queries, keys, heads, key_heads, depth = workload.sizes
            lengths = max(queries // _SHRINK, 1), keys // _SHRINK
            return replace(workload, sizes=(1, *lengths, heads // key_heads, 1, depth // 4))
        if self.emulate:
            return replace(workload, sizes=tuple(size // _SHRINK for size in workload.sizes))
        return workload

    def seconds(self, engine: str, workload: Workload, target: str | None = None) -> float | None:
        if engine not in self.pools:
            return None
        try:
            return (
                self.pools[engine]
                .submit(measure, engine, workload, target or self.target, self.emulate)
                .result()
            )
        except Exception as error:  # one failure must not cost the other figures
            self.failures.append(f"FAILED: {engine} on {workload.name}: {error}")
            return None

    def cell(self, engine: str, seconds: float | None) -> str:
        if engine not in self.pools:
            return "missing"
        if seconds is None:
            return "FAILED"
        return f"{seconds * 1e3:.3f}"


def _compare(engines: _Engines, listed: Workload, bandwidth: float | None, is_hopper: bool) -> None:
    workload = engines.sized(listed)
    targets = {workload.name: engines.target}
    if is_hopper and workload.operator == "half_matmul":
        targets[f"{workload.name} sm_90a"] = HOPPER
    peer = engines.seconds("torch", workload)
    operations = _operations(workload)
    for name, target in targets.items():
        own = engines.seconds("xtir", workload, target)
        ratio = rate = share = "-"
        if own and peer:
            ratio = f"{peer / own:.2f}"
        if own and operations:
            rate = f"{operations / own / 1e12:.1f}"
        elif own and bandwidth:
            share = f"{_bytes(workload) / own / bandwidth:.0%}"
        print_row(name, engines.cell("xtir", own), engines.cell("torch", peer), ratio, rate, share)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="the workloads whose names match")
    parser.add_argument("--target", default="cuda", help="default: %(default)s")
    parser.add_argument("--emulate", action="store_true", help="try this program with no GPU, on small sizes")
    args = parser.parse_args()
    engines = _Engines(args.target, args.emulate)
    copy = engines.sized(COPY)
    bandwidth = None
    if seconds := engines.seconds("torch", copy):
        bandwidth = _bytes(copy) / seconds
        print(f"copy: {bandwidth / 1e9:.0f} GB/s, read and written")
    else:
        print("copy: not measured")
    print_row("ms per call", "xtir", "torch", "torch/xtir", "TFLOP/s", "of copy")
    is_hopper = args.emulate or engines.pools["xtir"].submit(_has_warpgroups, args.target).result()
    for workload in (*PRODUCTS, *ATTENTIONS, *MEMORY_BOUND):
        if re.search(args.only, workload.name):
            _compare(engines, workload, bandwidth, is_hopper)
    for pool in engines.pools.values():
        pool.shutdown()
    for failure in engines.failures:
        print(failure, file=sys.stderr)
    return int(bool(engines.failures))


if __name__ == "__main__":
    sys.exit(main())
