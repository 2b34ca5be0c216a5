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


def __getattr__(name: str) -> Any:
    if name == "const":
        return lambda value, dtype=None: (
            _operators.convert(value) if dtype is None else _operators.NAMES["IntImm"](dtype, value)
        )
    if (found := _operators.NAMES.get({"power": "pow", "all": "And", "any": "Or"}.get(name, name))) is None:
        raise AttributeError(f"module 'xtir.te' has no attribute {name!r}")
    return found
