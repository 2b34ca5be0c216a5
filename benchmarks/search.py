"""Measures the schedule search: beside the default schedule and MetaSchedule, and on its own.

Tuning is done once for each folder, so a second run only times the results again.
"""

from __future__ import annotations

import argparse
import re
import sys
from functools import partial
from pathlib import Path

import engines
import metaschedule
import numpy as np
from engines import Worker, print_row
from run import TOLERANCE, describe_machine, milliseconds
from workloads import SUITES, UNRULED, Workload

from xtir.dialects.support.target import thread_count

_MATMUL, _CONV = (next(w for w in SUITES["main"] if w.operator == name) for name in ("matmul", "conv2d"))
_WITH_PEER = [_MATMUL, _CONV, *UNRULED]
_ROUNDS = 12
_ROUND_SECONDS = 0.1


def folder_of(root: Path, workload: Workload, name: str) -> Path:
    return root / re.sub(r"\W+", "_", workload.name) / name


def _tune(workload: Workload, folder: Path, space: str, seconds: float) -> int:
    from xtir.s_tir import meta_schedule

    done = folder / "done"
    if not done.exists():
        meta_schedule.tune_tir(engines.function_of(workload), "llvm", folder, budget=seconds, space=space)
        done.touch()
    return len(meta_schedule.Database(folder / "tuning.db")) - 1


def _load(workload: Workload, kind: str, folder: Path, threads: int) -> None:
    """In a worker. Of the generic space it is the best candidate, whether or not that beats the default."""
    import xtir
    from xtir.s_tir import Schedule, meta_schedule

    arrays = workload.arrays()
    if kind == "metaschedule":
        engines.hold(metaschedule.prepare(workload, arrays, threads, folder), arrays)
        return
    func = engines.function_of(workload)
    if kind == "tuned":
        executable = xtir.compile(func, "llvm", database=folder / "tuning.db")
    elif kind == "generic":
        records = meta_schedule.Database(folder / "tuning.db").get_top_k(func, 2)
        best = next(record for record in records if record.space == "generic")
        sch = Schedule(func)
        best.trace.apply_to_schedule(sch)
        executable = xtir.compile(sch.mod, "llvm")
    else:
        executable = xtir.compile(func, "llvm", schedule="default")
    engines.hold(partial(executable["main"], *arrays), arrays)


def _times(workload: Workload, workers: dict[str, Worker], root: Path, threads: int) -> dict[str, float]:
    times = dict.fromkeys(workers, np.inf)
    expected = workload.reference()
    for kind, worker in workers.items():
        worker.ask(_load, workload, kind, folder_of(root, workload, kind), threads)
    for _ in range(_ROUNDS):
        for kind, worker in workers.items():
            times[kind] = min(times[kind], worker.ask(engines.measure, _ROUND_SECONDS))
    for kind, worker in workers.items():
        if not np.linalg.norm(worker.ask(engines.output) - expected) <= TOLERANCE * np.linalg.norm(expected):
            sys.exit(f"FAILED: {kind} is wrong on {workload.name}")
    return times


def _compare(workloads: list[Workload], kind: str, args: argparse.Namespace) -> None:
    space = "all"
    seconds = args.budget
    if kind == "generic":
        space = "generic"
        seconds *= 2
    workers = {name: Worker("xtir", args.threads, "default") for name in ("default", kind)}
    heads = ["default", kind, "trials", "speed-up"]
    peer: dict[str, Worker] = {}
    if kind == "tuned" and args.peer_budget and engines.ENGINES["tvm"].installed:
        peer["metaschedule"] = Worker("tvm", args.threads, "none")
        heads += ["MetaSchedule", "trials", f"over {kind}"]
    print_row(f"ms per call, after {seconds:g} s", *heads)
    for workload in workloads:
        trials = _tune(workload, folder_of(args.folder, workload, kind), space, seconds)
        folder = folder_of(args.folder, workload, "metaschedule")
        field = dict(workers)
        if peer and workload in _WITH_PEER:
            metaschedule.tune(workload, args.threads, args.peer_budget, folder)
            field |= peer
        times = _times(workload, field, args.folder, args.threads)
        cells = [milliseconds(times["default"]), milliseconds(times[kind]), str(trials)]
        cells.append(f"{times['default'] / times[kind]:.2f}")
        if "metaschedule" in times:
            cells += [milliseconds(times["metaschedule"]), str(metaschedule.trials_in(folder))]
            cells.append(f"{times['metaschedule'] / times[kind]:.2f}")
        print_row(workload.name, *cells)
    print()
    for worker in (workers | peer).values():
        worker.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--suite", choices=["tuned", "generic", "ranks", "fit"], help="default: all but fit")
    add("--only", metavar="REGEX", default="", help="the workloads whose names match")
    add("--budget", type=float, default=60, help="seconds; the generic space alone has twice as many")
    add("--peer-budget", type=float, default=300, help="seconds for MetaSchedule; 0 leaves it out")
    add("--folder", type=Path, default=Path("build/search"), help="for databases; default: %(default)s")
    args = parser.parse_args()
    args.threads = thread_count()
    describe_machine(["xtir", "tvm"], args.threads)
    for kind, workloads in (("tuned", SUITES["main"] + UNRULED), ("generic", [_MATMUL, _CONV])):
        if args.suite in (kind, None):
            _compare([w for w in workloads if re.search(args.only, w.name)], kind, args)
    if args.suite in ("ranks", "fit", None):
        import ranks

        if args.suite == "fit":
            ranks.fit(args.folder, args.only)
        else:
            ranks.report(args.folder, args.only)


if __name__ == "__main__":
    main()
