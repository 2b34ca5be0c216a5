"""The kernel that multiplies bytes with a few scattered weights of each column.

Its vectors run along the rows, so that each weight takes one broadcast. A task turns a block of rows on its
side, sums each column's terms in registers, and turns the sums back.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.core.indexed import var
from xtir.dialects.index import LANE, ZERO, Expr, const, minimum
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.index.integers import ceil_div
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.lanes import transposed
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.relax import sizes
from xtir.dialects.relax.kernel_builder import KernelBuilder
from xtir.dialects.support.dtypes import INDEX, INT8, INT16, INT32, UINT8
from xtir.passes.analysis.kernels import IS_SCHEDULED
from xtir.passes.analysis.loops import ASSUME_INDEPENDENT
from xtir.passes.relax.support.quantized import STEPS_OF_A_DOT

_MOST_VECTORS = 13
_WIDEST_GROUP = 32
_VECTORS_IF_SYMBOLIC = 4


@dataclass(frozen=True)
class Sparse:
    """A convolution with channels last and no padding. A matmul is one whose window has no axes."""

    data: tuple[Expr, ...]
    result: tuple[Expr, ...]
    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    """These three are for the axes just before the channels."""
    lanes: int
    cores: int

    @property
    def rows(self) -> Expr:
        return product(self.result[:-1])

    @property
    def vectors(self) -> int:
        """How many a block of rows has."""
        if self.rows.terms:
            return _VECTORS_IF_SYMBOLIC
        needed = max(ceil_div(self.rows.offset, self.lanes), 1)
        return ceil_div(needed, ceil_div(needed, _MOST_VECTORS))

    @property
    def blocks(self) -> Expr:
        return self.rows.ceildiv(self.vectors * self.lanes)

    @property
    def width(self) -> int:
        """How many columns are stored together. They should fill whole lines of the cache."""
        vectors = ceil_div(self.result[-1].offset, self.lanes)
        return self.lanes * math.gcd(vectors, max(_WIDEST_GROUP // self.lanes, 1))

    @property
    def groups(self) -> int:
        return ceil_div(self.result[-1].offset, self.width)

    @property
    def passed(self) -> list[Expr]:
        """The sizes that the kernel takes as scalars, as no extent is plainly one of them."""
        extents = (*self.data, *self.result)
        return [size.expr for size in sizes.symbols(extents) if size.expr not in extents]


def _loop(emitter: Emitter, name: str, extent: Expr | int, kind: str = "serial") -> tuple[Emitter, Expr]:
    loop = emitter.add(tirx.ForOp.get(name, const(extent), kind))
    return emitter.into(loop.body), loop.var.expr


def _loaded_index(emitter: Emitter, buffer: SSAValue, index: Expr) -> Expr:
    loaded = emitter.value(tirx.LoadOp.get(buffer, [index]))
    return var(emitter.op("arith.index_cast", loaded, to=INDEX)).expr


class _Kernel:
    def __init__(self, sparse: Sparse) -> None:
        self.sparse = sparse
        self.lanes = sparse.lanes
        self.height = sparse.vectors * sparse.lanes
        self.columns = sparse.result[-1]
        self.quads = sparse.data[-1].offset // STEPS_OF_A_DOT
        passed = sizes.symbols(sparse.passed)
        kernel = self.kernel = KernelBuilder("outliers", passed)
        data = kernel.buffer("data", sparse.data, UINT8)
        self.starts = kernel.buffer("starts", [const(sparse.groups * sparse.width + 1)], INT32)
        count = sizes.fresh("terms", sizes.symbols(sparse.data)).expr
        self.places = kernel.buffer("places", [count], INT32)
        self.weights = kernel.buffer("weights", [count, const(STEPS_OF_A_DOT)], INT8)
        for size in passed:
            kernel.scalar(size)
        result = kernel.buffer("result", sparse.result, INT32)
        self.data_shape = [kernel.size(extent) for extent in sparse.data]
        self.result_shape = [kernel.size(extent) for extent in sparse.result]
        self.rows = kernel.size(sparse.rows)
        pixels = [product(self.data_shape[:-1]), self.data_shape[-1]]
        self.data = kernel.emitter.value(tirx.ReshapeOp.get(data, pixels))
        self.result = kernel.emitter.value(tirx.ReshapeOp.get(result, [self.rows, self.columns]))

    def _pixel(self, row: Expr, taps: Sequence[Expr]) -> Expr:
        """The row of the data that a row of the result reads, at a place in its window."""
        sparse = self.sparse
        rank = len(taps)
        if set(sparse.window + sparse.strides) <= {1}:
            return row
        indices: list[Expr] = []
        for axis in reversed(range(rank)):
            extent = self.result_shape[axis - rank - 1]
            indices.insert(0, row % extent * sparse.strides[axis] + taps[axis] * sparse.dilation[axis])
            row //= extent
        return flat_index([row, *indices], [ZERO, *self.data_shape[-rank - 1 : -1]])

    def _turn(self, emitter: Emitter, first_row: Expr) -> SSAValue:
        """For each four steps, their bytes in all the rows of a block. Rows past the end repeat the last."""
        window = [const(size) for size in self.sparse.window]
        shape = [product(window) * self.quads, const(self.height * STEPS_OF_A_DOT)]
        turned = emitter.value(tirx.AllocOp.get("turned", UINT8, shape))
        emitter, vector = _loop(emitter, "vector", self.sparse.vectors)
        taps: list[Expr] = []
        for size in window:
            emitter, tap = _loop(emitter, "tap", size)
            taps.append(tap)
        rows = [vector * self.lanes + lane for lane in range(self.lanes)]
        pixels = [
            var(emitter.index(self._pixel(minimum(first_row + row, self.rows - 1), taps))).expr
            for row in rows
        ]
        side = math.gcd(self.quads, self.lanes)
        length = side * STEPS_OF_A_DOT
        emitter, square = _loop(emitter, "square", self.quads // side)
        place = flat_index([*taps, square * side], [*window, const(self.quads)])
        for top in range(0, self.lanes, side):
            sources = [[pixel, square * length + LANE.expr] for pixel in pixels[top : top + side]]
            loaded = [emitter.value(tirx.LoadOp.get(self.data, source, length)) for source in sources]
            for quad, bytes in enumerate(transposed(loaded, emitter)):
                emitter.add(
                    tirx.StoreOp.get(bytes, turned, [place + quad, rows[top] * STEPS_OF_A_DOT + LANE.expr])
                )
        return turned

    def _sum_column(self, emitter: Emitter, turned: SSAValue, column: Expr) -> list[SSAValue]:
        """Its sums for the rows of the block."""
        lanes = self.lanes
        sums = emitter.value(tirx.AllocOp.get("sums", INT32, [const(self.height)], "local"))
        parts = [[LANE.expr + first] for first in range(0, self.height, lanes)]
        for part in parts:
            emitter.add(tirx.StoreOp.get(emitter.constant(0, INT32, lanes), sums, part))
        start = _loaded_index(emitter, self.starts, column)
        stop = _loaded_index(emitter, self.starts, column + 1)
        inner, number = _loop(emitter, "term", stop - start)
        place = _loaded_index(inner, self.places, start + number)
        four = inner.value(tirx.LoadOp.get(self.weights, [start + number, LANE.expr], STEPS_OF_A_DOT))
        repeated = inner.value(tirx.ShuffleOp.get(four, four, [*range(STEPS_OF_A_DOT)] * lanes))
        zeros = inner.constant(0, INT16, 2 * lanes)
        ones = inner.constant(1, INT16, 2 * lanes)
        for vector, part in enumerate(parts):
            length = lanes * STEPS_OF_A_DOT
            bytes = inner.value(tirx.LoadOp.get(turned, [place, LANE.expr + vector * length], length))
            pairs = inner.value(tirx.DotOp.get(zeros, bytes, repeated, unsigned=True))
            old = inner.value(tirx.LoadOp.get(sums, part, lanes))
            inner.add(tirx.StoreOp.get(inner.value(tirx.DotOp.get(old, ones, pairs)), sums, part))
        return [emitter.value(tirx.LoadOp.get(sums, part, lanes)) for part in parts]

    def _store(self, emitter: Emitter, tile: SSAValue, first_row: Expr, first_column: Expr) -> None:
        lanes = self.lanes
        emitter, vector = _loop(emitter, "vector", self.sparse.vectors)
        emitter, square = _loop(emitter, "square", self.sparse.width // lanes)
        places = [[square * lanes + lane, vector * lanes + LANE.expr] for lane in range(lanes)]
        columns = [emitter.value(tirx.LoadOp.get(tile, place, lanes)) for place in places]
        column = first_column + square * lanes + LANE.expr
        mask = emitter.test([self.columns - 1 - column], lanes) if self.columns.offset % lanes else None
        for lane, sums in enumerate(transposed(columns, emitter)):
            row = first_row + vector * lanes + lane
            emitter.guard([self.rows - 1 - row]).add(tirx.StoreOp.get(sums, self.result, [row, column], mask))

    def build(self) -> FuncOp:
        sparse = self.sparse
        chunks = 1
        if (sparse.blocks.constant or 1) % sparse.cores and (sparse.blocks.constant or 1) < 4 * sparse.cores:
            chunks = math.gcd(sparse.groups, sparse.cores)
        share = sparse.groups // chunks
        emitter, block = _loop(self.kernel.emitter, "block", self.kernel.size(sparse.blocks), "parallel")
        emitter, chunk = _loop(emitter, "chunk", chunks, "parallel")
        turned = self._turn(emitter, block * self.height)
        emitter, group = _loop(emitter, "group", share)
        first_column = (chunk * share + group) * sparse.width
        tile = emitter.value(
            tirx.AllocOp.get("tile", INT32, [const(sparse.width), const(self.height)], "local")
        )
        inner, column = _loop(emitter, "column", sparse.width)
        for vector, sums in enumerate(self._sum_column(inner, turned, first_column + column)):
            inner.add(tirx.StoreOp.get(sums, tile, [column, LANE.expr + vector * self.lanes]))
        self._store(emitter, tile, block * self.height, first_column)
        for loop in find(self.kernel.op, tirx.ForOp):
            if loop.kind == "parallel":  # the prover does not see through a product of symbolic sizes
                loop.attributes[ASSUME_INDEPENDENT] = to_attribute(1)
        self.kernel.op.attributes[IS_SCHEDULED] = to_attribute(True)
        return self.kernel.finish()


def outlier_kernel(sparse: Sparse) -> FuncOp:
    """It takes the data and three arrays, which list the terms by their columns.

    The first says where each column's terms start, and the second which four steps a term has. The third has
    its four weights, of which only one is not zero.
    """
    return _Kernel(sparse).build()
