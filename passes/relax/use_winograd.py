"""Replaces convolutions with 3 x 3 windows by Winograd's, which need fewer multiplications."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Attribute, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xtir.dialects import relax
from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax import types
from xtir.dialects.relax.kernels import operator_kernel
from xtir.dialects.relax.operators.layout import padded
from xtir.dialects.relax.stages import Applied, Dims, F, Tensor, Term, compute, reduction
from xtir.dialects.support.dtypes import BOOL, FLOAT32, aligned_empty
from xtir.dialects.support.target import Target
from xtir.passes.analysis.register_tiles import FMA_PER_CYCLE
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.passes.relax.support.graphs import CPUPass, Graphs, emit_constant, erase_unused_constant, replace
from xtir.passes.relax.support.winograd_guard import Tiling, channel_scales, guard_kernel

_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}
"""For each side of a tile of results: where the polynomials are evaluated, besides at infinity."""
_WEIGHT_BYTES_A_CYCLE = 8
_ACTIVATION_BYTES_A_CYCLE = 16
_WINDOWS_AT_ONCE = 512
"""So many are transformed together, in float64. Their results stay in the cache."""
_LEAST_GAIN = 1.2
_LARGEST_WEIGHT = 1e12
"""With the data of a safe tile, no sum can then overflow."""


Matrix = NDArray[np.float64]


class _Transforms(NamedTuple):
    """Toom and Cook's: a tile is `results @ ((weights @ window) * (data @ pixels))`."""

    data: Matrix
    weights: Matrix
    results: Matrix


@cache
def _transforms(side: int) -> _Transforms:
    points = np.array(_POINTS[side], float)

    def values(count: int) -> Matrix:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    others = [np.delete(points, n) for n in range(len(points))]
    data = [*(np.append(np.poly(roots)[::-1], 0) for roots in others), np.poly(points)[::-1]]
    scales = [*(np.prod(point - roots) for point, roots in zip(points, others)), 1]
    return _Transforms(np.array(data), values(3) / np.array(scales)[:, None], values(side).T)


def _transformed(windows: NDArray[np.float32], side: int) -> relax.Array:
    matrix = _transforms(side).weights
    both_ways = np.kron(matrix, matrix)
    found = aligned_empty((side + 2, side + 2, *windows.shape[2:]), FLOAT32)
    source = windows.reshape(9, -1)
    target = found.reshape(len(both_ways), -1)
    for start in range(0, source.shape[1], _WINDOWS_AT_ONCE):
        part = slice(start, start + _WINDOWS_AT_ONCE)
        target[:, part] = both_ways @ source[:, part].astype("float64")
    return relax.Array(relax.TensorType.of(found.shape, FLOAT32), found)


def _weighted_sum(factors: Sequence[float], elements: Sequence[Term]) -> Term:
    terms = [x if factor == 1 else x * factor for factor, x in zip(factors, elements) if factor]
    return reduce(F.Add, terms)


def _times(matrix: Matrix, row: Expr, element: Callable[[int], Term]) -> Term:
    """One element of a matrix times a vector. Once the loop over `row` is unrolled, the selects are gone."""
    elements = [element(n) for n in range(matrix.shape[1])]
    *sums, chosen = [_weighted_sum(factors, elements) for factors in matrix.tolist()]
    for number, total in enumerate(sums):
        chosen = F.Select(F.EQ(row, number), total, chosen)
    return chosen


def _spread(data: Tensor, tiling: Tiling) -> Tensor:
    side = tiling.side
    matrix = _transforms(side).data
    batch, *extents, channels = data.shape
    rows, columns = tiling.tiles
    widths: list[tuple[Expr, Expr]] = []
    for before, count, size in zip(tiling.before, tiling.tiles, extents):
        widths.append((before, count * side + 2 - size - before))
    source = padded(data, [(ZERO, ZERO), *widths, (ZERO, ZERO)], 0)

    def column(n: Expr, y: Expr, a: Expr, x: Expr, c: Expr) -> Term:
        return _times(matrix, a, lambda r: source[n, y * side + r, x, c])

    half = compute("columns", [batch, rows, side + 2, columns * side + 2, channels], FLOAT32, column)

    def element(a: Expr, b: Expr, n: Expr, y: Expr, x: Expr, c: Expr) -> Term:
        return _times(matrix, b, lambda r: half[n, y, a, x * side + r, c])

    return compute("spread", [side + 2, side + 2, batch, rows, columns, channels], FLOAT32, element)


