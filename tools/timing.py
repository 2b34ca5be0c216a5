"""Times a compiled function, with every call starting from the same arguments, and reports the figures."""

from __future__ import annotations

import signal
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from xtir import runtime
from xtir.backends.runtime.executable import Executable
from xtir.dialects.signature import Signature, Sizes

BUDGET_SECONDS = 0.2
_WORST_LINES = 3


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C end the process, also in a C function or a wait for a GPU, which never poll."""
    own = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if replace := own and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        if replace:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _is_emulated(executable: Executable) -> bool:
    return executable.device is not None and executable.device.is_emulated


def time_calls(
    executable: Executable, name: str, arguments: Sequence[Any], restored: Sequence[int]
) -> tuple[Any, float, int]:
    """The result of one call, or else the arguments after it; the median seconds; and the number of calls.

    The `restored` arguments get their contents back before each call. The arrays for a GPU go there first.
    """
    function = executable[name]
    working = [runtime.tensor(a, executable.device) if isinstance(a, np.ndarray) else a for a in arguments]
    working = [np.asarray(a) if isinstance(a, np.ndarray) else a for a in working]

    def call() -> tuple[float, Any]:
        for number in restored:
            array = working[number]
            np.copyto(array, arguments[number]) if isinstance(array, np.ndarray) else array.copyfrom(
                arguments[number]
            )
        start, result = time.perf_counter(), function(*working)
        executable.wait()
        return time.perf_counter() - start, result

    with interruptible():
        first, result = call()
        results, samples = _on_host(working if result is None else result), list[float]()
        end = time.perf_counter() + BUDGET_SECONDS
        # A first call on a GPU also loads the kernels and the weights.
        repeats = not _is_emulated(executable) and (first < BUDGET_SECONDS or executable.device is not None)
        while repeats and time.perf_counter() < end:
            samples.append(call()[0])
    return results, statistics.median(samples or [first]), len(samples) or 1


def _on_host(value: Any) -> Any:
    """A copy."""
    if isinstance(value, list | tuple):
        return type(value)(map(_on_host, value))
    return np.array(value) if hasattr(value, "__array__") else value


def report(label: str, text: str) -> None:
    print(f"{label:<9}{text}", flush=True)


def report_function(signature: Signature, sizes: Sizes, preparation: tuple[str, float]) -> None:
    values = signature.describe(sizes)
    report("function", f"{signature.name} with {values}" if values else signature.name)
    report(preparation[0], f"{preparation[1]:.2f} s")


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.2f} {unit}"


def report_time(executable: Executable, seconds: float, calls: int) -> None:
    if not _is_emulated(executable):
        return report(
            "run", f"{duration(seconds)} ({f'median of {calls} calls' if calls > 1 else 'one call'})"
        )
    report("run", f"{duration(seconds)} on the GPU executor: no race, divergent barrier or bad access")
    rows = executable.traffic()
    for space, fault, text in (
        ("global", "uncoalesced", "uncoalesced"),
        ("shared", "bank_conflicts", "bank conflicts"),
    ):
        own = [row for row in rows if row.space == space]
        report(
            space,
            f"{sum(r.requests for r in own):,} requests, {sum(getattr(r, fault) for r in own):,} {text}",
        )
        for row in sorted(own, key=lambda row: -getattr(row, fault))[:_WORST_LINES]:
            if getattr(row, fault):
                kind = f"{row.bytes}-byte {'stores' if row.writes else 'loads'}"
                report(
                    "", f"{getattr(row, fault):,} in {kind} of {row.kernel}: {row.line or 'no source'}"[:150]
                )
    return None
