"""Loads the packages that add primitives, rules, intrinsics and pipelines to xtir."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from xtir.dialects.errors import XtirError

GROUP = "xtir.plugins"
"""Each entry point of this group names a module, whose import registers what it adds."""

added_rules: list[Any] = []
"""What `register_rule` has been given."""
scoped_rules: ContextVar[tuple[Any, ...]] = ContextVar("scoped_rules", default=())
"""Those of the tuning databases that are in use. Each has a `digest()` of its contents, for the cache."""


@cache
def _entry_points() -> list[metadata.EntryPoint]:
    return sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.name)


def load() -> None:
    for entry in _entry_points():
        try:
            entry.load()
        except Exception as error:
            raise XtirError(f"the plugin {entry.name} cannot be loaded: {error}") from error


def sources() -> Iterator[bytes]:
    """What tells one version of the plugins from another, for the cache."""
    load()
    for entry in _entry_points():
        yield f"{entry.value} {entry.dist and entry.dist.version}".encode()
        package = entry.module.partition(".")[0]
        for folder in getattr(sys.modules[package], "__path__", None) or [None]:
            files = (
                sorted(Path(folder).rglob("*.py")) if folder else [Path(sys.modules[package].__file__ or "")]
            )
            with suppress(OSError):
                yield from (file.read_bytes() for file in files)


def is_installed(module: str) -> bool:
    """Whether `sources` covers a module."""
    return any(module.partition(".")[0] == entry.module.partition(".")[0] for entry in _entry_points())
