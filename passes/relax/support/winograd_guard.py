"""The kernel that finds the tiles which Winograd's convolution would get wrong, and computes those directly.

Winograd's transforms mix all the pixels of a tile. So each result's error is relative to the whole tile,
and a NaN reaches all of it. A tile is safe if it is finite and not much larger than any window in it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.index import Expr, const
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.relax.kernel_builder import KernelBuilder
from xtir.dialects.support.dtypes import BOOL, FLOAT32
from xtir.dialects.tirx.annotations import VECTOR_REDUCE
from xtir.passes.analysis.kernels import IS_SCHEDULED

_LARGEST_RATIO = 1024
"""Of the sums of squares of a tile and of a window in it. Even data give 4, or less for small tiles."""
_GAIN = 2.0**20
"""On the data before they are squared. A tile with more than 1e13 then overflows and counts as infinite."""


def channel_scales(weights: NDArray[np.float32]) -> NDArray[np.float32]:
    """How much each input channel counts for the results. The weights are in the order HWIO."""
    strengths = np.abs(weights).max((0, 1)).astype("float64")
    shares = strengths / np.maximum(strengths.max(0), np.finfo("float64").tiny)
    return (np.sqrt((shares**2).mean(1)) * _GAIN + 1).astype("float32")


@dataclass(frozen=True)
class Tiling:
    data: tuple[Expr, ...]
    result: tuple[Expr, ...]
    """The shapes, in the order NHWC."""
    before: tuple[Expr, ...]
    """The padding above and to the left."""
    side: int
    block: tuple[int, int]
    """In tiles."""

    @property
    def tiles(self) -> list[Expr]:
        return [extent.ceildiv(self.side) for extent in self.result[1:3]]

    @property
    def blocks(self) -> list[Expr]:
        return [extent.ceildiv(self.side * tiles) for extent, tiles in zip(self.result[1:3], self.block)]


def _loop(emitter: Emitter, name: str, extent: Expr | int, kind: str = "serial") -> tuple[Emitter, Expr]:
    loop = emitter.add(tirx.ForOp.get(name, const(extent), kind))
    return emitter.into(loop.body), loop.var.expr


def _load(emitter: Emitter, buffer: SSAValue, *indices: Expr) -> SSAValue:
    return emitter.value(tirx.LoadOp.get(buffer, indices))


def _store(emitter: Emitter, value: SSAValue, buffer: SSAValue, *indices: Expr) -> None:
    emitter.add(tirx.StoreOp.get(value, buffer, indices))


def _combine(emitter: Emitter, combiner: str, value: SSAValue, buffer: SSAValue, *indices: Expr) -> None:
    _store(emitter, emitter.op(combiner, _load(emitter, buffer, *indices), value), buffer, *indices)


def _variable(emitter: Emitter, name: str, first: float) -> SSAValue:
    variable = emitter.value(tirx.AllocOp.get(name, FLOAT32, [], "local"))
    _store(emitter, emitter.constant(first, FLOAT32), variable)
    return variable


class _Guard:
    def __init__(self, tiling: Tiling) -> None:
        self.channels = tiling.data[3]
        self.filters = tiling.result[3]
        kernel = KernelBuilder("winograd_guard")
        self.data = kernel.buffer("data", tiling.data, FLOAT32)
        self.scales = kernel.buffer("scales", [self.channels], FLOAT32)
        self.weights = kernel.buffer("weights", [const(3), const(3), self.channels, self.filters], FLOAT32)
        self.unsafe = kernel.buffer("unsafe", [tiling.data[0], *tiling.tiles], BOOL)
        self.direct = kernel.buffer("direct", tiling.result, FLOAT32)
        self.kernel = kernel
        data, result = (tuple(map(kernel.size, shape)) for shape in (tiling.data, tiling.result))
        self.tiling = replace(tiling, data=data, result=result)
        self.batch, self.height, self.width, _ = data

    def _inside(self, y: Expr, x: Expr) -> list[Expr]:
        return [y, self.height - 1 - y, x, self.width - 1 - x]

    def _energies(self, emitter: Emitter) -> SSAValue:
        """The sum of squares of each pixel of the padded data."""
        rows, columns = (count * self.tiling.side + 2 for count in self.tiling.tiles)
        energies = emitter.value(tirx.AllocOp.get("energies", FLOAT32, [self.batch, rows, columns]))
        emitter, n = _loop(emitter, "n", self.batch, "parallel")
        emitter, row = _loop(emitter, "row", rows, "parallel")
        emitter, column = _loop(emitter, "column", columns)
        y = row - self.tiling.before[0]
        x = column - self.tiling.before[1]
        energy = _variable(emitter, "energy", 0)
        inside = emitter.guard(self._inside(y, x))
        channels = inside.add(tirx.ForOp.get("channel", self.channels))
        channels.attributes[VECTOR_REDUCE] = to_attribute(1)
        step = inside.into(channels.body)
        element = _load(step, self.data, n, y, x, channels.var.expr)
        scaled = step.op("arith.mulf", element, _load(step, self.scales, channels.var.expr))
        _combine(step, "arith.addf", step.op("arith.mulf", scaled, scaled), energy)
        _store(emitter, _load(emitter, energy), energies, n, row, column)
        return energies

    def _square_sum(
        self, emitter: Emitter, energies: SSAValue, corner: Sequence[Expr], side: int
    ) -> SSAValue:
        total = _variable(emitter, "total", 0)
        inner, row = _loop(emitter, "row", side, "unrolled")
        inner, column = _loop(inner, "column", side, "unrolled")
        n, y, x = corner
        _combine(inner, "arith.addf", _load(inner, energies, n, y + row, x + column), total)
        return _load(emitter, total)

    def _each_result(self, emitter: Emitter, top: Expr, left: Expr) -> tuple[Emitter, Expr, Expr]:
        emitter, row = _loop(emitter, "y", self.tiling.side)
        emitter, column = _loop(emitter, "x", self.tiling.side)
        _, height, width, _ = self.tiling.result
        return emitter.guard([height - 1 - top - row, width - 1 - left - column]), top + row, left + column

    def _is_unsafe(self, emitter: Emitter, energies: SSAValue, n: Expr, top: Expr, left: Expr) -> SSAValue:
        least = _variable(emitter, "least", math.inf)
        inner, y, x = self._each_result(emitter, top, left)
        _combine(inner, "arith.minimumf", self._square_sum(inner, energies, (n, y, x), 3), least)
        whole = self._square_sum(emitter, energies, (n, top, left), self.tiling.side + 2)
        share = emitter.op("arith.mulf", whole, emitter.constant(1 / _LARGEST_RATIO, FLOAT32))
        is_uneven = emitter.op("arith.cmpf", share, _load(emitter, least), predicate="ugt")
        is_infinite = emitter.op("arith.cmpf", whole, emitter.constant(math.inf, FLOAT32), predicate="oeq")
        return emitter.op("arith.ori", is_uneven, is_infinite)

    def _convolve(self, emitter: Emitter, n: Expr, top: Expr, left: Expr) -> None:
        emitter, y, x = self._each_result(emitter, top, left)
        first, f = _loop(emitter, "filter", self.filters, "vectorized")
        _store(first, first.constant(0, FLOAT32), self.direct, n, y, x, f)
        emitter, r = _loop(emitter, "r", 3)
        emitter, s = _loop(emitter, "s", 3)
        source = [y + r - self.tiling.before[0], x + s - self.tiling.before[1]]
        emitter, c = _loop(emitter.guard(self._inside(*source)), "channel", self.channels)
        element = _load(emitter, self.data, n, *source, c)
        emitter, f = _loop(emitter, "filter", self.filters, "vectorized")
        term = emitter.op("arith.mulf", element, _load(emitter, self.weights, r, s, c, f))
        _combine(emitter, "arith.addf", term, self.direct, n, y, x, f)

    def build(self) -> FuncOp:
        energies = self._energies(self.kernel.emitter)
        rows, columns = self.tiling.tiles
        emitter, n = _loop(self.kernel.emitter, "n", self.batch, "parallel")
        emitter, row = _loop(emitter, "row", rows, "parallel")
        emitter, column = _loop(emitter, "column", columns)
        top = row * self.tiling.side
        left = column * self.tiling.side
        is_unsafe = self._is_unsafe(emitter, energies, n, top, left)
        _store(emitter, is_unsafe, self.unsafe, n, row, column)
        self._convolve(emitter.into(emitter.add(tirx.IfOp.get(is_unsafe)).then_body), n, top, left)
        self.kernel.op.attributes[IS_SCHEDULED] = to_attribute(True)
        return self.kernel.finish()


def guard_kernel(tiling: Tiling) -> FuncOp:
    """It takes the data, `channel_scales` and the weights in the order HWIO.

    It gives a bool for each tile, which is true if that is unsafe, and results in the unsafe tiles alone.
    """
    return _Guard(tiling).build()
