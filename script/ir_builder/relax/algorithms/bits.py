"""Reads the bits of a tensor as another type."""

from __future__ import annotations

from typing import Any

from xtir.dialects.relax.stages import require
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import BOOL
from xtir.script.ir_builder import tirx as T
from xtir.script.ir_builder.relax.algorithms.procedures import (
    Buffer,
    block,
    call_procedure,
    checking,
    described,
    typed,
)
from xtir.script.ir_builder.relax.expr import Var


def _copy_bits(x: Buffer, result: Buffer) -> None:
    with block("bitcast", *x.shape) as place:
        result[tuple(place)] = T.reinterpret(result.dtype, x[tuple(place)])


def bitcast(x: Any, dtype: str) -> Var:
    """The types must have one size. As a kernel's operand, a 16-bit float has been rounded to its bits."""
    with checking("bitcast"):
        source, target = described("x", x), dtypes.named(dtype)
        require(source.dtype.bytes == target.bytes, f"{source.dtype} and {target} differ in size")
    if source.dtype is BOOL or target is BOOL:
        return x.astype(dtype)
    return call_procedure("bitcast", _copy_bits, {"x": x}, {"result": typed(source.shape, target)})
