"""Times xtir beside NumPy, ONNX Runtime and unscheduled TVM, and checks every result.

The engines take turns over several rounds. A figure is the median call of an engine's best round.
"""

from __future__ import annotations

import argparse
import os
import platform
import re
import statistics
import sys
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import compile_time
import engines
import models
import numpy as np
import quantized
from engines import ENGINES, Worker, print_row
from llvmlite.binding import get_host_cpu_name
from workloads import SUITES, Workload

from xtir.dialects.support.target import thread_count

TOLERANCE = 1e-5
"""The relative error allowed, in the 2-norm of the output."""
_ROUND_SECONDS = 0.1
_SLOW_CALL_SECONDS = 0.25
"""An engine that takes this long a call is timed in the first round alone."""


@dataclass
class Result:
    seconds: dict[str, float] = field(default_factory=dict)
    compile_seconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        """The best peer's time over xtir's."""
        peers = [seconds for engine, seconds in self.seconds.items() if engine != "xtir"]
        if not peers or "xtir" not in self.seconds:
            return None
        return min(peers) / self.seconds["xtir"]

    def cell(self, engine: str) -> str:
        if engine in self.seconds:
            return milliseconds(self.seconds[engine])
        if engine in self.failures:
            return "FAILED"
        return "missing"


def measure(workload: Workload, workers: dict[str, Worker], rounds: int) -> Result:
    result = Result()
    expected = workload.reference()
    engines.settle()
    for name, worker in workers.items():
        try:
            result.compile_seconds[name] = worker.ask(engines.load, name, workload)
            result.seconds[name] = worker.ask(engines.measure, _ROUND_SECONDS)
        except Exception as error:  # one engine's failure must not cost the other figures
            result.failures[name] = f"{type(error).__name__}: {error}"
    for _ in range(rounds - 1):
        for name, best in result.seconds.items():
            if best < _SLOW_CALL_SECONDS:
                result.seconds[name] = min(best, workers[name].ask(engines.measure, _ROUND_SECONDS))
    for name in list(result.seconds):
        difference = workers[name].ask(engines.output) - expected
        error = np.sqrt((difference**2).sum() / (expected**2).sum())
        if not error <= TOLERANCE:
            result.failures[name] = f"wrong result, with a relative error of {error:.2g}"
            del result.seconds[name]
    return result


def _gigaflops(workload: Workload, seconds: float) -> str:
    from xtir.tools.flops import count_flops

    flops = count_flops(engines.function_of(workload).op, {})
    return f"{flops / seconds / 1e9:.1f}" if flops else "-"


def _peak() -> float:
    """In a worker: the best of several measurements."""
    from xtir.target import Target
    from xtir.tools.ceilings import peak_flops

    return max(peak_flops.__wrapped__(Target("llvm")) for _ in range(12))


def milliseconds(seconds: float) -> str:
    return np.format_float_positional(seconds * 1e3, 3, unique=False, fractional=False, trim="k").rstrip(".")


def compare(workloads: list[Workload], names: list[str], workers: dict[str, Worker], rounds: int) -> bool:
    """Print the table, and return whether every engine was right on every workload."""
    print_row("float32, ms per call", *names, "peer/xtir", "GFLOP/s", "compile s")
    ratios: dict[str, float] = {}
    failures: list[str] = []
    for workload in workloads:
        result = measure(workload, workers, rounds)
        cells = [result.cell(name) for name in names]
        cells.append("-" if result.ratio is None else f"{result.ratio:.2f}")
        if "xtir" in result.seconds:
            cells += [_gigaflops(workload, result.seconds["xtir"]), f"{result.compile_seconds['xtir']:.2f}"]
        print_row(workload.name, *cells)
        if result.ratio is not None:
            ratios[workload.name] = result.ratio
        failures += [f"{name} on {workload.name}: {why}" for name, why in result.failures.items()]
    if ratios:
        mean = statistics.geometric_mean(ratios.values())
        worst = min(ratios, key=ratios.__getitem__)
        print(f"\nbest peer / xtir over {len(ratios)} workloads: geometric mean {mean:.2f}, ", end="")
        print(f"minimum {ratios[worst]:.2f} ({worst})")
    if "xtir" in workers:
        print(f"the FMA peak is {workers['xtir'].ask(_peak) / 1e9:.0f} GFLOP/s")
    for failure in failures:
        print(f"FAILED: {failure}", file=sys.stderr)
    return not failures


