"""The `T` namespace of TVMScript: the IR builder's names, with decorators that parse."""

from typing import Any

from xtir.script.ir_builder import tirx as _builder
from xtir.script.parser.decorators import inline, macro, prim_func

__all__ = [*_builder.__all__, "inline", "macro", "prim_func"]  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    return getattr(_builder, name)
