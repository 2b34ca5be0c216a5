"""Keeps compiled code on disk, for later processes."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from xtir.backends.runtime import artifact
from xtir.backends.runtime.binary import Binary
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.files import write_whole
from xtir.dialects.support.settings import Setting

_LAYERS = ("dialects", "script", "passes", "schedule", "backends", "compiler")
_DEFAULT_MEGABYTES = 4096
_ABANDONED_SECONDS = 24 * 3600
_MOST_BYTES_IN_FOREGROUND = 8 << 20


@dataclass
class _Writes:
    background: ThreadPoolExecutor
    has_written: bool = False


_WRITES: Setting[_Writes] = Setting()


def folder() -> Path | None:
    """None if `XTIR_CACHE_DIR` is set to nothing."""
    if (given := os.environ.get("XTIR_CACHE_DIR")) is not None:
        return Path(os.path.expanduser(given)) if given else None
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), "xtir")


def _limit() -> int:
    given = os.environ.get("XTIR_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not (given.isascii() and given.isdecimal() and len(given) < 19):
        raise XtirError(f"XTIR_CACHE_MB must be a whole number of megabytes, not {given!r}")
    return int(given) << 20


@cache
def compiler_digest() -> bytes:
    """Of xtir's own source and of the versions that it stands on. Every key includes it."""
    root = Path(__file__).parents[2]
    files = list(root.glob("*.py"))
    for layer in _LAYERS:
        files += (root / layer).rglob("*.py")
    digest = hashlib.sha256()
    for file in sorted(files):
        digest.update(file.read_bytes())
    digest.update(" ".join(map(metadata.version, ("xdsl", "llvmlite"))).encode())
    return digest.digest()


def read(key: str) -> Binary | None:
    """None if the entry is missing or damaged."""
    home = folder()
    if home is None:
        return None
    path = home / f"{key}.xtir"
    try:
        binary = artifact.read(str(path)).binary()
    except XtirError:
        return None
    with suppress(OSError):
        os.utime(path)
    return binary


def _write(home: Path, key: str, pieces: Sequence[bytes | memoryview]) -> None:
    with suppress(OSError, XtirError):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(str(home / f"{key}.xtir"), *pieces)


def write(key: str, pieces: Sequence[bytes | memoryview]) -> None:
    """Keep an artifact, unless the cache cannot be used."""
    home = folder()
    if home is None:
        return
    size = sum(map(len, pieces))
    scope = _WRITES.innermost()
    if scope is not None:
        scope.has_written = True
    if size > _limit():
        return
    if scope is not None and size > _MOST_BYTES_IN_FOREGROUND:
        scope.background.submit(copy_context().run, _write, home, key, pieces)
    else:
        _write(home, key, pieces)


@contextmanager
def writing() -> Iterator[None]:
    """Large entries are written beside the work inside. Its end waits for them, and trims the cache."""
    if _WRITES.all():
        yield
        return
    with _WRITES.entered(_Writes(ThreadPoolExecutor(1))) as scope:
        try:
            yield
        finally:
            scope.background.shutdown()
            if scope.has_written and (home := folder()) is not None:
                _trim(home)


def _trim(home: Path) -> None:
    """Remove the least recently used entries down to `XTIR_CACHE_MB`, and what killed writers left."""
    for file in home.glob(".xtir-*.tmp"):
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                file.unlink()
    entries: list[tuple[float, int, Path]] = []
    for file in home.glob("?" * 40 + ".xtir"):
        with suppress(OSError):
            status = file.stat()
            entries.append((status.st_mtime, status.st_size, file))
    excess = sum(size for _, size, _ in entries) - _limit()
    for _, size, file in sorted(entries):
        if excess <= 0:
            break
        excess -= size
        with suppress(OSError):
            file.unlink()