def describe_machine(names: list[str], threads: int) -> None:
    info = Path("/proc/cpuinfo")
    name = platform.processor() or platform.machine()
    if info.exists() and (model := re.search(r"model name\s*: (.*)", info.read_text())):
        name = model[1]
    print(f"{name} ({get_host_cpu_name()}), {threads} threads")
    packages = [ENGINES[name].distribution for name in names if ENGINES[name].installed]
    blas = np.show_config("dicts")["Build Dependencies"]["blas"]
    versions = [f"{package} {version(package)}" for package in (*packages, "xdsl", "llvmlite")]
    print(", ".join([*versions, f"{blas['name']} {blas['version']}", f"Python {platform.python_version()}"]))
    print()


def _workloads_of(suite: str | None) -> list[Workload | models.Model]:
    of_models = {
        "models": models.MODELS,
        "networks": models.OTHERS,
        "whole": models.WHOLE,
        "compile": compile_time.MODELS,
        "quantized": quantized.WORKLOADS,
    }
    if suite is None:
        return [*SUITES["main"], *models.MODELS]
    if suite in of_models:
        return list(of_models[suite])
    return list(SUITES.get(suite, SUITES["main"]))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--suite",
        choices=[*SUITES, "models", "networks", "whole", "quantized", "overhead", "scaling", "compile"],
        help="default: main, and models",
    )
    parser.add_argument("--only", metavar="REGEX", default="", help="the workloads whose names match")
    parser.add_argument("--engines", default=",".join(ENGINES), help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=thread_count(), help="default: the CPUs available")
    parser.add_argument("--rounds", type=int, help="default: 12 for the whole main suite, else 4")
    parser.add_argument("--schedule", choices=["default", "none"], default="default")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="another xtir, for --suite compile")
    args = parser.parse_args()
    args.engines = list(dict.fromkeys(args.engines.split(",")))
    if unknown := set(args.engines) - set(ENGINES):
        parser.error(f"unknown engine {min(unknown)!r}; the engines are {', '.join(ENGINES)}")
    if args.rounds is None:
        is_whole_main_suite = args.suite in ("main", None) and not args.only
        args.rounds = 12 if is_whole_main_suite else 4
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    suite = _workloads_of(args.suite)
    try:
        args.workloads = [workload for workload in suite if re.search(args.only, workload.name)]
    except re.error as error:
        parser.error(f"--only: {error}")
    if not args.workloads:
        parser.error(f"--only matches none of: {', '.join(workload.name for workload in suite)}")
    return args


def main() -> int:
    args = _arguments()
    if args.suite == "compile":
        describe_machine(["xtir"], args.threads)
        compile_time.report(args.workloads, args.beside, args.rounds)
        return 0
    if args.suite == "quantized":
        describe_machine(["xtir", "onnxruntime"], args.threads)
        return 0 if quantized.report(args.workloads, args.threads, 2 * min(args.rounds, 4)) else 1
    if args.suite == "scaling":
        import scaling

        describe_machine(["xtir"], args.threads)
        scaling.report()
        return 0
    if args.suite == "overhead":
        import overhead

        os.environ["XTIR_NUM_THREADS"] = str(args.threads)
        describe_machine(["xtir"], args.threads)
        overhead.report(args.workloads, args.schedule)
        return 0
    describe_machine(args.engines, args.threads)
    kernels = [workload for workload in args.workloads if isinstance(workload, Workload)]
    right = not kernels or _compare_kernels(kernels, args)
    networks = [workload for workload in args.workloads if isinstance(workload, models.Model)]
    if kernels and networks:
        print()
    if networks:
        if ENGINES["onnxruntime"].installed and {"xtir", "onnxruntime"} <= set(args.engines):
            right &= models.report(networks, args.threads, 2 * min(args.rounds, 4))
        else:
            print("the models are left out, as they need the engines xtir and onnxruntime")
    return 0 if right else 1


def _compare_kernels(kernels: list[Workload], args: argparse.Namespace) -> bool:
    workers = {n: Worker(n, args.threads, args.schedule) for n in args.engines if ENGINES[n].installed}
    try:
        for worker in workers.values():
            worker.ready.exception()  # a failure shows again, and is reported, on each workload
        return compare(kernels, args.engines, workers, args.rounds)
    finally:
        for worker in workers.values():
            worker.close()


if __name__ == "__main__":
    sys.exit(main())
