"""The counters behind the timers of a profiled kernel. Each timer names its own by a symbol."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

from xdsl.dialects.func import FuncOp

from xtir.dialects import tirx

_PREFIX = "xtir.timer."


class Profile(NamedTuple):
    """How often a timer has run, and for how long. Threads that run at once each add their own time."""

    function: str
    label: str
    calls: int
    seconds: float


def timer_symbol(function: FuncOp, op: tirx.TimerOp) -> str:
    parts = (quote(text, safe="", errors="surrogatepass") for text in (function.sym_name.data, op.label.data))
    return _PREFIX + "$".join(parts)


def is_timer(symbol: str) -> bool:
    return symbol.startswith(_PREFIX)


class Timers:
    def __init__(self, symbols: Iterable[str]) -> None:
        self._counters = {symbol: (ctypes.c_int64 * 2)() for symbol in symbols if is_timer(symbol)}

    def addresses(self) -> dict[str, int]:
        return {symbol: ctypes.addressof(counters) for symbol, counters in self._counters.items()}

    def read(self, reset: bool) -> list[Profile]:
        rows: list[Profile] = []
        for symbol, counters in self._counters.items():
            function, _, label = symbol.removeprefix(_PREFIX).partition("$")
            names = (unquote(text, errors="surrogatepass") for text in (function, label))
            rows.append(Profile(next(names), next(names), counters[0], counters[1] / 1e9))
            if reset:
                counters[:] = [0, 0]
        return rows
