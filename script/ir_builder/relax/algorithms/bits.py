"""Reads the bits of a tensor as another type."""

from __future__ import annotations

from typing import Any

from xtir.dialects.relax.stages import require
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import BOOL, DType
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


def _width(dtype: DType) -> int:
    return 8 if dtype is BOOL else dtype.bits


def bitcast(x: Any, dtype: str) -> Var:
    """The types must have one size. As a kernel's operand, a 16-bit float has been rounded to its bits."""
    with checking("bitcast"):
        source, target = described("x", x), dtypes.of_tensors(dtype)
        require(_width(source.dtype) == _width(target), f"{source.dtype} and {target} differ in size")
    if source.dtype is BOOL:
        return bitcast(x.astype("uint8"), dtype)
    if target is BOOL:
        return bitcast(x, "uint8").astype(dtype)
    results = {"result": typed(source.shape, target)}
    return call_procedure("bitcast", _copy_bits, {"x": x}, results, takes_codes=True)
