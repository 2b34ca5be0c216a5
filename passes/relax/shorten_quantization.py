"""Computes what is made of a quantized tensor straight from the floats, with one rounding and clipping."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.kernels.rewriting import replace_value
from xtir.dialects.relax import types
from xtir.dialects.support.dtypes import FLOAT32, INT32
from xtir.dialects.support.target import Target
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.dead_code_elimination import remove_dead_ops
from xtir.passes.relax.support.graphs import CPUPass, Graphs
from xtir.passes.relax.support.quantized import BYTES, Operators, dtype_of, known_number, rounded

_LARGEST_OFFSET = 1 << 16
_DEEPEST_SUM = 8


def _magnitude(value: SSAValue, depth: int = 0) -> float:
    """A bound on its elements. If that is finite, none is a NaN."""
    dtype = dtype_of(value)
    array = relax.array_of(value)
    op = value.owner
    if array is not None and array.count:
        return float(np.nan_to_num(np.abs(array.require().astype("float64")).max(), nan=math.inf))
    if not dtype.is_float:
        return float(1 << dtype.bits)
    if not isinstance(op, relax.OperatorOp) or depth == _DEEPEST_SUM or dtype is not FLOAT32:
        return math.inf
    name = op.OPERATOR.name
    if name == "round_within":
        return 2.0 * _LARGEST_OFFSET
    if name not in ("add", "multiply", "astype", "nn.relu"):
        return math.inf
    bounds = [_magnitude(operand, depth + 1) for operand in op.operands]
    bound = math.prod(bounds) if name == "multiply" else sum(bounds)
    return bound if bound < FLOAT32.limits[1] / 2 else math.inf


def _shift(op: Operation, source: SSAValue) -> int | None:
    """What it adds to `source`, if it does only that or converts it."""
    if not isinstance(op, relax.OperatorOp) or op.operands[0] is not source:
        return None
    if op.OPERATOR.name == "astype":
        return 0
    if op.OPERATOR.name not in ("add", "subtract") or types.dims(op.result.type) != types.dims(source.type):
        return None
    number = known_number(op.operands[1])
    if number is None or not float(number).is_integer():
        return None
    return int(number) if op.OPERATOR.name == "add" else -int(number)


def _forms(bytes: SSAValue) -> dict[SSAValue, int]:
    """The values that other work reads and that are the bytes plus a number, each with that number."""
    low, high = dtype_of(bytes).limits
    found: dict[SSAValue, int] = {}
    pending = [(bytes, 0)]
    while pending:
        value, offset = pending.pop()
        for user in dict.fromkeys(use.operation for use in value.uses):
            shift = _shift(user, value)
            if shift is not None and dtype_of(user.results[0]) in (*BYTES, INT32, FLOAT32):
                least, most = dtype_of(user.results[0]).limits
                moved = offset + shift
                if least <= low + moved and high + moved <= most and abs(moved) < _LARGEST_OFFSET:
                    pending.append((user.results[0], moved))
                    continue
            found[value] = offset
    return found


class _Shorten(OpPattern[relax.OperatorOp]):
    root = relax.OPERATORS["astype"].op

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        quantization = rounded(op.result)
        forms = _forms(op.result) if quantization and op.result.first_use else {}
        if quantization is None or not forms:
            return
        steps, zero = quantization
        stored, stored_offset = next(iter(forms.items()))
        if len({(dtype_of(value), offset) for value, offset in forms.items()}) > 1:
            narrow = (form for form in forms.items() if dtype_of(form[0]) in BYTES)
            stored, stored_offset = next(narrow, (op.result, 0))
        low, high = (limit - zero for limit in dtype_of(op.result).limits)
        nan = low if _magnitude(steps) < math.inf else -zero
        emit = Operators(op)
        dtype = dtype_of(stored)
        first = emit(
            "round_within", steps, low=low, high=high, nan=nan, offset=zero + stored_offset, dtype=dtype.name
        )
        for value, offset in forms.items():
            assert isinstance(value.owner, relax.OperatorOp)
            emit = Operators(value.owner)
            new = first
            if offset != stored_offset:
                new = emit("add", emit.cast(first, INT32), np.int32(offset - stored_offset))
            replace_value(value, emit.cast(new, dtype_of(value)))


@dataclass(frozen=True)
class ShortenQuantization(CPUPass):
    """Replaces `bytes(round(x) + zero)`, and the casts and shifts of those bytes, by one `round_within`.

    So a tensor that is dequantized at once never becomes an integer, and one that has several readers is
    stored once, in the bytes that a product wants. The result is exact. It does nothing for a GPU.
    """

    name = "shorten-quantization"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        for graph in graphs.graphs:
            apply_patterns(graph, _Shorten())
            remove_dead_ops(graph.body.block)
