"""Moves between 16-bit floats and the float32 in which they are computed."""

from __future__ import annotations

from xtir.dialects.relax.stages import accumulator
from xtir.dialects.support import dtypes
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.expr import Expr as Value


def as_result(x: Value, dtype: str) -> Value:
    """`x` in the type of a node's result. Unlike a Cast, this need not round to 16 bits."""
    if x.ty.dtype == dtype:
        return x
    return R.demote(x, dtype)


def at_least_float32(x: Value) -> Value:
    """A number beside `x` takes its type, and 16 bits would round that number or lose it."""
    dtype = accumulator(dtypes.of_tensors(x.ty.dtype)).name
    if x.ty.dtype == dtype:
        return x
    return x.astype(dtype)
