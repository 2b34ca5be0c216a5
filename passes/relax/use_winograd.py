"""Replaces convolutions with 3 x 3 windows by Winograd's, which need fewer multiplications."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.dtypes import FLOAT32
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.relax import types
from xtir.dialects.relax.operator import Applied
from xtir.dialects.relax.operators.layout import padded
from xtir.dialects.relax.stages import F, Tensor, compute, reduction
from xtir.dialects.rewriting import erase
from xtir.dialects.target import Target
from xtir.passes.analysis.register_tiles import FMA_PER_CYCLE
from xtir.passes.graphs import CPUPass, Graphs, replace
from xtir.passes.infrastructure import OpPattern, apply_patterns
from xtir.script.kernels import operator_kernel

_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}
"""For each side of a tile of results: where the polynomials are evaluated, besides at infinity."""
_WEIGHT_BYTES_A_CYCLE, _ACTIVATION_BYTES_A_CYCLE = 8, 16
_LEAST_GAIN = 1.2


@cache
def _matrices(side: int) -> tuple[Any, Any, Any]:
    """Toom and Cook's: `results = C @ ((W @ window) * (D @ data))`. Returns D, W and C."""
    import numpy as np

    points = np.array(_POINTS[side], float)

    def values(count: int) -> Any:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    others = [np.delete(points, n) for n in range(len(points))]
    data = [*(np.append(np.poly(roots)[::-1], 0) for roots in others), np.poly(points)[::-1]]
    scales = [*(np.prod(point - roots) for point, roots in zip(points, others)), 1]
    return np.array(data), values(3) / np.array(scales)[:, None], values(side).T


def _times(matrix: Any, row: Expr, element: Callable[[int], Any]) -> Any:
    """One element of a matrix times a vector. Once the loop over `row` is unrolled, the selects are gone."""
    elements = [element(n) for n in range(matrix.shape[1])]
    sums = [
        reduce(F.Add, [x if factor == 1 else x * factor for factor, x in zip(own, elements) if factor])
        for own in matrix.tolist()
    ]
    return reduce(lambda rest, n: F.Select(F.EQ(row, n), sums[n], rest), range(len(sums) - 1), sums[-1])


def _spread(data: Tensor, side: int, before: Sequence[Expr], tiles: Sequence[int]) -> Tensor:
    matrix, (batch, *extents, channels), span = _matrices(side)[0], data.shape, side + 2
    widths = [(a, count * side + 2 - size - a) for a, count, size in zip(before, tiles, extents)]
    source = padded(data, [(ZERO, ZERO), *widths, (ZERO, ZERO)], 0)
    shape = [batch, tiles[0], span, tiles[1] * side + 2, channels]
    half = compute(
        "columns", shape, FLOAT32,
        lambda n, y, a, x, c: _times(matrix, a, lambda r: source[n, y * side + r, x, c]),
    )  # fmt: skip
    return compute(
        "spread", [span, span, batch, *tiles, channels], FLOAT32,
        lambda a, b, n, y, x, c: _times(matrix, b, lambda r: half[n, y, a, x * side + r, c]),
    )  # fmt: skip


def _products(data: Tensor, weights: Tensor) -> Tensor:
    shape, depth = [*data.shape[:-1], weights.shape[-1]], data.shape[-1]
    return reduction(
        "products",
        "sum",
        shape,
        [depth],
        FLOAT32,
        lambda i, r: data[[*i[:-1], *r]] * weights[[*i[:2], *r, i[-1]]],
    )


