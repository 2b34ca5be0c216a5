"""Multiplies the integers of dequantized operands, and applies their scales to the result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.index.expr import product
from xtir.dialects.kernels.rewriting import erase, replace_value
from xtir.dialects.relax import types
from xtir.dialects.support.dots import dots_of
from xtir.dialects.support.dtypes import FLOAT32, INT32
from xtir.dialects.support.target import Target
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import CPUPass, Graphs
from xtir.passes.relax.support.quantized import (
    CONVOLUTIONS,
    PRODUCTS,
    Dequantized,
    Operators,
    Values,
    dequantized,
    dtype_of,
    has_usual_layouts,
    known,
    known_number,
    made_by,
    rounded,
    suits_dots,
)

_LONGEST_SUM = (1 << 31) // 255**2
"""So many products of two centered bytes fit in an int32."""
_MAX_POOLS = ("nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d")
_DEEPEST_SUM = 8
_MOST_SCALED_WEIGHTS = 1 << 16
"""Of a convolution that stays in floats, as a depthwise one does."""


def _only_picks(op: relax.OperatorOp) -> bool:
    """Whether each element of its result is one of its operand, chosen by place or by order."""
    if op.OPERATOR.name in _MAX_POOLS:
        options = op.options
        widths = [width.constant for width in options["padding"]]
        has_data = all(width is not None and width < min(options["pool_size"]) for width in widths)
        return has_data and set(options["dilation"]) == {1}
    return op.OPERATOR.is_view or op.OPERATOR.name == "permute_dims"


def _before_picks(value: SSAValue) -> tuple[SSAValue, list[relax.OperatorOp]]:
    """What `value` only picks its elements from, and the operators that do so, in their order."""
    picks: list[relax.OperatorOp] = []
    while isinstance(op := value.owner, relax.OperatorOp) and _only_picks(op):
        picks.insert(0, op)
        value = op.operands[0]
    return value, picks


def _per_tensor(value: SSAValue) -> Dequantized | None:
    found = dequantized(value)
    return found if found is not None and found.zero.size == found.scale.size == 1 else None


class _DropRepeatedQuantization(OpPattern[relax.OperatorOp]):
    """Numbers that are on the steps of a quantization come back from it unchanged."""

    root = relax.OPERATORS["multiply"].op

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        outer = _per_tensor(op.result)
        quantization = outer and rounded(outer.bytes)
        division = quantization and made_by("divide", quantization.steps)
        if outer is None or quantization is None or not division:
            return
        source, divisor = division
        inner = _per_tensor(_before_picks(source)[0])
        if (
            inner is None
            or dtype_of(inner.bytes) is not dtype_of(outer.bytes)
            or source.type != op.result.type
        ):
            return
        has_one_scale = inner.scale.item() == known_number(divisor) == outer.scale.item()
        if has_one_scale and inner.zero.item() == quantization.zero == outer.zero.item():
            replace_value(op.result, source)
            erase(op)


class _Weights(NamedTuple):
    bytes: SSAValue | Values
    zero: Values
    scale: Values
    """Both have the rank of the bytes, and one element along each summed axis."""


def _per_column(parameter: Values, column_axis: int) -> Values | None:
    """Its first element along each other axis, if the rest are equal to that."""
    first = parameter[tuple(slice(None if axis == column_axis else 1) for axis in range(parameter.ndim))]
    is_repeated = not any(stride for axis, stride in enumerate(parameter.strides) if axis != column_axis)
    return first if is_repeated or (parameter == first).all() else None


def _weights(value: SSAValue, column_axis: int) -> _Weights | None:
    source, picks = _before_picks(value)
    found = dequantized(source)
    values = None if found is None else known(found.bytes)
    if found is None or values is None or not values.size:
        return None
    arrays = np.broadcast_arrays(values, found.zero, found.scale)
    for op in picks:
        if op.OPERATOR.is_view:
            arrays = [array.reshape([size.offset for size in types.dims(op.result.type)]) for array in arrays]
        elif op.OPERATOR.name == "permute_dims":
            arrays = [array.transpose(op.options["axes"]) for array in arrays]
        else:
            return None
    zero, scale = (_per_column(array, column_axis) for array in arrays[1:])
    if zero is None or scale is None or values.size // scale.size > _LONGEST_SUM:
        return None
    is_constant = relax.array_of(found.bytes) is not None and not picks
    return _Weights(found.bytes if is_constant else arrays[0], zero, scale)


def _is_normal(numbers: Values) -> bool:
    """Whether float32 has all the digits of each of them."""
    magnitudes = np.abs(numbers[numbers != 0])
    limits = np.finfo("float32")
    return bool(((limits.tiny <= magnitudes) & (magnitudes <= limits.max)).all())


def _column_axes(op: relax.OperatorOp) -> tuple[int, int]:
    """That of the weights, and how many axes of the result come after its own."""
    rank = len(types.dims(op.operands[1].type))
    return (rank - 1, 0) if op.OPERATOR.name == "matmul" else (0, rank - 2)


@dataclass
class _MultiplyIntegers(OpPattern[relax.OperatorOp]):
    root = PRODUCTS
    target: Target

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        source, picks = _before_picks(op.operands[0])
        data = _per_tensor(source)
        if data is None or dtype_of(op.result) is not FLOAT32:
            return
        if not has_usual_layouts(op) or not suits_dots(op, self.target):
            return
        column_axis, later_axes = _column_axes(op)
        weights = _weights(op.operands[1], column_axis)
        if weights is None:
            return
        scale = weights.scale.reshape(-1, *[1] * later_axes).astype("float64") * data.scale.item()
        if not _is_normal(scale):
            return
        emit = Operators(op)
        bytes = data.bytes
        for pick in picks:
            bytes = emit.like(pick, bytes)
        lhs = emit("subtract", emit.cast(bytes, INT32), np.int32(data.zero.item()))
        rhs = emit("subtract", emit.cast(emit.value(weights.bytes), INT32), weights.zero)
        sums = emit.like(op, lhs, rhs, out_dtype=None)
        result = emit("multiply", emit.cast(sums, FLOAT32), scale.astype("float32"))
        if result.type == op.result.type:
            replace_value(op.result, result)
            erase(op)


def _divided_constant(value: SSAValue, divisor: float) -> Values | None:
    values = known(value)
    if values is None:
        return None
    quotients = values.astype("float64") / divisor
    return quotients.astype("float32") if _is_normal(quotients) else None


def _divided(value: SSAValue, divisor: float, emit: Operators, depth: int = 0) -> SSAValue | None:
    """With no division, if it is a sum of constants and of products with such, perhaps rectified."""
    op = value.owner
    if not isinstance(op, relax.OperatorOp) or depth == _DEEPEST_SUM:
        return None
    match op.OPERATOR.name, list(op.operands):
        case "multiply", [steps, scale]:
            source = made_by("astype", steps)
            factor = _divided_constant(scale, divisor) if source and dtype_of(source[0]) is INT32 else None
            return None if factor is None else emit("multiply", steps, factor)
        case "add", terms:
            parts: list[SSAValue | Values] = []
            for term in terms:
                part = _divided_constant(term, divisor)
                if part is None:
                    part = _divided(term, divisor, emit, depth + 1)
                if part is None:
                    return None
                parts.append(part)
            return emit("add", *parts)
        case name, [data, weights] if name in CONVOLUTIONS and value.has_one_use() and dequantized(weights):
            is_small = product(types.dims(weights.type)).offset <= _MOST_SCALED_WEIGHTS
            scaled = _divided_constant(weights, divisor) if is_small else None
            return None if scaled is None else emit.like(op, data, scaled)
        case "nn.relu", [source]:
            inner = _divided(source, divisor, emit, depth + 1)
            return inner and emit("nn.relu", inner)
    return None


class _FoldDivision(OpPattern[relax.OperatorOp]):
    root = relax.OPERATORS["astype"].op

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        quantization = rounded(op.result)
        division = quantization and made_by("divide", quantization.steps)
        if quantization is None or not division or not isinstance(quantization.steps.owner, relax.OperatorOp):
            return
        divisor = known_number(division[1])
        if divisor is None or not 0 < divisor < np.inf:
            return
        steps = _divided(division[0], divisor, Operators(quantization.steps.owner))
        if steps is not None and steps.type == quantization.steps.type:
            replace_value(quantization.steps, steps)


@dataclass(frozen=True)
class UseIntegerProducts(CPUPass):
    """Turns a matmul or a convolution of dequantized bytes and constant weights into one of integers.

    The data needs one known scale, and the weights one for each column. Views, transposes and max pools in
    between move to the bytes. Where a sum of such results is quantized again, its scales take in the
    division. A quantization that repeats the one before it is dropped.

    This changes rounding, so a quantized result may move by one step. It leaves the old operators to
    `dead-code-elimination`, and does nothing for a GPU or for a CPU that has no integer dot products.
    """

    name = "use-integer-products"
    runs_without = "strict_math"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        if all(dot.lhs.is_float for dot in dots_of(target)):
            return
        for graph in graphs.graphs:
            apply_patterns(graph, _DropRepeatedQuantization(), _MultiplyIntegers(target), _FoldDivision())
