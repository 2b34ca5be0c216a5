"""Shows a search as it goes, and plots it afterwards."""

from __future__ import annotations

import io
import math
import sys
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.files import suffix_of, write_whole
from xtir.schedule.search.database import DEFAULT, TuningRecord

_PLOTS = (".png", ".svg", ".pdf")
_SECONDS_BETWEEN_LINES = 5


class SearchProgress:
    """A bar over the seconds or else the trials. By default it shows on a terminal only."""

    def __init__(self, wanted: bool | None, seconds: float, trials: float) -> None:
        self.start = time.monotonic()
        self._by_time = seconds < math.inf
        self.history: list[tuple[int, float]] = []
        """After each trial, their number and the seconds of one run of all kernels at their best."""
        self._failed = 0
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        if wanted is None:
            wanted = on_terminal
        self._total = seconds if self._by_time else trials
        self._bar = tqdm(
            total=None if self._total == math.inf else self._total,
            disable=not wanted or sys.stderr is None,
            bar_format="{percentage:3.0f}%|{bar:24}| {elapsed} {desc}",
            mininterval=0.2 if on_terminal else _SECONDS_BETWEEN_LINES,
            miniters=0,
            desc="timing the default schedules",
        )

    def update(self, trials: int, seconds: float, record: TuningRecord) -> None:
        if record.error is not None:
            self._failed += 1
        if record.space == DEFAULT:  # the history starts when all the defaults have been timed
            self.history.clear()
        self.history.append((trials, seconds))
        gain = self.history[0][1] / seconds if seconds else 1
        text = (
            f"{trials} trials, {self._failed} failed; {seconds * 1e3:.3g} ms, {gain:.2f}x the default's speed"
        )
        self._bar.set_description_str(text, refresh=False)
        done = time.monotonic() - self.start if self._by_time else trials
        self._bar.update(min(done, self._total) - self._bar.n)

    def note(self, text: str) -> None:
        self._bar.set_description_str(text)

    def close(self) -> None:
        self._bar.leave = False
        self._bar.close()


def check_plot(path: str) -> None:
    """Before the search, which may be long."""
    if suffix_of(path) not in _PLOTS:
        raise XtirError(f"the name of a plot ends in {', '.join(_PLOTS)}, and {path!r} does not")
    if not Path(path).absolute().parent.is_dir():
        raise XtirError(f"cannot write {path}: there is no such folder")
    if find_spec("matplotlib") is None:
        raise XtirError('a plot needs matplotlib; run `pip install "xtir[tune]"`')


def write_plot(path: str, history: list[tuple[int, float]]) -> None:
    figure = import_module("matplotlib.figure").Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    trials = [number for number, _ in history]
    times = [seconds * 1e3 for _, seconds in history]
    axes.step(trials, times, where="post", label="best so far, before the final")
    axes.axhline(times[0], color="gray", linestyle="--", label="default schedule")
    axes.set(xlabel="trials", ylabel="time (ms)", ylim=(0, max(times) * 1.1 or 1))
    axes.legend(loc="lower left")
    data = io.BytesIO()
    figure.savefig(data, format=suffix_of(path)[1:], dpi=120)
    write_whole(path, data.getvalue())
