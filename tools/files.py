"""Reading and writing the commands' files, and reporting their errors."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from xtir.dialects.errors import XtirError


def read_text(path: str) -> str:
    """The text of a file; `-` is the standard input."""
    try:
        return (sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()).decode()
    except OSError as error:
        raise XtirError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise XtirError(f"cannot read {path}: byte {error.start} is not UTF-8 text") from None


def write_whole(path: str, data: bytes) -> None:
    """Replace a file in one step, so that a failure leaves no half of it. Devices are written to."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)
        else:
            scratch.write_bytes(data)
            scratch.replace(target)
    except OSError as error:
        raise XtirError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def run_command(command: Callable[[], None]) -> int:
    """Run `command`, and return the exit status. Bad input gets a message and no traceback."""
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        command()
        sys.stdout.flush()
    except XtirError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
