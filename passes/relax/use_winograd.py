"""Replaces convolutions with 3 x 3 windows by Winograd's, which need fewer multiplications."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Attribute, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.dtypes import BOOL, FLOAT32
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.relax import types
from xtir.dialects.relax.operator import Applied
from xtir.dialects.relax.operators.layout import padded
from xtir.dialects.relax.stages import F, Tensor, Term, compute, reduction
from xtir.dialects.rewriting import erase
from xtir.dialects.target import Target
from xtir.passes.analysis.register_tiles import FMA_PER_CYCLE
from xtir.passes.graphs import CPUPass, Graphs, replace
from xtir.passes.infrastructure import OpPattern, apply_patterns
from xtir.passes.winograd_guard import Tiling, channel_scales, guard_kernel
from xtir.script.kernels import operator_kernel

_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}
"""For each side of a tile of results: where the polynomials are evaluated, besides at infinity."""
_WEIGHT_BYTES_A_CYCLE, _ACTIVATION_BYTES_A_CYCLE = 8, 16
_LEAST_GAIN = 1.2
_LARGEST_WEIGHT = 1e12
"""With the data of a safe tile, no sum can then overflow."""


@cache
def _matrices(side: int) -> tuple[Any, Any, Any]:
    """Toom and Cook's: `results = C @ ((W @ window) * (D @ data))`. Returns D, W and C."""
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


def _spread(data: Tensor, tiling: Tiling) -> Tensor:
    side = tiling.side
    matrix = _matrices(side)[0]
    batch, *extents, channels = data.shape
    rows, columns = tiling.tiles
    widths = [
        (a, count * side + 2 - size - a) for a, count, size in zip(tiling.before, tiling.tiles, extents)
    ]
    source = padded(data, [(ZERO, ZERO), *widths, (ZERO, ZERO)], 0)

    def column(n: Expr, y: Expr, a: Expr, x: Expr, c: Expr) -> Term:
        return _times(matrix, a, lambda r: source[n, y * side + r, x, c])

    half = compute("columns", [batch, rows, side + 2, columns * side + 2, channels], FLOAT32, column)

    def element(a: Expr, b: Expr, n: Expr, y: Expr, x: Expr, c: Expr) -> Term:
        return _times(matrix, b, lambda r: half[n, y, a, x * side + r, c])

    return compute("spread", [side + 2, side + 2, batch, rows, columns, channels], FLOAT32, element)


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


