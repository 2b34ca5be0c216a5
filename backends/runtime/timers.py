"""The counters behind the timers of a profiled kernel. Each timer names its own by a symbol."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import NamedTuple

from xtir.backends.llvm.abi import is_timer, timer_names


class Profile(NamedTuple):
    """How often a timer has run, and for how long. Threads that run at once each add their own time."""

    function: str
    label: str
    calls: int
    seconds: float


class Timers:
    def __init__(self, symbols: Iterable[str]) -> None:
        self._counters = {symbol: (ctypes.c_int64 * 2)() for symbol in symbols if is_timer(symbol)}

    def addresses(self) -> dict[str, int]:
        return {symbol: ctypes.addressof(counters) for symbol, counters in self._counters.items()}

    def read(self, reset: bool) -> list[Profile]:
        rows: list[Profile] = []
        for symbol, counters in self._counters.items():
            function, label = timer_names(symbol)
            calls, nanoseconds = counters
            rows.append(Profile(function, label, calls, nanoseconds / 1e9))
            if reset:
                counters[:] = [0, 0]
        return rows
