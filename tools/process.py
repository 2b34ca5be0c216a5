"""Keeps the garbage collector from slowing the start and the exit of a command."""

import atexit
import gc


def collect_rarely() -> None:
    """Call it before importing xDSL, and only in a process that is the command's own."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
