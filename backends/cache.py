"""Keeps compiled code on disk, for later processes."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from xtir.backends.llvm import machine
from xtir.backends.runtime import artifact
from xtir.backends.runtime.binary import Binary
from xtir.dialects.errors import XtirError
from xtir.dialects.files import write_whole
from xtir.dialects.target import Target
from xtir.passes.context import PassContext

_LAYERS = ("dialects", "script", "passes", "schedule", "backends")
_DEFAULT_MEGABYTES = 4096
_ABANDONED_SECONDS = 24 * 3600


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
def _compiler() -> bytes:
    """A digest of xtir's own source and of the versions that it stands on."""
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    files = [*root.glob("*.py"), *(file for layer in _LAYERS for file in (root / layer).rglob("*.py"))]
    for file in sorted(files):
        digest.update(file.read_bytes())
    digest.update(" ".join(map(metadata.version, ("xdsl", "llvmlite"))).encode())
    return digest.digest()


def key_for(target: Target, parts: Iterable[str | bytes]) -> str:
    """A name for `parts` as this compiler translates them for this target, with the current options."""
    shape = (
        target.attrs,
        machine.needs_of(target),
        target.num_cores,
        [target.cache_bytes(n) for n in (1, 2, 3)],
    )
    context = PassContext.current()
    options = sorted(context.config.items()), context.disabled_pass
    digest = hashlib.sha256(_compiler() + repr((shape, options)).encode())
    for part in parts:
        digest.update(
            hashlib.sha256(part if isinstance(part, bytes) else part.encode(errors="surrogatepass")).digest()
        )
    return digest.hexdigest()[:40]


def cached(key: str, build: Callable[[], Binary]) -> Binary:
    """The entry of `key`. One that is missing or damaged is built, and a cache that cannot be used is not."""
    if (home := folder()) is None:
        return build()
    path = home / f"{key}.xtir"
    with suppress(XtirError):
        binary = artifact.read(str(path))
        with suppress(OSError):
            os.utime(path)
        return binary
    binary, limit = build(), _limit()
    pieces = artifact.serialized(binary)
    if sum(map(len, pieces)) <= limit:
        with suppress(OSError, XtirError):
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(str(path), *pieces)
    return binary


def trim() -> None:
    """Remove the least recently used entries down to `XTIR_CACHE_MB`, and what killed writers left."""
    if (home := folder()) is None:
        return
    entries: list[tuple[float, int, Path]] = []
    for file in (*home.glob("?" * 40 + ".xtir"), *home.glob(".xtir-*.tmp")):
        with suppress(OSError):
            status = file.stat()
            if file.suffix == ".xtir":
                entries.append((status.st_mtime, status.st_size, file))
            elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                file.unlink()
    excess = sum(size for _, size, _ in entries) - _limit()
    for _, size, file in sorted(entries):
        if excess > 0:
            excess -= size
            with suppress(OSError):
                file.unlink()
