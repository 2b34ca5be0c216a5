"""Shows how many kernels of a long compile are done."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 1
_SECONDS_BETWEEN_LINES = 5


@contextmanager
def counting(total: int, wanted: bool | None) -> Iterator[Callable[[], object]]:
    """Gives a function to call after each kernel. By default only a terminal shows anything."""
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    is_shown = on_terminal if wanted is None else wanted
    if not is_shown or sys.stderr is None:
        yield lambda: None
        return
    from tqdm import tqdm  # even a disabled bar would start a thread

    with tqdm(
        desc="compiling kernels",
        total=total,
        leave=False,
        delay=_QUIET_SECONDS,
        mininterval=0.2 if on_terminal else _SECONDS_BETWEEN_LINES,
        miniters=0,
        bar_format="{desc}: {n_fmt} of {total_fmt} |{bar:24}| {elapsed}",
    ) as bar:
        yield bar.update
