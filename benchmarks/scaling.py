"""How the time and the memory of a compile grow from 100 blocks, inputs or steps to 1,000."""

from __future__ import annotations

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import xtir
from xtir import relax
from xtir.s_tir import Schedule
from xtir.script import from_source
from xtir.script import relax as R

SIZES = (100, 1000)
_STAGES = (
    ("SS", "{new}[vi, vj] = {old}[vi, vj] * 0.5 + A[vi, vj]"),
    ("SS", "{new}[vi, vj] = {old}[vj, vi] - {old}[vi, vj] * 0.25"),
    ("SSR", "{new}[vi, vj] += {old}[vi, vk] * W[vk, vj]"),
    ("SS", "{new}[vi, vj] = T.min(T.max({old}[vi, vj], -1.0), 1.0)"),
)


def script(blocks: int) -> str:
    """A chain of elementwise stages, transposes and matmuls, each with a buffer of its own."""
    names = ["A", *(f"T{n}" for n in range(1, blocks)), "B"]
    lines = ["@T.prim_func", f"def main({', '.join(f'{name}: T.Buffer((32, 32))' for name in 'AWB')}):"]
    lines += [f"    {name} = T.alloc_buffer((32, 32))" for name in names[1:-1]]
    for number, (old, new) in enumerate(zip(names, names[1:])):
        kinds, statement = _STAGES[number % len(_STAGES)]
        loops = ", ".join("ijk"[: len(kinds)])
        lines += [
            f"    for {loops} in T.grid({', '.join(['32'] * len(kinds))}):",
            f'        with T.sblock("{new}"):',
            f'            v{loops.replace(" ", " v")} = T.axis.remap("{kinds}", [{loops}])',
        ]
        if "R" in kinds:
            lines += ["            with T.init():", f"                {new}[vi, vj] = 0.0"]
        lines.append(f"            {statement.format(old=old, new=new)}")
    return "\n".join(lines)


Check = Callable[[], None]
"""Runs what was compiled, and compares its results. This is not timed."""


def _check_chain(func: xtir.tirx.PrimFunc, kernel: Callable[..., object]) -> None:
    a, w, found, expected = np.random.default_rng(0).uniform(-1, 1, (4, 32, 32)).astype("float32")
    w /= 16
    kernel(a, w, found)
    xtir.execute(func, a, w, expected)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def _blocks(schedule: str, count: int) -> Check:
    func = from_source(script(count))
    kernel = xtir.compile(func, "llvm", schedule=schedule)["main"]
    return partial(_check_chain, func, kernel)


def _steps(count: int) -> Check:
    """Each block of the chain is split and vectorized by hand."""
    func = from_source(script(count))
    sch = Schedule(func)
    for name in [*(f"T{number}" for number in range(1, count)), "B"]:
        columns = sch.get_loops(sch.get_block(name))[1]
        _, inner = sch.split(columns, [None, 8])
        sch.vectorize(inner)
    return lambda: _check_chain(func, xtir.compile(sch.mod, "llvm")["main"])


def _concat(count: int) -> Check:
    builder = relax.BlockBuilder()
    inputs = [relax.Var(f"x{number}", R.Tensor((4, 8), "float32")) for number in range(count)]
    with builder.function("main", inputs):
        builder.emit_func_output(builder.emit(R.concat(inputs, axis=1)))
    main = xtir.compile(builder.get(), "llvm")["main"]
    arrays = np.random.default_rng(0).uniform(-1, 1, (count, 4, 8)).astype("float32")
    return lambda: np.testing.assert_array_equal(main(*arrays), np.concatenate(arrays, 1))


def _split(count: int) -> Check:
    builder = relax.BlockBuilder()
    whole = relax.Var("x", R.Tensor((4, 8 * count), "float32"))
    with builder.function("main", [whole]):
        builder.emit_func_output(builder.emit(R.split(whole, count, axis=1)))
    main = xtir.compile(builder.get(), "llvm")["main"]
    array = np.random.default_rng(0).uniform(-1, 1, (4, 8 * count)).astype("float32")
    return lambda: np.testing.assert_array_equal(main(array), np.split(array, count, 1))


JOBS: dict[str, Callable[[int], Check]] = {
    "blocks, as written": partial(_blocks, "none"),
    "blocks, default schedule": partial(_blocks, "default"),
    "blocks, scheduled by hand": _steps,
    "inputs of a concat": _concat,
    "results of a split": _split,
}


def _peak_mebibytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(job: str, count: int) -> tuple[float, float]:
    """The seconds of a job, and the memory that it adds to the peak of the process."""
    JOBS[job](4)  # imports, and the run time
    before = _peak_mebibytes()
    start = time.perf_counter()
    check = JOBS[job](count)
    seconds = time.perf_counter() - start
    added = _peak_mebibytes() - before
    check()
    return seconds, added


def _in_new_process(job: str, count: int) -> list[float]:
    environment = os.environ | {"XTIR_CACHE_DIR": ""}
    return json.loads(subprocess.check_output([sys.executable, __file__, job, str(count)], env=environment))


def report() -> None:
    few, many = SIZES
    print(f"{'':<28}{f'{few}: s':>10}{f'{many}: s':>10}{'ratio':>8}{f'{few}: MiB':>11}{f'{many}: MiB':>11}")
    for job in JOBS:
        short, small = _in_new_process(job, few)
        long, large = _in_new_process(job, many)
        print(f"{job:<28}{short:10.2f}{long:10.2f}{long / short:8.1f}{small:11.0f}{large:11.0f}", flush=True)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
