"""Tensor expressions, for `R.emit_te` and `te.create_prim_func`, with `T`'s functions such as `exp`."""

from typing import Any

from xtir import tirx as _tirx
from xtir.script import te_operators as _te_operators  # noqa: F401  # gives tensors their arithmetic
from xtir.script.te import (
    Tensor,
    comm_reducer,
    compute,
    create_prim_func,
    max,
    min,
    placeholder,
    prod,
    reduce_axis,
    sum,
    var,
)

__all__ = [
    "Tensor",
    "comm_reducer",
    "compute",
    "create_prim_func",
    "max",
    "min",
    "placeholder",
    "prod",
    "reduce_axis",
    "sum",
    "var",
]


def __getattr__(name: str) -> Any:
    try:
        return getattr(_tirx, name)
    except AttributeError:
        raise AttributeError(f"module 'xtir.te' has no attribute {name!r}") from None