def _products(data: Tensor, weights: Tensor) -> Tensor:
    def step(i: Dims, k: Dims) -> Term:
        return data[[*i[:-1], *k]] * weights[[*i[:2], *k, i[-1]]]

    shape = [*data.shape[:-1], weights.shape[-1]]
    return reduction("products", "sum", shape, [data.shape[-1]], FLOAT32, step)


def _gathered(sums: Tensor, unsafe: Tensor, direct: Tensor, side: int) -> Tensor:
    matrix = _transforms(side).results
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
        places = (side + 2) ** 2
        tiles = batch * math.ceil(extents[0] / side) * math.ceil(extents[1] / side)
        moved = 4 * channels * filters / _WEIGHT_BYTES_A_CYCLE
        moved += 8 * tiles * (channels + filters) / _ACTIVATION_BYTES_A_CYCLE
        return places * (tiles * multiplying + moved)

    side = min(_POINTS, key=cycles)
    direct_cycles = 9 * batch * extents[0] * extents[1] * multiplying
    return side if cycles(side) * _LEAST_GAIN < direct_cycles else None


def _is_plain(op: relax.OperatorOp) -> bool:
    """Whether it is a dense float32 convolution in the layout NHWC, with fixed extents."""
    options = op.options
    if {*options["strides"], *options["dilation"], options["groups"]} != {1}:
        return False
    if options["data_layout"] != "NHWC" or options["out_layout"] not in (None, "NHWC"):
        return False
    tensors = [leaf for value in (*op.operands, op.result) for leaf in types.tensors(value.type)]
    if any(tensor.dtype is not FLOAT32 or tensor.device for tensor in tensors):
        return False
    is_symbolic = any(size.terms for size in (*types.dims(op.result.type)[1:], *options["padding"]))
    return len(options["kernel_layout"]) == 4 and not is_symbolic and not op.applied().equalities


def _windows(op: relax.OperatorOp) -> NDArray[np.float32] | None:
    """The weights in the order HWIO, if they are known, and 3 x 3."""
    array = relax.array_of(op.operands[1])
    if array is None:
        return None
    windows = array.require().transpose([op.options["kernel_layout"].index(letter) for letter in "HWIO"])
    if windows.shape[:2] != (3, 3) or not windows.size:
        return None
    return windows


@dataclass
class _ReplaceConvolution(OpPattern[relax.OperatorOp]):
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
            leaves = [types.tensors(operand.type)[0] for operand in operands]
            tensors = [Tensor(leaf.shape, leaf.dtype, f"p{n}") for n, leaf in enumerate(leaves)]
            result = stage(*tensors)
            type = relax.TensorType.of(result.shape, FLOAT32)
            kernel = operator_kernel(f"winograd_{name}", Applied(tensors, [result], type, []))
            self.kernels[key] = self.graphs.add_kernel(kernel.op, self.graph), kernel.sizes, type
        callee, passed, type = self.kernels[key]
        sizes = [emitter.value(relax.SizesOp.get(size)) for size in passed]
        return relax.CallTIROp.get(callee, [*operands, *sizes], type)

    def _guard(
        self, emitter: Emitter, tiling: Tiling, data: SSAValue, windows: relax.Array
    ) -> list[SSAValue]:
        """Which tiles are unsafe, and the results in those."""
        key = ("guard", tiling)
        if key not in self.kernels:
            unsafe = relax.TensorType.of([tiling.result[0], *tiling.tiles], BOOL)
            type = relax.TupleType((unsafe, relax.TensorType.of(tiling.result, FLOAT32)))
            self.kernels[key] = self.graphs.add_kernel(guard_kernel(tiling), self.graph), tiling.passed, type
        callee, passed, type = self.kernels[key]
        scales = emit_constant(emitter, channel_scales(windows.require()))
        constants = [scales, emitter.value(relax.ConstantOp.get(windows))]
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
        if side is None or not max(windows.max(), -windows.min()) < _LARGEST_WEIGHT:
            return
        before = tuple(op.options["padding"] * 2)[:2]
        tiling = Tiling(tuple(types.dims(data.type)), shape, before, side)
        emitter = Emitter.before(op)
        arranged = relax.Array.copy_of(windows)
        unsafe, direct = self._guard(emitter, tiling, data, arranged)
        spread = emitter.value(self._call(emitter, "input", tiling, partial(_spread, tiling=tiling), data))
        weights = emitter.value(relax.ConstantOp.get(_transformed(arranged.require(), side)))
        sums = emitter.value(self._call(emitter, "product", tiling, _products, spread, weights))
        gather = partial(_gathered, side=side)
        replace(op, self._call(emitter, "output", tiling, gather, sums, unsafe, direct))
        erase_unused_constant(weight)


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
            apply_patterns(graph, _ReplaceConvolution(graphs, graph, target, {}))
