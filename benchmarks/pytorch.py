"""Times `torch.compile` with xtir beside eager mode and Inductor: a call, and the first one."""

from __future__ import annotations

import argparse
import os
import re
import statistics
import sys
import tempfile
import time
from functools import partial
from importlib.metadata import version
from typing import Any

import engines
import numpy as np
from engines import Worker, print_row
from llvmlite.binding import get_host_cpu_name

from xtir.dialects.support.target import thread_count

_TOLERANCE = 1e-4
_ROUND_SECONDS = 0.5
_ENGINES = {
    "eager": (None, False),
    "inductor": ("inductor", True),
    "xtir frozen": ("xtir", True),
    "xtir": ("xtir", False),
}
"""The back end of each, and whether it freezes the weights."""


def prepare(engine: str, name: str, cache: str) -> tuple[Any, float]:
    """In a worker: the first output, and the seconds until it was there."""
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, XTIR_CACHE_DIR=cache)
    import torch
    from torch._inductor import config
    from torch_networks import FULL_SIZE

    torch.set_num_threads(int(os.environ["BENCH_THREADS"]))
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    model, inputs = FULL_SIZE[name]()
    backend, config.freezing = _ENGINES[engine]
    start = time.perf_counter()
    call = partial(torch.compile(model, backend=backend) if backend else model, **inputs)
    output = call()[0].numpy()
    seconds = time.perf_counter() - start
    engines.hold(call)
    engines.settle()
    return output, seconds


def _compare(name: str, threads: int, rounds: int) -> tuple[float, float] | None:
    """The ratios when frozen and when not, if the results agree. Each engine starts with empty caches."""
    workers: dict[str, Worker] = {}
    outputs, first = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        try:
            for engine in _ENGINES:
                workers[engine] = Worker("numpy", threads, "default")
                outputs[engine], first[engine] = workers[engine].ask(
                    prepare, engine, name, f"{folder}/{engine}"
                )
            times = [
                [each.ask(engines.measure, _ROUND_SECONDS) for each in workers.values()]
                for _ in range(rounds)
            ]
        finally:
            for worker in workers.values():
                worker.close()
    eager, inductor, frozen, unfrozen = best = np.min(times, 0)
    ratios = min(eager, inductor) / frozen, eager / unfrozen
    cells = [f"{seconds * 1e3:.1f}" for seconds in best] + [f"{ratio:.2f}" for ratio in ratios]
    print_row(name, *cells, *(f"{first[engine]:.1f}" for engine in ("inductor", "xtir frozen", "xtir")))
    for engine, output in outputs.items():
        if not np.linalg.norm(output - outputs["eager"]) <= _TOLERANCE * np.linalg.norm(outputs["eager"]):
            print(f"FAILED: the results of {engine} on {name} differ", file=sys.stderr)
            return None
    return ratios


def main() -> int:
    from torch_networks import FULL_SIZE

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help=", ".join(FULL_SIZE))
    parser.add_argument("--threads", type=int, default=thread_count(), help="default: the CPUs available")
    parser.add_argument("--rounds", type=int, default=6)
    args = parser.parse_args()
    print(f"{get_host_cpu_name()}, {args.threads} threads, torch {version('torch')}")
    heads = "best/frozen", "eager/xtir", "inductor s", "frozen s", "xtir s"
    print_row("float32, ms per call", *_ENGINES, *heads)
    found = [_compare(name, args.threads, args.rounds) for name in FULL_SIZE if re.search(args.only, name)]
    right = [ratios for ratios in found if ratios is not None]
    for title, ratios in zip(("best peer / xtir frozen", "eager / xtir"), zip(*right)):
        print(f"{title}: geometric mean {statistics.geometric_mean(ratios):.2f}, minimum {min(ratios):.2f}")
    return len(right) != len(found)


if __name__ == "__main__":
    sys.exit(main())
