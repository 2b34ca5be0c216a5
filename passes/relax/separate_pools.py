"""Pools a window one axis at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.index import ZERO
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, replace_value
from xtir.dialects.relax import types
from xtir.dialects.relax.operators.windows import per_axis
from xtir.dialects.support.target import Target
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import CPUPass, Graphs

_SMALL_WINDOW = 9
"""With vectors along the channels, up to so many steps cost less than a second stage."""


class _Separate(OpPattern[relax.OperatorOp]):
    root = tuple(relax.OPERATORS[f"nn.{kind}_pool{rank}d"].op for kind in ("max", "avg") for rank in (2, 3))

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        options = op.options
        layout = options["layout"]
        (data,) = types.tensors(op.operands[0].type)
        if not layout.isalpha() or options["out_layout"] not in (None, layout) or not data.dtype.is_float:
            return
        rank = len(layout) - 2
        given = {name: per_axis(name, options[name], rank) for name in ("pool_size", "strides", "dilation")}
        window = given["pool_size"]
        overlapping = sum(size > stride for size, stride in zip(window, given["strides"]))
        if overlapping < 2 or (layout.endswith("C") and math.prod(window) <= _SMALL_WINDOW):
            return
        widths = options["padding"] * (2 * rank // len(options["padding"]))
        emitter = Emitter.before(op)
        value = op.operands[0]
        for axis in range(rank):
            for name, values in given.items():
                options[name] = [own if number == axis else 1 for number, own in enumerate(values)]
            options["padding"] = [own if number % rank == axis else ZERO for number, own in enumerate(widths)]
            value = relax.emit_operator(emitter, op.OPERATOR.name, value, **options)
        if value.type == op.result.type:
            replace_value(op.result, value)
            erase(op)


@dataclass(frozen=True)
class SeparatePools(CPUPass):
    """Replaces a maximum or an average of floats over windows that overlap by one pool for each axis.

    A window of k x k then takes 2k steps. This changes the rounding of an average. It does nothing for a GPU.
    """

    name = "separate-pools"
    runs_without = "strict_math"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        for graph in graphs.graphs:
            apply_patterns(graph, _Separate())
