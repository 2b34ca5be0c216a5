"""What xtir costs apart from its kernels: a call, the start of `xtir-opt`, and compiling."""

from __future__ import annotations

import compileall
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import engines
import prim_funcs
from workloads import Workload, aligned

import xtir
from xtir.s_tir import Schedule


def _call_seconds() -> float:
    call = partial(xtir.compile(prim_funcs.empty(), "llvm")["main"], *(aligned((16,)) for _ in range(3)))
    return min(engines.median_seconds(call, 0.1) for _ in range(5))


def _start_up_seconds(text: str, language: str) -> float:
    command = [str(Path(sys.executable).with_name("xtir-opt")), "-f", language]
    times = []
    for _ in range(7):
        start = time.perf_counter()
        subprocess.run(command, input=text, text=True, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _compile_seconds(workload: Workload, schedule: str) -> float:
    start = time.perf_counter()
    xtir.compile(engines.function_of(workload), "llvm", schedule=schedule)
    return time.perf_counter() - start


def _step_seconds() -> float:
    """The median step of a matmul with two levels of tiles, two caches and a separate init."""
    sch = Schedule(prim_funcs.matmul(1024, 1024, 1024))
    times: list[float] = []

    def timed(step: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = step(*arguments)
        times.append(time.perf_counter() - start)
        return result

    block = sch.get_sblock("C")
    i, j, k = (timed(sch.split, loop, [None, 4, 16]) for loop in sch.get_loops(block))
    timed(sch.reorder, i[0], j[0], i[1], j[1], k[0], k[1], i[2], k[2], j[2])
    timed(sch.reverse_compute_at, timed(sch.cache_write, block, 0, "local"), j[1])
    timed(sch.compute_at, timed(sch.cache_read, block, 1, "global"), k[0])
    timed(sch.parallel, timed(sch.fuse, i[0], j[0]))
    timed(sch.vectorize, j[2])
    timed(sch.unroll, k[2])
    timed(sch.decompose_reduction, block, k[0])
    return statistics.median(times)


def report(workloads: list[Workload], schedule: str) -> None:
    print(f"{'a call with three arrays':<48}{_call_seconds() * 1e6:8.2f} us")
    print(f"{'the median step on a tiled matmul':<48}{_step_seconds() * 1e3:8.2f} ms")
    # An editable install has no bytecode where PYTHONDONTWRITEBYTECODE is set; any other install has.
    for folder in Path(xtir.__file__).parent.glob("*/"):
        compileall.compile_dir(f"{folder}{os.sep}", quiet=2)
    function = prim_funcs.matmul(64, 64, 64)
    for language, text in (("mlir", str(xtir.IRModule.of(function).op)), ("py", function.script())):
        print(f"{f'xtir-opt on a matmul in .{language}':<48}{_start_up_seconds(text, language):8.2f} s")
    print("parse + schedule + compile:")
    print(f"{'  a 4x4x4 matmul, with the imports':<48}", end="")
    print(f"{_compile_seconds(Workload('matmul', (4, 4, 4)), schedule):8.2f} s")
    for workload in workloads:
        print(f"  {workload.name:<46}{_compile_seconds(workload, schedule):8.2f} s")
