"""Turns batch normalization into a scale and a shift."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax import types
from xtir.dialects.relax.stages import accumulator
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import GraphPass, Graphs, emit_constant, replace

_FARTHEST_MEAN = 32
"""In spreads. Folding the mean into the shift multiplies the rounding error by about this much."""


def _values(statistic: SSAValue) -> NDArray[np.float64] | None:
    """Of a constant, which may have been cast."""
    maker = statistic.owner
    if isinstance(maker, relax.OperatorOp) and maker.OPERATOR.name == "astype":
        statistic = maker.operands[0]
    array = relax.array_of(statistic)
    return None if array is None else array.require().astype("float64")


def _mean_is_small(mean: SSAValue, variance: SSAValue, epsilon: float) -> bool:
    means = _values(mean)
    variances = _values(variance)
    if means is None or variances is None:
        return False
    with np.errstate(all="ignore"):
        return bool((abs(means) <= _FARTHEST_MEAN * np.sqrt(variances + epsilon)).all())


@dataclass
class _Decompose(OpPattern[relax.OperatorOp]):
    root = relax.OPERATORS["nn.batch_norm"].op
    keep_training: bool

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        options = op.options
        if options["training"] and self.keep_training:
            return
        emitter = Emitter.before(op)
        type = op.operands[0].type
        assert isinstance(type, relax.TensorType)
        wide = accumulator(type.dtype)
        later_axes = len(type.shape) - 1 - options["axis"] % len(type.shape)

        def emit(name: str, *operands: SSAValue, **given: object) -> SSAValue:
            return relax.emit_operator(emitter, name, *operands, **given)

        def number(value: float) -> SSAValue:
            return emit_constant(emitter, np.array(value, wide.numpy))

        def along(vector: SSAValue) -> SSAValue:
            return emit("expand_dims", vector, axis=list(range(1, later_axes + 1)))

        operands = list(op.operands)
        if wide is not type.dtype:
            operands = [emit("astype", operand, dtype=wide) for operand in operands]
        data, gamma, beta, mean, variance = operands
        spread = emit("sqrt", emit("add", variance, number(options["epsilon"])))
        scale = emit("divide", gamma if options["scale"] else number(1), spread)
        shift = beta if options["center"] else number(0)
        if _mean_is_small(op.operands[3], op.operands[4], options["epsilon"]):
            shift = emit("subtract", shift, emit("multiply", mean, scale))
        else:
            data = emit("subtract", data, along(mean))
        result = emit("multiply", data, along(scale))
        result = emit("add", result, along(shift) if types.dims(shift.type) else shift)
        if wide is not type.dtype:
            result = emit("demote", result, dtype=type.dtype)
        fields = relax.TupleOp.get([result, *op.operands[3:]])
        if fields.result.type == op.result.type:
            replace(op, fields)
        else:
            replace(op, fields, relax.MatchCastOp.get(fields.result, op.result.type))


@dataclass(frozen=True)
class DecomposeOpsForInference(GraphPass):
    """Turns `relax.nn.batch_norm` into a scale and a shift, which fold if the statistics are constant.

    The mean is subtracted first, unless the constants show that it is small beside the spread. One in
    training mode is turned to its moving statistics too, unless `keep-training` is set.
    """

    name = "decompose-ops-for-inference"
    runs_without = "strict_math"
    func_name: str | None = None
    keep_training: bool = False

    def run(self, graphs: Graphs) -> None:
        for graph in graphs.graphs:
            if self.func_name in (None, graph.sym_name.data):
                apply_patterns(graph, _Decompose(self.keep_training))
