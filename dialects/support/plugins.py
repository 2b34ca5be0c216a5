"""Loads the packages that add primitives, rules, intrinsics and pipelines to xtir."""

from __future__ import annotations

import hashlib
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from xtir.dialects.support.errors import XtirError

GROUP = "xtir.plugins"
"""Each entry point of this group names a module, whose import registers what it adds."""


@cache
def _entry_points() -> list[metadata.EntryPoint]:
    return sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.name)


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def load() -> None:
    for entry in _entry_points():
        try:
            entry.load()
        except Exception as error:
            raise XtirError(f"the plugin {entry.name} cannot be loaded: {error}") from error


def _source_files(package: str) -> list[Path]:
    module = sys.modules[package]
    if not hasattr(module, "__path__"):
        return [Path(module.__file__ or "")]
    return sorted(file for folder in module.__path__ for file in Path(folder).rglob("*.py"))


def digest() -> bytes:
    """What tells one version of the plugins from another, for the cache."""
    load()
    found = hashlib.sha256()
    for entry in _entry_points():
        found.update(f"{entry.value} {entry.dist and entry.dist.version}".encode())
        for file in _source_files(_package_of(entry.module)):
            with suppress(OSError):
                found.update(file.read_bytes())
    return found.digest()


def is_built_in(kind: type) -> bool:
    return _package_of(kind.__module__) == "xtir"


def is_versioned(kind: type) -> bool:
    """Whether the cache notices a change to this class: it belongs to xtir, or to an installed plugin."""
    packages = {_package_of(entry.module) for entry in _entry_points()}
    return is_built_in(kind) or _package_of(kind.__module__) in packages
