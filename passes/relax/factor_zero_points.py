"""Turns a product of quantized tensors into a product of their bytes, and corrections to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.index.expr import product
from xtir.dialects.index.integers import round_up
from xtir.dialects.kernels.rewriting import erase, replace_value
from xtir.dialects.relax import types
from xtir.dialects.relax.stages import replaced
from xtir.dialects.support.dots import dots_of
from xtir.dialects.support.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from xtir.dialects.support.target import Target
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import CPUPass, Graphs
from xtir.passes.relax.support.quantized import (
    BYTES,
    CONVOLUTIONS,
    STEPS_OF_A_DOT,
    Centered,
    Operators,
    centered,
    dtype_of,
    has_usual_layouts,
    is_single,
    known,
    made_by,
    suits_dots,
)

_LONGEST_FLOAT_SUM = (1 << 24) // 255**2
"""So many products of two centered bytes are summed exactly in float32."""


def _is_the_same_along(zero: SSAValue | None, axes: Sequence[int]) -> bool:
    """The axes count from the back."""
    extents = [] if zero is None else types.dims(zero.type)
    return all(len(extents) < -axis or extents[axis] == 1 for axis in axes)


def _is_a_byte(operand: Centered) -> bool:
    """Whether its zero point is in the range of its bytes."""
    if operand.zero is None:
        return True
    dtype = dtype_of(operand.bytes)
    values = known(operand.zero)
    if values is not None:
        return bool(((dtype.limits[0] <= values) & (values <= dtype.limits[1])).all())
    source = operand.zero
    while isinstance(op := source.owner, relax.OperatorOp) and op.OPERATOR.is_view:
        source = op.operands[0]
    return [dtype_of(narrow) for narrow in made_by("astype", source)] == [dtype]


def _converted(operand: Centered, dtype: DType, emit: Operators) -> Centered:
    """With bytes of that type. What is known becomes a constant, and a zero point of zero is dropped."""
    bytes, zero = operand
    shift = np.int32(dtype.limits[0] - dtype_of(bytes).limits[0])
    values = known(bytes)
    if values is not None and (shift or relax.array_of(bytes) is None):
        bytes = emit.value((values + shift).astype(dtype.numpy))
    elif shift:
        bytes = emit.cast(emit("add", emit.cast(bytes, INT32), shift), dtype)
    points = np.zeros((), "int32") if zero is None else known(zero)
    if points is not None:
        return Centered(bytes, emit.value(points + shift) if (points + shift).any() else None)
    assert zero is not None
    return Centered(bytes, emit("add", zero, shift) if shift else zero)


def _sums(bytes: SSAValue, axes: Sequence[int], emit: Operators) -> SSAValue:
    values = known(bytes)
    if values is not None:
        return emit.value(values.sum(tuple(axes), dtype="int32", keepdims=True))
    return emit("sum", emit.cast(bytes, INT32), axis=list(axes), keepdims=True)


def _padded(
    bytes: SSAValue, widths: Sequence[tuple[Expr, Expr]], zero: SSAValue | None, emit: Operators
) -> SSAValue:
    """With the zero point, which has one element."""
    flat = [width for pair in widths for width in pair]
    if all(width == 0 for width in flat):
        return bytes
    values = known(bytes)
    if values is not None and zero is None and all(not w.terms and w.offset >= 0 for w in flat):
        return emit.value(np.pad(values, [(before.offset, after.offset) for before, after in widths]))
    point = np.zeros(()) if zero is None else known(zero)
    if point is not None:
        return emit("nn.pad", bytes, pad_width=flat, pad_value=int(point.item()))
    assert zero is not None
    byte = emit.cast(zero, dtype_of(bytes))
    return emit("bitwise_xor", emit("nn.pad", emit("bitwise_xor", bytes, byte), pad_width=flat), byte)


def _widths(value: SSAValue, axis: int, after: Expr) -> list[tuple[Expr, Expr]]:
    """For padding at the end of one axis."""
    widths = [(ZERO, ZERO)] * len(types.dims(value.type))
    widths[axis] = (ZERO, after)
    return widths


def _missing_steps(length: Expr) -> Expr:
    return ZERO if length.terms else const(-length.offset % STEPS_OF_A_DOT)


def _has_steps_in_window(channels: int, width: int, dilation: int) -> bool:
    """Whether dot products should run along the window's rows, so that an image need not be turned."""
    along_rows = channels * round_up(width, STEPS_OF_A_DOT)
    along_channels = round_up(channels, STEPS_OF_A_DOT) * width
    return channels <= STEPS_OF_A_DOT and dilation == 1 and along_rows < along_channels * 1.25


def _column_correction(lhs: Centered, rhs: Centered, axes: Sequence[int], emit: Operators) -> SSAValue:
    """The zero point of the data, times the sums of the centered weights along `axes`."""
    assert lhs.zero is not None
    sums = _sums(rhs.bytes, axes, emit)
    if rhs.zero is not None:
        depth = product(types.dims(rhs.bytes.type)[axis] for axis in axes)
        sums = emit("subtract", sums, emit("multiply", rhs.zero, np.int32(depth.offset)))
    return emit("multiply", lhs.zero, sums)


