"""xtir's dialects. Importing any of them loads neither LLVM nor the layers above."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.ir import Dialect


def _load(name: str) -> Dialect:
    return getattr(import_module(f"xtir.dialects.{name}"), name.upper())


def get_all_dialects() -> dict[str, Callable[[], Dialect]]:
    """Factories for `Context.register_dialect`, by dialect name."""
    return {
        name: partial(_load, name)
        for name in ("ir", "relax", "plan", "tirx", "stir", "gpux", "sched", "llvmx", "nvvm")
    }
