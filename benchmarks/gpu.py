"""Times xtir on a GPU beside PyTorch, whose products are cuBLAS's, and checks rows of every result.

A figure is the best of several rounds, each the mean of calls that are queued back to back.
"""

from __future__ import annotations

import argparse
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any

import numpy as np
from engines import function_of, print_row
from workloads import EPSILON, Array, Workload

PRODUCTS = [
    Workload("half_matmul", (4096, 4096, 4096)),
    Workload("half_matmul", (1000, 4096, 1024)),
    Workload("matmul", (4096, 4096, 4096)),
]
MEMORY_BOUND = [
    Workload(operator, (16384, 8192)) for operator in ("gemv", "softmax", "rms_norm", "gelu", "transpose")
]
COPY = Workload("copy", (16384, 8192))
_CHECKED_ROWS, _CALLS, _ROUNDS = 32, 20, 5
_SHRINK = 64
"""With --emulate, every size is divided by this."""

Prepared = tuple[Callable[[], object], Callable[[], object], Callable[[], Array]]
"""The call, the wait for it, and the result on the host."""


def _xtir(workload: Workload, arrays: list[Array], target: str, emulate: bool) -> Prepared:
    import xtir

    executable = xtir.compile(function_of(workload), target, schedule="default", emulate=emulate)
    remote = [xtir.runtime.tensor(array, executable.device) for array in arrays]
    return lambda: executable(*remote), executable.wait, remote[-1].numpy


def _torch(workload: Workload, arrays: list[Array], target: str, emulate: bool) -> Prepared:
    import torch

    torch.set_float32_matmul_precision("highest")
    x, *rest, out = (torch.from_numpy(array).to("cpu" if emulate else "cuda") for array in arrays)
    functions, last = torch.nn.functional, [out]
    compute = {
        "softmax": lambda: torch.softmax(x, 1),
        "rms_norm": lambda: functions.rms_norm(x, x.shape[1:], rest[0], EPSILON),
        "gelu": lambda: functions.gelu(x),
        "transpose": lambda: out.copy_(x.T),
        "copy": lambda: out.copy_(x),
    }.get(workload.operator, lambda: torch.matmul(x, rest[0], out=out))

    def call() -> None:
        last[0] = compute()

    return call, (lambda: None) if emulate else torch.cuda.synchronize, lambda: last[0].cpu().numpy()


def _error(workload: Workload, arrays: list[Array], found: Array) -> float:
    """Relative, in the 2-norm, over rows from the first to the last."""
    if workload.operator in ("transpose", "copy"):
        return float(not np.array_equal(found, arrays[0] if workload.operator == "copy" else arrays[0].T))
    rows = np.linspace(0, len(found) - 1, _CHECKED_ROWS).astype(int)
    expected = workload.reference([arrays[0][rows], *arrays[1:-1]])
    return float(np.linalg.norm(found[rows] - expected) / np.linalg.norm(expected))


def measure(engine: str, workload: Workload, target: str, emulate: bool) -> float:
    """In the engine's process: the seconds of one call."""
    arrays = workload.arrays()
    call, wait, result = {"xtir": _xtir, "torch": _torch}[engine](workload, arrays, target, emulate)
    calls, samples = 1 if emulate else _CALLS, list[float]()
    for _ in range(1 if emulate else _ROUNDS):
        call()
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        samples.append((time.perf_counter() - start) / calls)
    if not (error := _error(workload, arrays, result())) <= (1e-3 if arrays[0].itemsize == 2 else 1e-5):
        raise ValueError(f"wrong result, with a relative error of {error:.2g}")
    return min(samples)


def _bytes(workload: Workload) -> int:
    return sum(4 * int(np.prod(shape)) for shape in workload.shapes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="the workloads whose names match")
    parser.add_argument("--target", default="cuda", help="default: %(default)s")
    parser.add_argument("--emulate", action="store_true", help="try this program with no GPU, on small sizes")
    args = parser.parse_args()
    engines = ["xtir", *(["torch"] if find_spec("torch") else [])]
    pools = {engine: ProcessPoolExecutor(1, get_context("spawn")) for engine in engines}
    failures: list[str] = []

    def seconds(engine: str, workload: Workload) -> Any:
        try:
            job = engine in pools and pools[engine].submit(
                measure, engine, workload, args.target, args.emulate
            )
            return job and job.result()
        except Exception as error:  # one failure must not cost the other figures
            failures.append(f"FAILED: {engine} on {workload.name}: {error}")
            return None

    def sized(workload: Workload) -> Workload:
        return (
            replace(workload, sizes=tuple(n // _SHRINK for n in workload.sizes)) if args.emulate else workload
        )

    bandwidth = (copy := seconds("torch", sized(COPY))) and _bytes(sized(COPY)) / copy
    print(f"copy: {bandwidth / 1e9:.0f} GB/s, read and written" if bandwidth else "copy: not measured")
    print_row("ms per call", "xtir", "torch", "torch/xtir", "TFLOP/s", "of copy")
    for listed in (w for w in (*PRODUCTS, *MEMORY_BOUND) if re.search(args.only, w.name)):
        own, peer = (seconds(engine, workload := sized(listed)) for engine in ("xtir", "torch"))
        cells = [f"{t * 1e3:.3f}" if t else "FAILED" if t is None else "missing" for t in (own, peer)]
        cells.append(f"{peer / own:.2f}" if own and peer else "-")
        is_product = listed in PRODUCTS
        cells.append(f"{2 * np.prod(workload.sizes) / own / 1e12:.1f}" if own and is_product else "-")
        cells.append(
            f"{_bytes(workload) / own / bandwidth:.0%}" if own and bandwidth and not is_product else "-"
        )
        print_row(workload.name, *cells)
    for pool in pools.values():
        pool.shutdown()
    print(*failures, sep="\n", end="\n" * bool(failures), file=sys.stderr)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
