"""The `R` namespace of TVMScript: the IR builder's names, with a decorator that parses."""

from typing import Any as _Any

from xtir.script.ir_builder import relax as _builder
from xtir.script.parser.decorators import function as function

__all__ = list(_builder.__all__)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> _Any:
    return getattr(_builder, name)
