"""Times a compiled function, with every call starting from the same arguments."""

from __future__ import annotations

import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from xtir import runtime
from xtir.dialects import function
from xtir.dialects.executor.samples import copies
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.regions import is_covered

_BUDGET_SECONDS = 0.2


@contextmanager
def _interruptible() -> Iterator[None]:
    """Python's handler for Ctrl-C cannot run while machine code does, so let the signal end the process."""
    own = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if replace := own and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        if replace:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _updated_in_place(op: FuncOp) -> list[int]:
    """The parameters that are written, and whose earlier contents may be read."""
    analysis = Analysis(op)
    return [
        number
        for number, parameter in enumerate(function.parameters(op))
        if parameter.written
        and not all(a.writes or is_covered(a, 0) for a in analysis.accesses_to(parameter.value))
    ]


def time_calls(
    kernel: Callable[..., None], op: FuncOp, arguments: Sequence[Any]
) -> tuple[list[Any], float, int]:
    """The arguments after one call, then the median seconds of a call, and the number of calls timed."""
    working = [np.asarray(runtime.tensor(a)) if isinstance(a, np.ndarray) else a for a in arguments]
    restored = _updated_in_place(op)

    def call() -> float:
        for number in restored:
            np.copyto(working[number], arguments[number])
        start = time.perf_counter()
        kernel(*working)
        return time.perf_counter() - start

    with _interruptible():
        first, results, samples = call(), copies(working), []
        end = time.perf_counter() + _BUDGET_SECONDS
        while first < _BUDGET_SECONDS and time.perf_counter() < end:
            samples.append(call())
    return results, statistics.median(samples or [first]), len(samples) or 1
