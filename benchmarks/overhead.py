"""What xtir costs apart from its kernels: a call, the start of `xtir-opt`, and compiling."""

from __future__ import annotations

import compileall
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import engines
import kernels
from workloads import Workload, aligned

import xtir


def _call_seconds() -> float:
    call = partial(xtir.compile(kernels.empty(), "llvm")["main"], *(aligned((16,)) for _ in range(3)))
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


def report(workloads: list[Workload], schedule: str) -> None:
    print(f"{'a call with three arrays':<48}{_call_seconds() * 1e6:8.2f} us")
    # An editable install has no bytecode where PYTHONDONTWRITEBYTECODE is set; any other install has.
    for folder in Path(xtir.__file__).parent.glob("*/"):
        compileall.compile_dir(f"{folder}{os.sep}", quiet=2)
    function = kernels.matmul(64, 64, 64)
    for language, text in (("mlir", str(xtir.IRModule.from_expr(function).op)), ("py", function.script())):
        print(f"{f'xtir-opt on a matmul in .{language}':<48}{_start_up_seconds(text, language):8.2f} s")
    print("parse + schedule + compile:")
    print(f"{'  a 4x4x4 matmul, with the imports':<48}", end="")
    print(f"{_compile_seconds(Workload('matmul', (4, 4, 4)), schedule):8.2f} s")
    for workload in workloads:
        print(f"  {workload.name:<46}{_compile_seconds(workload, schedule):8.2f} s")
