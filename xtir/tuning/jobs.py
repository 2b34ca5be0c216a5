"""What a worker does: draft a candidate, or check and time some. Each job is a function of plain data."""

from __future__ import annotations

import pickle
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from xtir import compiler, runtime
from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.stopwatch import Stopwatch
from xtir.dialects.core.parsing import parse_mlir
from xtir.dialects.executor.samples import TOLERANCES, difference, sample_arguments
from xtir.dialects.kernels import function
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.target import Target
from xtir.passes.analysis.kernels import updated_in_place
from xtir.passes.manager.context import PassContext
from xtir.passes.manager.module import IRModule, PrimFunc
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.core.trace import Trace
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.search.cost import estimate
from xtir.schedule.search.database import TuningRecord
from xtir.schedule.search.evolution import Proposal
from xtir.schedule.search.tasks import size_names, structure_of
from xtir.tuning.isolation import Failure, Watch, isolated

_BLOCK_SECONDS = 2e-3
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 9
_FINAL_ROUNDS = 20
_FINAL_ROUNDS_A_PLACEMENT = 5
_LONGEST_FINAL = 1.5
_CLOSE = 1.08
"""A candidate within this factor of the best so far is worth all its rounds."""
_SLOWEST = 30
"""One that takes so many times as long as the default is stopped."""
_QUICK_AS_WRITTEN = 0.3