def _gathered(sums: Tensor, side: int, shape: Sequence[Expr]) -> Tensor:
    matrix, (span, _, batch, *tiles, filters) = _matrices(side)[2], sums.shape
    half = compute(
        "rows", [batch, tiles[0], span, tiles[1], side, filters], FLOAT32,
        lambda n, y, a, x, j, f: _times(matrix, j, lambda r: sums[a, const(r), n, y, x, f]),
    )  # fmt: skip
    return compute(
        "gathered", shape, FLOAT32,
        lambda n, y, x, f: _times(
            matrix, y % side, lambda r: half[n, y // side, const(r), x // side, x % side, f]
        ),
    )  # fmt: skip


def _best_side(batch: int, extents: Sequence[int], channels: int, filters: int, target: Target) -> int | None:
    """Transformed weights are larger, and come from memory; transformed data cross the caches twice."""
    multiplying = channels * filters / (FMA_PER_CYCLE * target.vector_bytes // 4)

    def cycles(side: int) -> float:
        places, tiles = (side + 2) ** 2, batch * -(-extents[0] // side) * -(-extents[1] // side)
        moved = 4 * channels * filters / _WEIGHT_BYTES_A_CYCLE
        moved += 8 * tiles * (channels + filters) / _ACTIVATION_BYTES_A_CYCLE
        return places * (tiles * multiplying + moved)

    side = min(_POINTS, key=cycles)
    return side if cycles(side) * _LEAST_GAIN < 9 * batch * extents[0] * extents[1] * multiplying else None


@dataclass
class _Replace(OpPattern[relax.OperatorOp]):
    root = relax.OPERATORS["nn.conv2d"].op
    graphs: Graphs
    graph: relax.FuncOp
    target: Target

    def _call(
        self, op: relax.OperatorOp, name: str, stage: Callable[..., Tensor], *operands: SSAValue
    ) -> Any:
        tensors = [Tensor(tuple(types.dims(v.type)), FLOAT32, f"p{n}") for n, v in enumerate(operands)]
        type = relax.TensorType.of((result := stage(*tensors)).shape, FLOAT32)
        kernel = operator_kernel(f"winograd_{name}", Applied(tensors, [result], type, []))
        sizes = [Emitter.before(op).value(relax.SizesOp.get(size)) for size in kernel.sizes]
        return relax.CallTIROp.get(
            self.graphs.add_kernel(kernel.func.op, self.graph), [*operands, *sizes], type
        )

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        import numpy as np

        options, (data, weight) = op.options, op.operands
        array, shape = relax.array_of(weight), types.dims(op.result.type)
        layouts = {options["data_layout"], options["out_layout"] or options["data_layout"]}
        is_plain = {*options["strides"], *options["dilation"], options["groups"]} == {1} and layouts == {
            "NHWC"
        }
        tensors = [leaf for value in (data, weight, op.result) for leaf in types.leaves(value.type)]
        if (
            not is_plain
            or any(t.dtype is not FLOAT32 or t.device for t in tensors)
            or op.applied().equalities
        ):
            return
        if (
            len(options["kernel_layout"]) != 4
            or array is None
            or array.values is None
            or any(s.terms for s in (*shape[1:], *options["padding"]))
        ):
            return
        windows = array.values.transpose([options["kernel_layout"].index(letter) for letter in "HWIO"])
        extents = [size.offset for size in shape[1:3]]
        if windows.shape[:2] != (3, 3) or not windows.size or not np.isfinite(windows).all():
            return
        channels, filters = windows.shape[2:]
        if (side := _best_side(shape[0].constant or 1, extents, channels, filters, self.target)) is None:
            return
        matrix, emitter = _matrices(side)[1], Emitter.before(op)
        values = np.tensordot(np.einsum("ap,bq->abpq", matrix, matrix), windows, 2).astype("float32")
        before, tiles = (options["padding"] * 2)[:2], [-(-size // side) for size in extents]
        spread = emitter.value(self._call(op, "input", lambda x: _spread(x, side, before, tiles), data))
        weights = emitter.value(relax.ConstantOp.get(relax.Array.copy_of(values)))
        sums = emitter.value(self._call(op, "product", _products, spread, weights))
        replace(op, self._call(op, "output", lambda x: _gathered(x, side, shape), sums))
        if weight.first_use is None and isinstance(weight.owner, relax.ConstantOp):
            erase(weight.owner)


@dataclass(frozen=True)
class UseWinograd(CPUPass):
    """Computes a float32 convolution of 3 x 3 by tiles of 2 x 2 or 4 x 4 results, where that should pay.

    It needs constant weights, constant extents, unit strides and the layout NHWC. This changes rounding: an
    error is relative to the largest elements of a tile, and an infinity or a NaN spreads over it.
    It does nothing for a GPU.
    """

    name = "use-winograd"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        for graph in graphs.graphs:
            apply_patterns(graph, _Replace(graphs, graph, target))