def _gathered(sums: Tensor, unsafe: Tensor, direct: Tensor, side: int) -> Tensor:
    matrix = _matrices(side)[2]
    span, _, batch, *tiles, filters = sums.shape

    def row(n: Expr, y: Expr, a: Expr, x: Expr, j: Expr, f: Expr) -> Term:
        return _times(matrix, j, lambda r: sums[a, const(r), n, y, x, f])

    half = compute("rows", [batch, tiles[0], span, tiles[1], side, filters], FLOAT32, row)

    def result(n: Expr, y: Expr, x: Expr, f: Expr) -> Term:
        fast = _times(matrix, y % side, lambda r: half[n, y // side, const(r), x // side, x % side, f])
        return F.if_then_else(unsafe[n, y // side, x // side], direct[n, y, x, f], fast)

    return compute("gathered", direct.shape, FLOAT32, result)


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


def _is_plain(op: relax.OperatorOp) -> bool:
    """Whether it is a dense float32 convolution in the layout NHWC, with fixed extents."""
    options = op.options
    if {*options["strides"], *options["dilation"], options["groups"]} != {1}:
        return False
    if options["data_layout"] != "NHWC" or options["out_layout"] not in (None, "NHWC"):
        return False
    tensors = [leaf for value in (*op.operands, op.result) for leaf in types.leaves(value.type)]
    if any(tensor.dtype is not FLOAT32 or tensor.device for tensor in tensors):
        return False
    is_symbolic = any(size.terms for size in (*types.dims(op.result.type)[1:], *options["padding"]))
    return len(options["kernel_layout"]) == 4 and not is_symbolic and not op.applied().equalities


def _windows(op: relax.OperatorOp) -> NDArray[np.float32] | None:
    """The weights in the order HWIO, if they are known and finite, and 3 x 3."""
    array = relax.array_of(op.operands[1])
    if array is None:
        return None
    windows = array.require().transpose([op.options["kernel_layout"].index(letter) for letter in "HWIO"])
    if windows.shape[:2] != (3, 3) or not windows.size or not abs(windows).max() < _LARGEST_WEIGHT:
        return None
    return windows


@dataclass
class _Replace(OpPattern[relax.OperatorOp]):
    root = relax.OPERATORS["nn.conv2d"].op
    graphs: Graphs
    graph: relax.FuncOp
    target: Target
    kernels: dict[Hashable, tuple[str, list[Expr], Attribute]]
    """The name of each kernel so far, the sizes that it takes, and the type of its result."""

    def _call(
        self, emitter: Emitter, name: str, tiling: Tiling, stage: Callable[..., Tensor], *operands: SSAValue
    ) -> relax.CallTIROp:
        key = (name, tiling)
        if key not in self.kernels:
            leaves = [types.leaves(operand.type)[0] for operand in operands]
            tensors = [Tensor(leaf.shape, leaf.dtype, f"p{n}") for n, leaf in enumerate(leaves)]
            result = stage(*tensors)
            type = relax.TensorType.of(result.shape, FLOAT32)
            kernel = operator_kernel(f"winograd_{name}", Applied(tensors, [result], type, []))
            self.kernels[key] = self.graphs.add_kernel(kernel.func.op, self.graph), kernel.sizes, type
        callee, passed, type = self.kernels[key]
        sizes = [emitter.value(relax.SizesOp.get(size)) for size in passed]
        return relax.CallTIROp.get(callee, [*operands, *sizes], type)

    def _guard(
        self, emitter: Emitter, tiling: Tiling, data: SSAValue, windows: NDArray[np.float32]
    ) -> list[SSAValue]:
        """Which tiles are unsafe, and the results in those."""
        key = ("guard", tiling)
        if key not in self.kernels:
            unsafe = relax.TensorType.of([tiling.result[0], *tiling.tiles], BOOL)
            type = relax.TupleType((unsafe, relax.TensorType.of(tiling.result, FLOAT32)))
            self.kernels[key] = self.graphs.add_kernel(guard_kernel(tiling), self.graph), tiling.passed, type
        callee, passed, type = self.kernels[key]
        constants = [_constant(emitter, channel_scales(windows)), _constant(emitter, windows)]
        sizes = [emitter.value(relax.SizesOp.get(size)) for size in passed]
        both = emitter.value(relax.CallTIROp.get(callee, [data, *constants, *sizes], type))
        return [emitter.value(relax.ItemOp.get(both, number)) for number in range(2)]

    def rewrite(self, op: relax.OperatorOp, rewriter: PatternRewriter) -> None:
        windows = _windows(op) if _is_plain(op) else None
        if windows is None:
            return
        data, weight = op.operands
        shape = tuple(types.dims(op.result.type))
        extents = [size.offset for size in shape[1:3]]
        channels, filters = windows.shape[2:]
        side = _best_side(shape[0].constant or 1, extents, channels, filters, self.target)
        if side is None:
            return
        before = tuple(op.options["padding"] * 2)[:2]
        tiling = Tiling(tuple(types.dims(data.type)), shape, before, side)
        emitter = Emitter.before(op)
        unsafe, direct = self._guard(emitter, tiling, data, windows)
        spread = emitter.value(self._call(emitter, "input", tiling, partial(_spread, tiling=tiling), data))
        matrix = _matrices(side)[1]
        transformed = np.tensordot(np.einsum("ap,bq->abpq", matrix, matrix), windows, 2).astype("float32")
        weights = _constant(emitter, transformed)
        sums = emitter.value(self._call(emitter, "product", tiling, _products, spread, weights))
        replace(
            op, self._call(emitter, "output", tiling, partial(_gathered, side=side), sums, unsafe, direct)
        )
        if weight.first_use is None and isinstance(weight.owner, relax.ConstantOp):
            erase(weight.owner)


def _constant(emitter: Emitter, values: NDArray[np.float32]) -> SSAValue:
    return emitter.value(relax.ConstantOp.get(relax.Array.copy_of(values)))


@dataclass(frozen=True)
class UseWinograd(CPUPass):
    """Computes a float32 convolution of 3 x 3 by tiles of 2 x 2 or 4 x 4 results, where that should pay.

    It needs constant weights, constant extents, unit strides and the layout NHWC. This changes rounding. A
    tile that holds an infinity, a NaN or an outlier is computed directly, so those reach only the results
    whose windows hold them. It does nothing for a GPU.
    """

    name = "use-winograd"
    runs_without = "strict_math"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        for graph in graphs.graphs:
            apply_patterns(graph, _Replace(graphs, graph, target, {}))
