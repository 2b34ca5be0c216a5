"""Times a compiled function, with every call starting from the same arguments."""

from __future__ import annotations

import signal
import statistics
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xtir import runtime
from xtir.backends.runtime.executable import Executable
from xtir.backends.runtime.stopwatch import Stopwatch

BUDGET_SECONDS = 0.2


class Measurement(NamedTuple):
    result: Any
    """That of the first call; or, if it gives none, the arguments after it."""
    seconds: float
    """The median."""
    calls: int


@contextmanager
def _interruptible() -> Iterator[None]:
    """Let Ctrl-C end the process, also in a C function or a wait for a GPU, which never poll."""
    has_own_handler = signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    if has_own_handler or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def is_emulated(executable: Executable) -> bool:
    return executable.device is not None and executable.device.is_emulated


def _copy_on_host(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_copy_on_host, value))
    if hasattr(value, "__array__"):
        return np.array(value)
    return value


def _copy_for(executable: Executable, argument: object) -> Any:
    if not isinstance(argument, np.ndarray):
        return argument
    copy = runtime.tensor(argument, executable.device)
    if executable.device is None:
        return np.asarray(copy)
    return copy


def _is_worth_repeating(executable: Executable, first_seconds: float) -> bool:
    if executable.device is None:
        return first_seconds < BUDGET_SECONDS
    return not executable.device.is_emulated  # a first call on a GPU also loads the kernels and the weights


def measure(executable: Executable, stopwatch: Stopwatch, arguments: Sequence[object] = ()) -> Measurement:
    with _interruptible():
        result, first = stopwatch.once()
        result = _copy_on_host(arguments if result is None else result)
        samples = [first]
        if _is_worth_repeating(executable, first):
            samples = stopwatch.repeat(BUDGET_SECONDS)
    return Measurement(result, statistics.median(samples), len(samples))


def stopwatch_for(
    executable: Executable, name: str, arguments: Sequence[Any], restored: Sequence[int]
) -> tuple[Stopwatch, list[Any]]:
    """It calls the function on copies, and first gives the `restored` ones their contents back."""
    copies = [_copy_for(executable, argument) for argument in arguments]

    def restore() -> None:
        for number in restored:
            if executable.device is None:
                np.copyto(copies[number], arguments[number])
            else:
                copies[number].copyfrom(arguments[number])

    return Stopwatch(partial(executable[name], *copies), executable.wait, restore), copies


def time_calls(
    executable: Executable, name: str, arguments: Sequence[Any], restored: Sequence[int]
) -> Measurement:
    return measure(executable, *stopwatch_for(executable, name, arguments, restored))
