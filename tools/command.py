"""Turns whatever ends a command into a message and an exit status."""

from __future__ import annotations

import io
import os
import sys
import traceback
import warnings
from collections.abc import Callable

from xtir.dialects.support.errors import XtirError, XtirWarning

INTERNAL_ERROR = 70
"""EX_SOFTWARE: the exit status for a fault of xtir's own, which must not pass for a refusal."""


def run_command(command: Callable[[], None]) -> int:
    """Run `command`, and return the exit status. Only with XTIR_TRACEBACK=1 does a fault show a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            warnings.simplefilter("default", XtirWarning)
            command()
        if sys.stdout is not None:
            sys.stdout.flush()
    except XtirError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("out of memory")
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if error.filename is not None:
            return _fail(f"{error.filename}: {error.strerror}")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python fails again as it exits
        if isinstance(error, BrokenPipeError):
            return 1
        return _fail(f"cannot write the output: {error}")
    except Exception as error:
        if os.environ.get("XTIR_TRACEBACK") == "1":
            traceback.print_exc()
        place = traceback.extract_tb(error.__traceback__)[-1]
        _fail(
            f"internal error: {type(error).__name__} at {os.path.basename(place.filename)}:{place.lineno}: "
            f"{error}\n  This is a bug. Set XTIR_TRACEBACK=1 to see where it happened."
        )
        return INTERNAL_ERROR
    return 0


def _fail(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 1
