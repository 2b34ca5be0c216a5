"""Turns the product of two quantized matrices into a product of their bytes, and corrections to it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, replace_value
from xtir.dialects.relax import types
from xtir.dialects.support.target import Target
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import CPUPass, Graphs, emit_constant

_HALF_RANGE = 128
"""What a byte grows by when it is made unsigned."""


class _Quantized(NamedTuple):
    bytes: SSAValue
    zero: SSAValue | None


def _made_by(name: str, value: SSAValue) -> list[SSAValue]:
    op = value.owner
    if isinstance(op, relax.OperatorOp) and op.OPERATOR.name == name:
        return list(op.operands)
    return []


def _before_cast(value: SSAValue) -> SSAValue:
    (source,) = _made_by("astype", value) or [value]
    return source


def _dtype(value: SSAValue) -> str:
    return types.tensors(value.type)[0].dtype.name


def _quantized(value: SSAValue, axis: int) -> _Quantized | None:
    """The bytes that were widened, and their zero point, if that is constant along the summed `axis`."""
    wide, zero = _made_by("subtract", value) or (value, None)
    narrow = _before_cast(wide)
    if wide.type != value.type or _dtype(narrow) not in ("int8", "uint8"):
        return None
    extents = [] if zero is None else types.dims(zero.type)
    if len(extents) >= -axis and extents[axis] != 1:
        return None
    return _Quantized(narrow, zero)


def _shifted(zero: SSAValue | None, by: int, emitter: Emitter) -> SSAValue | None:
    if by == 0:
        return zero
    shift = emit_constant(emitter, np.int32(by))
    return shift if zero is None else relax.emit_operator(emitter, "add", zero, shift)


def _as_unsigned(data: _Quantized, emitter: Emitter) -> _Quantized:
    if _dtype(data.bytes) == "uint8":
        return data
    emit = partial(relax.emit_operator, emitter)
    wide = emit("astype", data.bytes, dtype="int32")
    raised = emit("add", wide, emit_constant(emitter, np.int32(_HALF_RANGE)))
    return _Quantized(emit("astype", raised, dtype="uint8"), _shifted(data.zero, _HALF_RANGE, emitter))


def _as_signed(
    weights: _Quantized, values: NDArray[np.integer], emitter: Emitter
) -> tuple[_Quantized, NDArray[np.int32]]:
    """The weights as int8, and their values. A zero point that is then known to be zero is dropped."""
    shift = -_HALF_RANGE if _dtype(weights.bytes) == "uint8" else 0
    known = None if weights.zero is None else relax.array_of(_before_cast(weights.zero))
    is_centred = known is not None and (known.require() == -shift).all()
    zero = None if is_centred else _shifted(weights.zero, shift, emitter)
    signed = values.astype(np.int32) + shift
    if shift:
        return _Quantized(emit_constant(emitter, signed.astype("int8")), zero), signed
    return _Quantized(weights.bytes, zero), signed


class _Factor(OpPattern[relax.OperatorOp]):
    root = relax.OPERATORS["matmul"].op

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        if {_dtype(value) for value in (*op.operands, op.result)} != {"int32"}:
            return
        lhs = _quantized(op.operands[0], -1)
        rhs = _quantized(op.operands[1], -2)
        if lhs is None or rhs is None or len(types.dims(lhs.bytes.type)) < 2:
            return
        weights = relax.array_of(rhs.bytes)
        if weights is None or weights.require().ndim != 2:
            return
        emitter = Emitter.before(op)
        emit = partial(relax.emit_operator, emitter)
        lhs = _as_unsigned(lhs, emitter)
        rhs, signed = _as_signed(rhs, weights.require(), emitter)
        result = emit("matmul", lhs.bytes, rhs.bytes, out_dtype="int32")
        if lhs.zero is not None:
            column_sums = emit_constant(emitter, signed.sum(0, dtype="int32"))
            if rhs.zero is not None:
                depth = emit_constant(emitter, np.int32(len(signed)))
                column_sums = emit("subtract", column_sums, emit("multiply", rhs.zero, depth))
            result = emit("subtract", result, emit("multiply", lhs.zero, column_sums))
        if rhs.zero is not None:
            row_sums = emit("sum", emit("astype", lhs.bytes, dtype="int32"), axis=-1, keepdims=True)
            result = emit("subtract", result, emit("multiply", row_sums, rhs.zero))
        if result.type == op.result.type:
            replace_value(op.result, result)
            erase(op)


@dataclass(frozen=True)
class FactorZeroPoints(CPUPass):
    """Rewrites `(int32(a) - za) @ (int32(b) - zb)`, for bytes `a` and constant `b`, around uint8 times int8.

    That is what a CPU's dot-product instructions take. The result is exact. It leaves the old operands to
    `dead-code-elimination`, and does nothing for a GPU.
    """

    name = "factor-zero-points"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        for graph in graphs.graphs:
            apply_patterns(graph, _Factor())
