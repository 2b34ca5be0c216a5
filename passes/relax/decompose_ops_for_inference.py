"""Turns batch normalization into a scale and a shift."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.emitter import Emitter
from xtir.dialects.relax.stages import accumulator
from xtir.passes.graphs import GraphPass, Graphs, replace
from xtir.passes.infrastructure import OpPattern, apply_patterns


@dataclass
class _Decompose(OpPattern[relax.OperatorOp]):
    root = relax.OPERATORS["nn.batch_norm"].op
    keep_training: bool

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        options, emitter, (data, *statistics) = op.options, Emitter.before(op), op.operands
        if options["training"] and self.keep_training:
            return
        type = data.type
        assert isinstance(type, relax.TensorType)
        wide, axis = accumulator(type.dtype), options["axis"] % len(type.shape)

        def emit(name: str, *operands: SSAValue, **given: Any) -> SSAValue:
            return emitter.value(relax.OPERATORS[name].build(operands, **given))

        def cast(value: SSAValue, dtype: Any) -> SSAValue:
            return value if wide is type.dtype else emit("astype", value, dtype=dtype)

        def number(value: float) -> SSAValue:
            return emitter.value(relax.ConstantOp.get(relax.Array.copy_of(np.array(value, wide.numpy))))

        def along(vector: SSAValue) -> SSAValue:
            return emit("expand_dims", vector, axis=list(range(1, len(type.shape) - axis)))

        gamma, beta, mean, variance = (cast(value, wide) for value in statistics)
        spread = emit("sqrt", emit("add", variance, number(options["epsilon"])))
        scale = emit("divide", gamma if options["scale"] else number(1), spread)
        shift = emit("subtract", beta if options["center"] else number(0), emit("multiply", mean, scale))
        result = emit("add", emit("multiply", cast(data, wide), along(scale)), along(shift))
        fields = relax.TupleOp.get([cast(result, type.dtype), *statistics[2:]])
        exact = fields.result.type == op.result.type
        replace(op, fields, *([] if exact else [relax.MatchCastOp.get(fields.result, op.result.type)]))


@dataclass(frozen=True)
class DecomposeOpsForInference(GraphPass):
    """Turns `relax.nn.batch_norm` into one scale and one shift, which fold if the statistics are constant.

    This changes rounding. One in training mode is turned to its moving statistics too, unless
    `keep-training` is set.
    """

    name = "decompose-ops-for-inference"
    func_name: str | None = None
    keep_training: bool = False

    def run(self, graphs: Graphs) -> None:
        for graph in (graph for graph in graphs.graphs if self.func_name in (None, graph.sym_name.data)):
            apply_patterns(graph, _Decompose(self.keep_training))
