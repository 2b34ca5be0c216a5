"""Measures a large MLP on one and on two single-threaded MPI ranks: speed, memory, and bytes sent."""

from __future__ import annotations

import argparse
import gc
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from engines import print_row
from run import TOLERANCE, describe_machine, milliseconds

_WIDTH = 2048
_HIDDEN = 8192
_SECONDS = 1.5


def _rank(ranks: int, rows: int) -> None:
    from mpi4py import MPI

    import xtir
    from xtir.backends.llvm.machine import release_pages
    from xtir.script.ir_builder import IRBuilder
    from xtir.script.ir_builder import relax as R

    random = np.random.default_rng(0)
    x, w1, w2 = (
        random.standard_normal(s, "float32") for s in ((rows, _WIDTH), (_WIDTH, _HIDDEN), (_HIDDEN, _WIDTH))
    )
    expected = np.maximum(x @ w1, 0) @ w2
    with IRBuilder() as builder, R.function():
        columns = R.dist.annotate_sharding(R.const(w1), R.device_mesh((ranks,)), "S[1]")
        R.func_ret_value(R.nn.relu(R.arg("x", R.Tensor(x.shape, "float32")) @ columns) @ R.const(w2))
    built = xtir.compile(builder.get())
    main = built["main"]
    times: list[float] = []
    del w1, w2, builder, columns
    gc.collect()
    release_pages()
    if not np.linalg.norm(main(x) - expected) <= TOLERANCE * np.linalg.norm(expected):
        sys.exit("FAILED: the result is wrong")
    while sum(times) < _SECONDS:
        MPI.COMM_WORLD.Barrier()
        start = time.perf_counter()
        main(x)
        times.append(MPI.COMM_WORLD.allreduce(time.perf_counter() - start, MPI.MAX))
    held = (
        sum(array.nbytes for array in built.binary.constants),
        psutil.Process().memory_info().rss,
        main.bytes_sent,
    )
    figures = [MPI.COMM_WORLD.allreduce(figure, MPI.MAX) for figure in held]
    if main.rank == 0:
        print(json.dumps([min(times), *figures]))


def _job(ranks: int, rows: int) -> list[float]:
    command = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks), sys.executable, __file__]
    environment = os.environ | {"XTIR_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "XTIR_CACHE_DIR": ""}
    done = subprocess.run(
        [*command, "--ranks", str(ranks), "--rows", str(rows)],
        env=environment,
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 256], help="default: %(default)s")
    parser.add_argument(
        "--rounds", type=int, default=3, help="jobs of each size, in turns; default: %(default)s"
    )
    parser.add_argument("--ranks", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.ranks:
        _rank(args.ranks, args.rows[0])
        return
    describe_machine(["xtir"], 1)
    print_row(
        f"MLP {_WIDTH}-{_HIDDEN}-{_WIDTH}, per rank", "ms", "speed-up", "weights MB", "process MB", "sent kB"
    )
    for rows in args.rows:
        rounds = [(_job(1, rows), _job(2, rows)) for _ in range(args.rounds)]
        one, two = map(min, zip(*rounds))
        for ranks, (seconds, weights, process, sent) in (("1 rank", one), ("2 ranks", two)):
            cells = [
                f"{one[0] / seconds:.2f}",
                f"{weights / 1e6:.0f}",
                f"{process / 1e6:.0f}",
                f"{sent / 1e3:.0f}",
            ]
            print_row(f"{rows} rows, {ranks}", milliseconds(seconds), *cells)


if __name__ == "__main__":
    main()
