"""Times the calls of a compiled function."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Stopwatch:
    call: Callable[[], object]
    wait: Callable[[], object] = _nothing
    """Returns when the calls so far are done."""
    prepare: Callable[[], object] = _nothing
    """Comes before each run, outside the clock."""
    agree: Callable[[float], float] = float
    """Turns each rank's reading of its clock into one that they all share."""

    def run(self, calls: int = 1, least_seconds: float = 0) -> float:
        """The seconds of one call, in a run that is at least so many calls and seconds long."""
        call = self.call
        self.prepare()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        while least_seconds and time.perf_counter() - start < least_seconds:
            call()
            calls += 1
        self.wait()
        return self.agree(time.perf_counter() - start) / calls

    def once(self) -> tuple[object, float]:
        """The result of one call, and its seconds."""
        results: list[object] = []
        seconds = replace(self, call=lambda: results.append(self.call())).run()
        return results[0], seconds

    def repeat(self, seconds: float, calls: int = 1, least_runs: int = 1) -> list[float]:
        """The seconds of one call, in each of the runs that start within `seconds`."""
        start = time.perf_counter()
        samples: list[float] = []
        while len(samples) < least_runs or self.agree(time.perf_counter() - start) < seconds:
            samples.append(self.run(calls))
        return samples
