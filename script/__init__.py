"""TVMScript: `from xtir.script import ir as I, relax as R, tirx as T, from_source`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xtir.script import ir, relax, tirx
    from xtir.script import tirx as tir
    from xtir.script.parser.decorators import ir_module
    from xtir.script.parser.source import from_source

__all__ = ["from_source", "ir", "ir_module", "relax", "tir", "tirx"]


def __getattr__(name: str) -> Any:
    if name == "from_source":
        return import_module("xtir.script.parser.source").from_source
    if name == "ir_module":
        return import_module("xtir.script.ir").ir_module
    if name == "tir":
        return import_module("xtir.script.tirx")
    if name in __all__:
        return import_module(f"xtir.script.{name}")
    raise AttributeError(f"module 'xtir.script' has no attribute {name!r}")
