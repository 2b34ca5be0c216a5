"""Replaces convolutions with 3 x 3 windows by Winograd's, which need fewer multiplications."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.func import FuncOp

from xtir.dialects import relax
from xtir.dialects.index import const
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.relax import sizes, types
from xtir.dialects.relax.kernels import operator_kernel
from xtir.dialects.relax.stages import Applied, Tensor
from xtir.dialects.support.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, UINT8
from xtir.dialects.support.target import Target
from xtir.passes.relax.support.graphs import CPUPass, Graphs, emit_constant, erase_unused_constant, replace
from xtir.passes.relax.support.layouts import shape_of
from xtir.passes.relax.support.quantized import suits_dots
from xtir.passes.relax.support.short_sums import short_dots
from xtir.passes.relax.support.winograd_costs import Convolution, Plan, chosen_plans
from xtir.passes.relax.support.winograd_guard import Tiling, channel_scales, guard_kernel
from xtir.passes.relax.support.winograd_stages import (
    LARGEST_INTEGER_SUM,
    convolved,
    convolved_bytes,
    transformed,
)

_LARGEST_WEIGHT = 1e12
"""With the data of a safe tile, no sum can then overflow."""
_SIZES = tuple(sizes.symbol(name) for name in ("batch", "height", "width"))
Windows = NDArray[Any]


def _is_plain(op: relax.OperatorOp, target: Target) -> bool:
    """Whether it is a dense convolution of float32 or of bytes, in the layout NHWC, with fixed padding."""
    options = op.options
    if {*options["strides"], *options["dilation"], options["groups"]} != {1}:
        return False
    if options["data_layout"] != "NHWC" or options["out_layout"] not in (None, "NHWC"):
        return False
    tensors = [leaf for value in (*op.operands, op.result) for leaf in types.tensors(value.type)]
    dtypes = [tensor.dtype for tensor in tensors]
    # Where one instruction takes four bytes, the transforms would cost what they save.
    has_slow_bytes = dtypes == [UINT8, INT8, INT32] and bool(short_dots(target)) and suits_dots(op, target)
    if any(tensor.device for tensor in tensors) or not (has_slow_bytes or set(dtypes) == {FLOAT32}):
        return False
    is_symbolic = any(size.terms for size in options["padding"])
    return len(options["kernel_layout"]) == 4 and not is_symbolic and not op.applied().equalities


def _windows(op: relax.OperatorOp) -> Windows | None:
    """The weights in the order HWIO, if they are known, 3 x 3 and not huge."""
    array = relax.array_of(op.operands[1])
    if array is None:
        return None
    windows = array.require().transpose([op.options["kernel_layout"].index(letter) for letter in "HWIO"])
    if windows.shape[:2] != (3, 3) or not windows.size:
        return None
    if windows.dtype == np.int8:
        heaviest = max(abs(part(windows, 0).sum((0, 1, 2))).max() for part in (np.maximum, np.minimum))
        is_even = windows.shape[2] % 2 == 0
        return windows if is_even and heaviest * UINT8.limits[1] <= LARGEST_INTEGER_SUM else None
    return windows if max(windows.max(), -windows.min()) < _LARGEST_WEIGHT else None


def _tiling(op: relax.OperatorOp, plan: Plan) -> Tiling:
    """With plain names for the data's symbolic sizes, so that equal layers share their kernels."""
    *given, channels = shape_of(op.operands[0])
    batch, *extents = (own.expr if size.terms else size for size, own in zip(given, _SIZES))
    widths = op.options["padding"] * (4 // len(op.options["padding"]))
    results = [size + before + after - 2 for size, before, after in zip(extents, widths, widths[2:])]
    filters = shape_of(op.result)[-1]
    return Tiling(
        (batch, *extents, channels), (batch, *results, filters), tuple(widths[:2]), plan.side, plan.block
    )


def _convolution_kernel(tiling: Tiling) -> FuncOp:
    span = const(tiling.side + 2)
    tensors = [
        Tensor(tiling.data, FLOAT32, "data"),
        Tensor((span, span, tiling.data[-1], tiling.result[-1]), FLOAT32, "weights"),
        Tensor((tiling.data[0], *tiling.tiles), BOOL, "unsafe"),
        Tensor(tiling.result, FLOAT32, "direct"),
    ]
    result = convolved(*tensors, tiling=tiling)
    type = relax.TensorType.of(result.shape, FLOAT32)
    return operator_kernel("winograd", Applied(tensors, [result], type, [])).op


def _kernel_of_bytes(tiling: Tiling) -> FuncOp:
    span = const(tiling.side + 2)
    data = Tensor(tiling.data, UINT8, "data")
    weights = Tensor((span, span, tiling.data[-1], tiling.result[-1]), INT16, "weights")
    result = convolved_bytes(data, weights, tiling)
    type = relax.TensorType.of(result.shape, INT32)
    return operator_kernel("winograd", Applied([data, weights], [result], type, [])).op


class _Replacer:
    def __init__(self, graphs: Graphs, graph: relax.FuncOp) -> None:
        @cache
        def kernels(tiling: Tiling) -> list[str]:
            return [graphs.add_kernel(make(tiling), graph) for make in (guard_kernel, _convolution_kernel)]

        self.kernels = kernels
        self.kernel_of_bytes = cache(lambda tiling: graphs.add_kernel(_kernel_of_bytes(tiling), graph))

    def replace_bytes(self, op: relax.OperatorOp, windows: Windows, plan: Plan) -> None:
        data, weight = op.operands
        weights = Emitter.before(op).value(relax.ConstantOp.get(transformed(windows, plan.side)))
        replace(
            op, relax.CallTIROp.get(self.kernel_of_bytes(_tiling(op, plan)), [data, weights], op.result.type)
        )
        erase_unused_constant(weight)

    def replace(self, op: relax.OperatorOp, windows: Windows, plan: Plan) -> None:
        data, weight = op.operands
        guard, convolution = self.kernels(_tiling(op, plan))
        emitter = Emitter.before(op)
        arranged = relax.Array.copy_of(windows)
        scales = emit_constant(emitter, channel_scales(arranged.require()))
        batch, *extents, _ = shape_of(op.result)
        unsafe = relax.TensorType.of([batch, *(size.ceildiv(plan.side) for size in extents)], BOOL)
        operands = [data, scales, emitter.value(relax.ConstantOp.get(arranged))]
        both = emitter.value(relax.CallTIROp.get(guard, operands, relax.TupleType((unsafe, op.result.type))))
        guarded = [emitter.value(relax.ItemOp.get(both, number)) for number in range(2)]
        weights = emitter.value(relax.ConstantOp.get(transformed(arranged.require(), plan.side)))
        replace(op, relax.CallTIROp.get(convolution, [data, weights, *guarded], op.result.type))
        erase_unused_constant(weight)


def _replace_convolutions(graphs: Graphs, graph: relax.FuncOp, target: Target) -> None:
    found: dict[relax.OperatorOp, Windows] = {}
    convolutions: list[Convolution] = []
    for op in find(graph, relax.OperatorOp):
        if (
            op.OPERATOR.name == "nn.conv2d"
            and _is_plain(op, target)
            and (windows := _windows(op)) is not None
        ):
            batch, *extents, _ = shape_of(op.result)
            found[op] = windows
            channels, filters = windows.shape[2:]
            has_bytes = windows.dtype == np.int8
            convolutions.append(
                Convolution(batch.constant or 1, tuple(extents), channels, filters, has_bytes)
            )
    weights = [tensor for op in find(graph, relax.ConstantOp) for tensor in types.tensors(op.result.type)]
    plans = chosen_plans(convolutions, sum(tensor.bytes.offset for tensor in weights), target)
    replacer = _Replacer(graphs, graph)
    for (op, windows), plan in zip(found.items(), plans):
        if plan.side > 1 and windows.dtype == np.int8:
            replacer.replace_bytes(op, windows, plan)
        elif plan.side > 1:
            replacer.replace(op, windows, plan)


@dataclass(frozen=True)
class UseWinograd(CPUPass):
    """Computes a float32 convolution of 3 x 3 by tiles of 2 x 2 or 4 x 4 results, where that should pay.

    It needs constant weights, unit strides and the layout NHWC. This changes rounding. A tile that holds an
    infinity, a NaN or an outlier is computed directly, so those reach only the results whose windows hold
    them. The transformed weights take at most 72 MiB in all, or an eighth of what the function's weights do
    if that is more. It does nothing for a GPU.

    On an x86 CPU with no VNNI it takes convolutions of bytes too. Those stay exact, and their weights grow
    eight times.
    """

    name = "use-winograd"
    runs_without = "strict_math"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        for graph in graphs.graphs:
            _replace_convolutions(graphs, graph, target)
