"""Turns TVM's calls on `wmma` fragments into the nests with the annotation `warp_tile`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.gpux import MMA_TYPES
from xtir.dialects.index import ZERO, Expr, Facts, const
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase
from xtir.dialects.kernels.scalar import opcode_for
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.annotations import SIDE, WARP_TILE, A, B, C
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import users_of
from xtir.passes.support.intrinsic_calls import Call, Pointer, in_source, offset_of, size_of, unflattened

_LAYOUTS = ("row_major", "col_major")
_ElementSource = Callable[[Expr, Expr, Emitter, Facts], SSAValue]
"""Emits the value for a row and a column."""


@dataclass
class _Tile:
    buffer: SSAValue
    origin: list[Expr]
    depth_axis: int | None
    """For a factor, which of the last two axes is K."""

    @property
    def sides(self) -> list[int]:
        """The tensor cores take 32 bytes of K, so a tile of bytes is filled up with zeros."""
        depth = 2 * SIDE // buffers.dtype_of(self.buffer).bytes
        return [depth if axis == self.depth_axis else SIDE for axis in (0, 1)]

    def at(self, row: Expr, column: Expr) -> list[Expr]:
        return [*self.origin[:-2], self.origin[-2] + row, self.origin[-1] + column]

    def load(self, row: Expr, column: Expr, emitter: Emitter) -> SSAValue:
        return emitter.value(tirx.LoadOp.get(self.buffer, self.at(row, column)))

    def factor(self, across: Expr, depth: Expr, emitter: Emitter) -> SSAValue:
        if self.depth_axis == 0:
            return self.load(depth, across, emitter)
        return self.load(across, depth, emitter)

    def store(self, value: SSAValue, row: Expr, column: Expr, emitter: Emitter) -> None:
        emitter.add(tirx.StoreOp.get(value, self.buffer, self.at(row, column)))


def _nest(call: Call, extents: Sequence[int]) -> tuple[list[Expr], Emitter, Facts]:
    emitter = call.emitter
    facts = call.facts
    counters: list[Expr] = []
    for name, extent in zip("ijk", extents):
        loop = emitter.add(tirx.ForOp.get(name, const(extent)))
        if not counters:
            loop.attributes[WARP_TILE] = to_attribute(1)
        counters.append(loop.var.expr)
        facts = facts.with_range(loop.var, ZERO, loop.stop)
        emitter = emitter.into(loop.body)
    return counters, emitter, facts


def _tile_origin(call: Call, fragment: SSAValue, number: Expr) -> list[Expr]:
    """The tiles of a fragment are counted row by row. Those of a flat one follow each other."""
    source, origin = in_source(fragment, [ZERO] * len(buffers.shape_of(fragment)))
    shape = buffers.shape_of(source)
    if len(shape) < 2:
        return [number * SIDE, ZERO]
    start = offset_of(source, origin)
    width = shape[-1]
    if number == start // width // SIDE * (width // SIDE) + start % width // SIDE:
        return origin
    *outer, row, column = unflattened(number, [*shape[:-2], shape[-2] // SIDE, width // SIDE], call.facts)
    return [*outer, row * SIDE, column * SIDE]


class Fragments:
    """Those of one function. A factor keeps its tiles as they lie in memory, which its loads tell."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.depth_axes: dict[SSAValue, int] = {}
        self.replaced: dict[SSAValue, SSAValue] = {}
        for call in calls:
            if call.callee == "tvm_load_matrix_sync":
                self._note_layout(call)

    def _note_layout(self, call: Call) -> None:
        call.expect(8, "a fragment, m, n, k, the number of a tile, a pointer, a stride and a layout")
        fragment = root_buffer(call.buffer(0))
        scope = buffers.scope_of(fragment)
        axis = int((call.text(7, *_LAYOUTS) == "row_major") == (scope == A))
        if scope != C and self.depth_axes.setdefault(fragment, axis) != axis:
            raise call.error(f"loads {name_of(fragment)} in two layouts; give each a fragment of its own")

    def _depth_axis(self, call: Call, source: SSAValue) -> int | None:
        if buffers.scope_of(source) == C:
            return None
        if source not in self.depth_axes and any(isinstance(op, tirx.StoreOp) for op in users_of(source)):
            raise call.error(f"does not know the layout of {name_of(source)}; use tvm_load_matrix_sync on it")
        return self.depth_axes.setdefault(source, 1)

    def _tile(self, call: Call, number: int, index: int, *scopes: str) -> _Tile:
        """The one that the arguments `number` and `index` name."""
        fragment = call.buffer(number)
        source = root_buffer(fragment)
        if buffers.scope_of(source) not in scopes or not isinstance(source.owner, tirx.AllocOp):
            raise call.error(f"takes a temporary of the scope {' or '.join(scopes)} for {name_of(source)}")
        tile = _Tile(source, _tile_origin(call, fragment, call.index(index)), self._depth_axis(call, source))
        shape = list(buffers.shape_of(source))
        if len(shape) < 2 or len(tile.origin) != len(shape):
            shape = [size_of(source).ceildiv(SIDE), const(SIDE)]
            if len(tile.origin) != 2:
                raise call.error(f"takes {name_of(source)} under another shape than it is allocated with")
        for axis, side in zip((-2, -1), tile.sides):
            shape[axis] *= side // SIDE
            tile.origin[axis] *= side // SIDE
        if tuple(shape) != buffers.shape_of(source):
            tile.buffer = self._with_shape(source.owner, shape)
        return tile

    def _with_shape(self, alloc: tirx.AllocOp, shape: list[Expr]) -> SSAValue:
        old = alloc.buffer
        if old not in self.replaced:
            new = tirx.AllocOp.get(name_of(old), buffers.dtype_of(old), shape, buffers.scope_of(old))
            self.replaced[old] = Emitter.before(alloc).value(new)
        return self.replaced[old]

    def finish(self) -> None:
        """Once the calls are gone, nothing may use a fragment that has got another shape."""
        for old in self.replaced:
            for user in users_of(old):
                if isinstance(user, tirx.AccessOp):
                    raise XtirError(f"only the wmma calls may use the fragment {name_of(old)}", user)
                if isinstance(user, stir.OrderOp) and user.parent is not None:
                    erase(user)

    def _whole_tile(self, call: Call, *scopes: str) -> _Tile:
        if [call.constant(number) for number in (1, 2, 3)] != [SIDE] * 3:
            raise call.error(f"is supported with m, n and k of {SIDE}")
        return self._tile(call, 0, 4, *scopes)

    def _set(self, call: Call, tile: _Tile, value_at: _ElementSource) -> None:
        (row, column), emitter, facts = _nest(call, tile.sides)
        dtype = buffers.dtype_of(tile.buffer)
        if tile.sides == [SIDE, SIDE]:
            tile.store(value_at(row, column, emitter, facts), row, column, emitter)
            return
        is_given = [SIDE - 1 - (row, column)[tile.depth_axis or 0]]
        branch = emitter.add(tirx.IfOp.get(emitter.test(is_given), [dtype.value]))
        given = emitter.into(branch.then_body)
        given.add(tirx.YieldOp.get(value_at(row, column, given, facts.assume(is_given))))
        padding = emitter.into(branch.else_body)
        padding.add(tirx.YieldOp.get(padding.constant(0, dtype)))
        tile.store(branch.results[0], row, column, emitter)

    def fill(self, call: Call) -> None:
        call.expect(6, "a fragment, m, n, k, the number of a tile and a value")
        tile = self._whole_tile(call, A, B, C)
        value = call.value(5)
        value = call.emitter.cast(value, dtypes.of(value.type), buffers.dtype_of(tile.buffer))
        self._set(call, tile, lambda *_: value)

    def load(self, call: Call) -> None:
        tile = self._whole_tile(call, A, B, C)
        element = _in_memory(call, tile)
        self._set(call, tile, lambda row, column, emitter, facts: element(row, column).load(emitter, facts))

    def store(self, call: Call) -> None:
        call.expect(8, "a fragment, m, n, k, the number of a tile, a pointer, a stride and a layout")
        tile = self._whole_tile(call, C)
        element = _in_memory(call, tile)
        (row, column), emitter, facts = _nest(call, tile.sides)
        element(row, column).store(tile.load(row, column, emitter), emitter, facts)

    def multiply(self, call: Call) -> None:
        call.expect(8, "D, A, B and C, each a fragment and the number of a tile")
        d, a, b, c = (self._tile(call, 2 * n, 2 * n + 1, scope) for n, scope in enumerate((C, A, B, C)))
        sums, left, right, given = (buffers.dtype_of(tile.buffer) for tile in (d, a, b, c))
        if left is not right or sums is not given or (left.name, sums.name) not in MMA_TYPES:
            raise call.error(f"multiplies {', '.join(' to '.join(pair) for pair in MMA_TYPES)}")
        if d != c:
            self._set(call, d, lambda row, column, emitter, _: c.load(row, column, emitter))
        (m, n, k), emitter, _ = _nest(call, [SIDE, SIDE, max(a.sides)])
        before = d.load(m, n, emitter)
        factors = [
            emitter.cast(tile.factor(across, k, emitter), left, sums) for tile, across in ((a, m), (b, n))
        ]
        term = emitter.op(str(opcode_for("mul", sums)), *factors)
        d.store(emitter.op(str(opcode_for("add", sums)), before, term), m, n, emitter)


def _in_memory(call: Call, tile: _Tile) -> Callable[[Expr, Expr], Pointer]:
    """Where a load or a store has each element of the tile."""
    start = call.pointer(5, buffers.dtype_of(tile.buffer))
    stride = call.index(6)
    if call.text(7, *_LAYOUTS) == "col_major" and tile.depth_axis is None:
        return lambda row, column: start + (column * stride + row)
    return lambda row, column: start + (row * stride + column)
