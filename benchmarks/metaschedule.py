"""TVM's MetaSchedule as a peer. As a program, it tunes one workload until it is stopped."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from engines import function_of
from numpy_peer import Call
from workloads import Array, Workload

_TRIALS_A_ROUND = 32
"""With its default of 64, a round that the budget cuts short would lose a large part of its work."""


def _problem(workload: Workload, threads: int) -> tuple[Any, Any]:
    cpu = import_module("tvm.target.codegen").llvm_get_system_cpu()
    target = import_module("tvm").target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": threads})
    return import_module("tvm.script").from_source(function_of(workload).script()), target


def tune(workload: Workload, threads: int, seconds: float, folder: Path) -> None:
    """Nothing is done if the folder has the results of an earlier run."""
    done = folder / "done"
    if done.exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    command = [
        sys.executable,
        __file__,
        workload.operator,
        ",".join(map(str, workload.sizes)),
        str(threads),
        folder,
    ]
    with open(folder / "output.txt", "w") as log:
        environment = os.environ | {"TVM_NUM_THREADS": str(threads)}
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, start_new_session=True)
        try:
            while process.poll() is None and "picks Task" not in Path(log.name).read_text():
                time.sleep(0.1)  # its imports take long, and are not counted
            with suppress(subprocess.TimeoutExpired):
                if process.wait(seconds):  # it ends by itself if it has tried its whole space
                    raise RuntimeError(f"MetaSchedule failed; see {log.name}")
            done.touch()
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                time.sleep(1)


def trials_in(folder: Path) -> int:
    return len((folder / "database_tuning_record.json").read_text().splitlines())


def prepare(workload: Workload, arrays: list[Array], threads: int, folder: Path) -> Call:
    tvm = import_module("tvm")
    search = import_module("tvm.s_tir.meta_schedule")
    function, target = _problem(workload, threads)
    best = search.tir_integration.compile_tir(
        search.database.JSONDatabase(work_dir=str(folder)), function, target
    )
    return partial(tvm.compile(best.mod, target=target)["main"], *map(tvm.runtime.from_dlpack, arrays))


if __name__ == "__main__":
    operator, sizes, cores, work_dir = sys.argv[1:]
    search = import_module("tvm.s_tir.meta_schedule")
    search.tune_tir(
        *_problem(Workload(operator, tuple(map(int, sizes.split(",")))), int(cores)),
        work_dir,
        max_trials_global=1 << 20,
        num_trials_per_iter=_TRIALS_A_ROUND,
        num_tuning_cores=int(cores),
        builder=search.builder.LocalBuilder(max_workers=int(cores), timeout_sec=120),
        seed=1,
    )
