"""The operators, as `R` has them."""

from typing import Any as _Any

from xtir.script.ir_builder.relax.operators import NAMES as _NAMES

__all__ = sorted(_NAMES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> _Any:
    if name not in _NAMES:
        raise AttributeError(f"module 'xtir.relax.op' has no attribute {name!r}")
    return _NAMES[name]