@dataclass(frozen=True)
class Problem:
    source: str
    target: str
    sizes: tuple[int, ...]
    config: bytes
    spaces: bytes
    timeout: float

    @property
    def func(self) -> PrimFunc:
        return _parsed(self.source)

    @property
    def known(self) -> dict[str, int]:
        return dict(zip(size_names(self.func.op), self.sizes))

    @contextmanager
    def context(self) -> Iterator[Target]:
        with (
            PassContext(config=pickle.loads(self.config)),
            Target(self.target) as target,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield target


class Candidate(NamedTuple):
    """A record that is yet to be measured, and the text of its program."""

    record: TuningRecord
    text: str


class Comparison(NamedTuple):
    seconds: float
    relative: float
    upper: float
    """The upper quartile of its rounds' ratios."""


def _parse(text: str) -> PrimFunc:
    return IRModule.from_op(parse_mlir(text, "<candidate>"))["main"]


_parsed = lru_cache(maxsize=64)(_parse)


def draft(problem: Problem, proposal: Proposal, patience: float) -> Candidate | Failure:
    func = problem.func

    def job(watch: Watch) -> Candidate:
        with watch.turn("scheduling", problem.timeout), problem.context() as target:
            choices = Choices(proposal.decisions, proposal.chance, proposal.seed)
            sch = pickle.loads(problem.spaces)[proposal.space](func, target, choices)
            found = sch.mod["main"]
            if found.op.function_type != func.op.function_type:
                raise XtirError("the schedule changes the function's parameters")
            steps = sch.trace.simplified().as_json()
            predicted = estimate(found, target, problem.known)
            record = TuningRecord(
                proposal.space, structure_of(found), steps, choices.changed, choices.knobs, predicted
            )
            return Candidate(record, str(sch.mod.op))

    return isolated(job, patience)


def _executable(func: PrimFunc, target: Target) -> Executable:
    """Candidates would only crowd the cache."""
    options = compiler.CompileOptions(target, use_cache=False)
    binary = compiler.build(IRModule.of(func), options)
    return compiler.backend_for(options).load(binary)


@lru_cache(maxsize=64)
def _baseline(problem: Problem, text: str) -> Executable:
    with problem.context() as target:
        return _executable(_parse(text), target)


@lru_cache(maxsize=2)
def _arguments(problem: Problem) -> list[Any]:
    return sample_arguments(problem.func.op, sizes=problem.known)


def on_device_of(executable: Executable, arguments: Sequence[Any]) -> list[Any]:
    """Copies of the arrays among some arguments."""
    return [runtime.tensor(a, executable.device) if isinstance(a, np.ndarray) else a for a in arguments]


def _is_plainly_near(want: np.ndarray, got: np.ndarray, dtype: DType) -> bool:
    """A sufficient test, which takes a tenth of the time of the full one."""
    if dtype.name != "float32" or not want.size:
        return False
    with np.errstate(all="ignore"):
        return bool(abs(want - got).max() <= TOLERANCES[dtype.name] * abs(want).mean() < np.inf)


class _Bench:
    """Arrays on which several executables take turns."""

    def __init__(self, problem: Problem, like: Executable) -> None:
        self.given = _arguments(problem)
        self.parameters = function.parameters(problem.func.op)
        self.arrays = on_device_of(like, self.given)
        self.written = [number for number, parameter in enumerate(self.parameters) if parameter.written]
        self.updated = updated_in_place(problem.func.op)

    def _restore(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            array = self.arrays[number]
            if isinstance(array, np.ndarray):
                np.copyto(array, self.given[number])
            else:
                array.copyfrom(self.given[number])

    def results(self, executable: Executable) -> list[np.ndarray]:
        self._restore(self.written)
        executable(*self.arrays)
        return [np.array(self.arrays[number]) for number in self.written]

    def check(self, executable: Executable, expected: Sequence[np.ndarray]) -> None:
        for number, want, got in zip(self.written, expected, self.results(executable)):
            parameter = self.parameters[number]
            if _is_plainly_near(want, got, parameter.dtype):
                continue
            problem = difference(parameter.name, parameter.dtype, want, got)
            if problem is not None:
                raise XtirError(f"wrong result: {problem}")

    def block(self, executable: Executable, calls: int) -> float:
        """The seconds of one call: the least of a few runs of `calls`."""
        self._restore(self.updated)
        stopwatch = Stopwatch(partial(executable["main"], *self.arrays), executable.wait)
        first = stopwatch.run(calls)
        if first > 2 * _BLOCK_SECONDS:
            return first
        return min(first, *stopwatch.repeat(_BLOCK_SECONDS - first * calls, calls))

    def calls_for(self, executable: Executable) -> int:
        return max(int(_BLOCK_SECONDS / 8 / self.block(executable, 1)), 1)


def _timing(own: Sequence[float], baseline: Sequence[float]) -> Comparison:
    ratios = sorted(a / b for a, b in zip(own, baseline))
    return Comparison(statistics.median(own), statistics.median(ratios), ratios[len(ratios) * 3 // 4])


def _compiled(problem: Problem, watch: Watch, make: Callable[[], PrimFunc]) -> Executable:
    with watch.turn("compiling", problem.timeout), problem.context() as target:
        return _executable(make(), target)


def measure_default(problem: Problem, text: str, patience: float) -> Comparison | Failure:
    """It is checked against the function as it is written, where that is quick to run."""
    _arguments(problem)

    def job(watch: Watch) -> Comparison:
        executable = _compiled(problem, watch, partial(_parse, text))
        target = Target(problem.target)
        plain = executable
        if not target.is_gpu and estimate(problem.func, target, problem.known).seconds < _QUICK_AS_WRITTEN:
            plain = _compiled(problem, watch, lambda: problem.func)
        with watch.turn("running", 4 * problem.timeout, alone=True):
            bench = _Bench(problem, executable)
            expected = bench.results(plain)
            types = [parameter.dtype for parameter in bench.parameters]
            # Narrow sums round too differently in another order.
            if not any(dtype.is_float and dtype.bits < 32 for dtype in types):
                bench.check(executable, expected)
            calls = bench.calls_for(executable)
            return Comparison(min(bench.block(executable, calls) for _ in range(_FEWEST_ROUNDS)), 1, 1)

    return isolated(job, patience)


def _prepared(problem: Problem, default: str) -> Executable:
    """Kept in the worker, which never runs it: a child cannot use a GPU that its parent has."""
    _arguments(problem)
    return _baseline(problem, default)


def measure(problem: Problem, default: str, text: str, best: float, patience: float) -> Comparison | Failure:
    """Check a candidate against the default, and time the two in turns. `best` is the ratio to beat."""
    baseline = _prepared(problem, default)

    def job(watch: Watch) -> Comparison:
        executable = _compiled(problem, watch, partial(_parse, text))
        with watch.turn("running", 4 * problem.timeout, alone=True):
            bench = _Bench(problem, baseline)
            start = time.perf_counter()
            expected = bench.results(baseline)
            watch.limit("running", min(_SLOWEST * (time.perf_counter() - start) + 1, 4 * problem.timeout))
            bench.check(executable, expected)
            watch.limit("running", 4 * problem.timeout)
            calls = bench.calls_for(baseline)
            own: list[float] = []
            other: list[float] = []
            while len(own) < _MOST_ROUNDS:
                other.append(bench.block(baseline, calls))
                own.append(bench.block(executable, calls))
                margin = _CLOSE if len(own) >= _FEWEST_ROUNDS else 2
                if min(own) / min(other) > best * margin:
                    break
            return _timing(own, other)

    return isolated(job, patience)


def final(
    problem: Problem, default: str, traces: Sequence[object], patience: float
) -> list[Comparison] | Failure:
    """Replay, check and time several candidates, in turns with the default and on newly placed arrays."""
    baseline = _prepared(problem, default)

    def replayed(steps: object) -> PrimFunc:
        sch = Schedule(problem.func)
        Trace.from_json(steps).apply_to_schedule(sch)
        return sch.mod["main"]

    def job(watch: Watch) -> list[Comparison]:
        field = [baseline, *(_compiled(problem, watch, partial(replayed, steps)) for steps in traces)]
        with watch.turn("running", 4 * problem.timeout * len(field), alone=True):
            bench = _Bench(problem, baseline)
            expected = bench.results(baseline)
            calls = bench.calls_for(baseline)
            for executable in field[1:]:
                bench.check(executable, expected)
            times: list[list[float]] = [[] for _ in field]
            end = time.perf_counter() + _LONGEST_FINAL
            for number in range(1, _FINAL_ROUNDS + 1):
                for place in np.roll(range(len(field)), number):
                    times[place].append(bench.block(field[place], calls))
                if number % _FINAL_ROUNDS_A_PLACEMENT == 0:
                    if time.perf_counter() > end:
                        break
                    bench = _Bench(problem, baseline)
            return [_timing(own, times[0]) for own in times[1:]]

    return isolated(job, patience)