@dataclass
class _Factor(OpPattern[relax.OperatorOp]):
    target: Target

    def factored(self, op: relax.OperatorOp, lhs: Centered, rhs: Centered) -> SSAValue | None:
        raise NotImplementedError

    def as_multiplied(self, lhs: Centered, rhs: Centered, emit: Operators) -> tuple[Centered, Centered]:
        """In the types that the target's dot products take."""
        data_type = next((dot.lhs for dot in dots_of(self.target) if dot.lhs in BYTES), UINT8)
        return _converted(lhs, data_type, emit), _converted(rhs, INT8, emit)

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        lhs, rhs = map(centered, op.operands)
        if lhs is None or rhs is None or dtype_of(op.result) is not INT32:
            return
        result = self.factored(op, lhs, rhs)
        if result is not None and result.type == op.result.type:
            replace_value(op.result, result)
            erase(op)


class _FactorMatmul(_Factor):
    root = relax.OPERATORS["matmul"].op

    def factored(self, op: relax.OperatorOp, lhs: Centered, rhs: Centered) -> SSAValue | None:
        if not has_usual_layouts(op):
            return None
        depth = types.dims(rhs.bytes.type)[-2]
        if not _is_the_same_along(lhs.zero, [-1]) or not _is_the_same_along(rhs.zero, [-2]):
            return None
        emit = Operators(op)
        lhs, rhs = self.as_multiplied(lhs, rhs, emit)
        if depth.terms and rhs.zero is not None:
            return None
        missing = _missing_steps(depth)
        data = _padded(lhs.bytes, _widths(lhs.bytes, -1, missing), None, emit)
        weights = _padded(rhs.bytes, _widths(rhs.bytes, -2, missing), None, emit)
        result = emit("matmul", data, weights, out_dtype="int32")
        if lhs.zero is not None:
            result = emit("subtract", result, _column_correction(lhs, rhs, [-2], emit))
        if rhs.zero is not None:
            result = emit("subtract", result, emit("multiply", _sums(lhs.bytes, [-1], emit), rhs.zero))
        return result


class _FactorConvolution(_Factor):
    root = tuple(relax.OPERATORS[name].op for name in CONVOLUTIONS)

    def factored(self, op: relax.OperatorOp, lhs: Centered, rhs: Centered) -> SSAValue | None:
        options = op.options
        shape = types.dims(rhs.bytes.type)
        if not has_usual_layouts(op):
            return None
        summed = range(1 - len(shape), 0)
        if (
            any(size.terms for size in shape)
            or not _is_a_byte(lhs)
            or not _is_the_same_along(rhs.zero, summed)
        ):
            return None
        emit = Operators(op)
        if suits_dots(op, self.target) and (lhs.zero is None or is_single(lhs.zero)):
            data, weights = self.as_multiplied(lhs, rhs, emit)
            if weights.zero is None or options["groups"] == 1:
                return self._of_bytes(op, data, weights, emit)
        # With one group it could become Winograd's, which is not exact in floats.
        if options["groups"] == 1 or product(shape[1:]).offset > _LONGEST_FLOAT_SUM or not _is_a_byte(rhs):
            return None
        floats = [emit.cast(operand, FLOAT32) for operand in op.operands]
        return emit.cast(emit.like(op, *floats, out_dtype=None), INT32)

    def _of_bytes(self, op: relax.OperatorOp, lhs: Centered, rhs: Centered, emit: Operators) -> SSAValue:
        options = op.options
        _, depth, *window = types.dims(rhs.bytes.type)
        rank = len(window)
        padding = options["padding"] * (2 * rank // len(options["padding"]))
        border = list(zip(padding[:rank], padding[rank:]))
        widths = [(ZERO, ZERO), (ZERO, ZERO), *border]
        along_rows = _has_steps_in_window(depth.offset, window[-1].offset, options["dilation"][-1])
        axis = -1 if along_rows and options["groups"] == 1 else 1
        missing = _missing_steps(types.dims(rhs.bytes.type)[axis])
        filled = replaced(widths, axis % len(widths), (widths[axis][0], widths[axis][1] + missing))
        data = _padded(lhs.bytes, filled, lhs.zero, emit)
        weights = _padded(rhs.bytes, _widths(rhs.bytes, axis, missing), None, emit)
        result = emit.like(op, data, weights, padding=[0], out_dtype="int32")
        by_filter = [-1, *[1] * rank]
        if lhs.zero is not None:
            correction = _column_correction(lhs, rhs, range(1, rank + 2), emit)
            result = emit("subtract", result, emit("reshape", correction, shape=by_filter))
        if rhs.zero is not None:
            unfilled = _padded(lhs.bytes, widths, lhs.zero, emit)
            steps = {name: options[name] for name in ("strides", "dilation")}
            size = [extent.offset for extent in window]
            windows = emit(f"nn.sum_pool{rank}d", _sums(unfilled, [1], emit), pool_size=size, **steps)
            result = emit(
                "subtract", result, emit("multiply", windows, emit("reshape", rhs.zero, shape=by_filter))
            )
        return result


@dataclass(frozen=True)
class FactorZeroPoints(CPUPass):
    """Rewrites a matmul or a convolution of `int32(a) - za` and `int32(b) - zb` around one of the bytes.

    They get the signs that the CPU's dot products take, and zeros up to a multiple of four steps. A
    grouped convolution with too few filters for those, such as a depthwise one, is done in float32. The
    result is exact. It leaves the old operands to `dead-code-elimination`, and does nothing for a GPU.
    """

    name = "factor-zero-points"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        for graph in graphs.graphs:
            apply_patterns(graph, _FactorMatmul(target), _FactorConvolution(target))
