"""Reading and writing files."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path

from xtir.dialects.errors import XtirError

_MOST_TEXT_BYTES = 1 << 30


def suffix_of(path: str) -> str:
    return Path(path).suffix.lower()


def read_bytes(path: str, most: int = -1) -> bytes:
    """The contents of a file, or its first `most` bytes; `-` is the standard input."""
    if path == "-" and sys.stdin is None:
        raise XtirError("cannot read -: the standard input is closed")
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            return file.read(most)
    except OSError as error:
        raise XtirError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: str) -> str:
    if len(data := read_bytes(path, _MOST_TEXT_BYTES + 1)) > _MOST_TEXT_BYTES:
        raise XtirError(f"cannot read {path}: it has more than 1 GiB of text")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise XtirError(f"cannot read {path}: byte {error.start} is not UTF-8 text") from None


def _write(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)


def write_whole(path: str, *pieces: bytes | memoryview) -> None:
    """Replace a file in one step, so that a failure leaves no half of it. Devices are written to."""
    target = os.path.realpath(path)
    scratch = Path(os.path.dirname(target), f".xtir-{os.urandom(8).hex()}.tmp")
    try:
        special = path.startswith(("/dev/std", "/dev/fd/")) or not os.path.isfile(path)
        if not path or (special and os.path.exists(path)):
            _write(Path(path), pieces)
        else:
            _write(scratch, pieces)
            with suppress(FileNotFoundError):
                scratch.chmod(os.stat(target).st_mode)
            scratch.replace(target)
    except OSError as error:
        raise XtirError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            scratch.unlink()
