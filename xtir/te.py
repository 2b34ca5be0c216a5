"""Tensor expressions, for `R.emit_te` and `te.create_prim_func`, with `T`'s functions such as `exp`."""

from typing import Any

from xtir.script.ir_builder.tirx import operators as _operators
from xtir.script.te import (
    Tensor,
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


_BUILDER_NAMES = {"power": "pow", "all": "And", "any": "Or"}


def const(value: float, dtype: str | None = None) -> Any:
    if dtype is None:
        return _operators.convert(value)
    return _operators.NAMES["IntImm"](dtype, value)


def __getattr__(name: str) -> Any:
    found = _operators.NAMES.get(_BUILDER_NAMES.get(name, name))
    if found is None:
        raise AttributeError(f"module 'xtir.te' has no attribute {name!r}")
    return found
