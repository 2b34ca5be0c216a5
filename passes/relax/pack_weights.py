"""Lays out the constant operands of products, at compile time, as the kernels' loops will read them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation

from xtir.dialects import relax, stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.index import Expr, Var, const
from xtir.dialects.index.expr import product
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, enclosing, find, walk
from xtir.dialects.support.dots import Dot
from xtir.dialects.support.dtypes import DType
from xtir.dialects.support.names import name_of
from xtir.dialects.support.target import Target
from xtir.dialects.tirx.annotations import SHORT_SUMS
from xtir.passes.analysis import register_tiles
from xtir.passes.analysis.kernels import Pattern, is_from_data, looks_up, pattern_of
from xtir.passes.analysis.products import block_product_in, factors_of
from xtir.passes.relax.support.graphs import CPUPass, Graphs, erase_unused_constant, replace, retype
from xtir.passes.relax.support.short_sums import short_steps_in
from xtir.passes.support.dots import usable_dot

_SMALL = 1 << 16
"""A constant of this many bytes may be kept in several layouts."""
_MANY_ROWS = 500
_MOST_PRODUCERS = 16
_FEWEST_COLUMNS = 8


class _Reading(NamedTuple):
    """How a kernel reads one of its parameters. Those that read a weight alike can share a layout."""

    order: tuple[int, ...]
    """The parameter's axes in the order of the loops. The last is that of the result's columns."""
    outer: int
    """How many of them are no steps of the sum."""
    group: int
    """So many neighbouring columns share each element of the other operand."""
    factors: tuple[DType, DType] | None
    """The types of the other operand and of the weight, if dot products could take several steps at once."""
    is_direct: bool
    """No stage comes between the parameter and the product."""


class _WeightUse(NamedTuple):
    reading: _Reading
    rows: int
    element_bytes: int
    line: int | None
    """How many rows stand along the last axis but one of the other operand, if that is known."""


class _Packing(NamedTuple):
    order: tuple[int, ...]
    outer: int
    width: int | None
    """The columns are cut into panels of this width, and the axis of the panels comes before the steps."""
    dot: Dot | None
    """The steps of a column that this takes at once stand side by side."""

    @property
    def changes_nothing(self) -> bool:
        return self.width is None and list(self.order) == sorted(self.order)

    def indices(self, old: Sequence[Expr]) -> list[Expr]:
        *others, column = (old[n] for n in self.order)
        if self.width is None:
            return [*others, column]
        inner = [*others[self.outer :], column % self.width]
        if self.dot:
            step, lane = inner[-2:]
            inner[-2:] = step // self.dot.depth, lane, step % self.dot.depth
        return [*others[: self.outer], column // self.width, *inner]

    def shape(self, old: Sequence[Expr]) -> list[Expr]:
        new = [index + 1 for index in self.indices([size - 1 for size in old])]
        if self.width is not None:
            new[-2 if self.dot else -1] = const(self.width)
        return new

    def packed(self, array: relax.Array) -> relax.Array:
        values = array.require().transpose(self.order)
        if self.width is not None:
            missing = -values.shape[-1] % self.width
            if missing:
                values = np.concatenate([values, np.zeros((*values.shape[:-1], missing), values.dtype)], -1)
            values = np.moveaxis(values.reshape(*values.shape[:-1], -1, self.width), -2, self.outer)
        if self.dot:
            values = values.reshape(*values.shape[:-2], -1, self.dot.depth, values.shape[-1]).swapaxes(-1, -2)
        return relax.Array.copy_of(values)


def _sources(
    load: tirx.LoadOp, indices: list[Expr], depth: int = 0
) -> Iterator[tuple[tirx.LoadOp, list[Expr]]]:
    """The loads of parameters that an element comes from, through stages that are no reductions."""
    stores = [use.operation for use in load.buffer.uses if isinstance(use.operation, tirx.StoreOp)]
    if isinstance(load.buffer, BlockArgument) and not stores:
        yield load, indices
        return
    if len(stores) != 1 or depth >= _MOST_PRODUCERS:
        return
    block = enclosing(stores[0], stir.BlockOp)
    if block is None or block.init is not None:
        return
    axes = {e.atom: index for e, index in zip(stores[0].exprs, indices) if isinstance(e.atom, Var)}
    for inner in find(block, tirx.LoadOp):
        yield from _sources(inner, [e.substitute(axes) for e in inner.exprs], depth + 1)


class _Contraction:
    """A block that sums products. The last axis of its result is that of the columns."""

    def __init__(self, block: stir.BlockOp) -> None:
        self.factors = factors_of(block)
        self.store = find(block, tirx.StoreOp)[-1]
        self.loads = [load for load in find(block, tirx.LoadOp) if load.buffer is not self.store.buffer]
        self.extents = {axis.var: axis.extent for axis in block.axes}
        self.steps = {axis.var for axis in block.axes if axis.kind == "R" and axis.extent != 1}
        atoms = [index.atom for index in self.store.exprs]
        self.free = [atom for atom in atoms if isinstance(atom, Var) and self.extents.get(atom, 1) != 1]

    def uses(self) -> Iterator[tuple[BlockArgument, _WeightUse]]:
        if not self.free or (self.extents[self.free[-1]].constant or 0) < _FEWEST_COLUMNS:
            return
        for load in self.loads:
            beside = [other for other in self.loads if other.buffer is not load.buffer]
            others = [index for other in beside for index in other.exprs]
            if not others:
                continue
            for source, indices in _sources(load, list(load.exprs)):
                reading = self._reading(indices, others, self._factor_types(load), source is load)
                if reading is not None:
                    assert isinstance(source.buffer, BlockArgument)
                    element_bytes = max(buffers.dtype_of(self.store.buffer).bytes, 4)
                    rows = self._rows(load)
                    yield source.buffer, _WeightUse(reading, rows, element_bytes, self._line(load, others))

    def _reading(
        self, indices: list[Expr], others: list[Expr], factors: tuple[DType, DType] | None, is_direct: bool
    ) -> _Reading | None:
        """Of a parameter at `indices`, beside the `others` of the other operands; None if it is no weight."""
        column = self.free[-1]
        across = [n for n, index in enumerate(indices) if column in index.vars]
        along = [n for n, index in enumerate(indices) if index.vars & self.steps]
        if not along or [indices[n] for n in across] != [column.expr]:
            return None
        position = {step: n for n, index in enumerate(others) for step in index.vars & self.steps}
        along.sort(key=lambda n: max(position.get(variable, -1) for variable in indices[n].vars))
        outer = [n for n in range(len(indices)) if n not in across and n not in along]
        innermost = indices[along[-1]]
        step = innermost.atom
        if not isinstance(step, Var) or others[-1].stride(step) != 1:
            factors = None
        return _Reading(
            (*outer, *along, *across), len(outer), self._group(others), factors, is_direct and bool(factors)
        )

    def _factor_types(self, load: tirx.LoadOp) -> tuple[DType, DType] | None:
        if load not in self.factors:
            return None
        (other,) = (factor for factor in self.factors if factor is not load)
        return buffers.dtype_of(other.buffer), buffers.dtype_of(load.buffer)

    def _line(self, load: tirx.LoadOp, others: list[Expr]) -> int | None:
        own = {variable for index in load.exprs for variable in index.vars}
        for row in self.free[-2:-1]:
            if row not in own and len(others) > 1 and others[-2].stride(row) == 1:
                return self.extents[row].constant
        return None

    def _group(self, others: list[Expr]) -> int:
        column = self.free[-1]
        calls = [call for index in others for call in index.calls()]
        divisors = [call.rhs.offset for call in calls if call.divides and call.lhs == column.expr]
        if divisors:
            return min(divisors)
        if any(column in index.vars for index in others):
            return 1
        return self.extents[column].offset

    def _rows(self, load: tirx.LoadOp) -> int:
        """How many results share each element of `load`."""
        own = {variable for index in load.exprs for variable in index.vars}
        shared = [axis for axis in self.free[:-1] if axis not in own]
        return math.prod(self.extents[axis].constant or _MANY_ROWS for axis in shared)


def _uses(kernel: FuncOp) -> dict[BlockArgument, _WeightUse]:
    """Of the parameters that one load reads."""
    if not function.is_private(kernel) or block_product_in(kernel):
        return {}
    reductions = [block for block in find(kernel, stir.BlockOp) if block.init]
    if not reductions or pattern_of(kernel) != Pattern.CONTRACTION:
        return {}
    found: dict[BlockArgument, _WeightUse] = {}
    for block in reductions:
        for buffer, use in _Contraction(block).uses():
            accesses = [own for own in buffer.uses if not isinstance(own.operation, stir.OrderOp)]
            if len(accesses) == 1:
                found[buffer] = use
    return found


def _panel_width(
    group: int, columns: int, rows: int, lanes: int, target: Target, dot: Dot | None
) -> int | None:
    def cycles(vectors: int) -> float:
        heights = register_tiles.heights(rows, vectors, target, dot=dot)
        line = min(register_tiles.line_cycles(rows, height, vectors) for height in heights)
        return line * math.ceil(group / (vectors * lanes))

    options = register_tiles.widths(group, lanes, target, dot)
    options = [vectors for vectors in options if group == columns or group % (vectors * lanes) == 0]
    if not options or group < _FEWEST_COLUMNS:
        return None
    return lanes * min(options, key=cycles)


def _dot(use: _WeightUse, array: relax.Array, target: Target) -> Dot | None:
    if use.reading.factors is None:
        return None
    lhs, rhs = use.reading.factors
    axis = use.reading.order[-2]
    short_steps = 0
    if use.reading.is_direct:
        short_steps = short_steps_in(array.require(), axis, target)
    steps = array.type.shape[axis].offset
    return usable_dot(target, lhs, rhs, steps=steps, rows=use.line, short_steps=short_steps)


def _packing(uses: Sequence[_WeightUse], array: relax.Array, target: Target) -> _Packing:
    """For the use with the most rows. Any other can live with its panels."""
    use = max(uses, key=lambda use: use.rows)
    reading = use.reading
    columns = array.type.shape[reading.order[-1]].offset
    lanes = register_tiles.lanes_for(reading.group, use.element_bytes, target)
    dot = _dot(use, array, target)
    if dot is not None and dot.lanes != lanes:
        dot = None
    width = _panel_width(reading.group, columns, use.rows, lanes, target, dot)
    if width is None or (width == columns and dot is None):
        return _Packing(reading.order, reading.outer, None, None)
    return _Packing(reading.order, reading.outer, width, dot)


_Packings = tuple[tuple[int, _Packing], ...]
"""For some arguments of a kernel, by their numbers."""


def _keep_bound(load: tirx.LoadOp, axis: int) -> None:
    """An index from data must not reach the filling of the last panel."""
    if is_from_data(load.exprs[axis]):
        extent = buffers.shape_of(load.buffer)[axis]
        subject = f"axis {axis} of {name_of(load.buffer)}, of size {extent.offset}"
        Emitter.before(load).add(tirx.CheckIndexOp.get(load.exprs[axis], extent, subject))


def _note_short_sums(load: tirx.LoadOp, dot: Dot | None) -> None:
    block = enclosing(load, stir.BlockOp)
    if dot is not None and dot.chain and block is not None and block.init is not None:
        edits.set_attribute(block, SHORT_SUMS, to_attribute(dot.steps))


def _repacked(kernel: FuncOp, packings: _Packings) -> FuncOp:
    copy = clone(kernel)
    for number, packing in packings:
        old = copy.args[number]
        for load in [use.operation for use in old.uses]:
            if isinstance(load, tirx.LoadOp):
                _keep_bound(load, packing.order[-1])
                load.set_exprs(packing.indices(load.exprs))
                _note_short_sums(load, packing.dot)
        retype(copy, number, buffers.buffer_type(buffers.dtype_of(old), packing.shape(buffers.shape_of(old))))
    return copy


class _Site(NamedTuple):
    """An operand of a call that is a weight."""

    call: relax.CallTIROp
    number: int
    parameter: BlockArgument
    use: _WeightUse | None
    """None if the kernel only looks up rows."""


class _Packer:
    def __init__(self, graphs: Graphs, target: Target) -> None:
        self.graphs = graphs
        self.target = target
        self.uses_of = cache(_uses)
        self.sites: dict[relax.Array, list[_Site | None]] = {}
        """None stands for a use that is not that of a weight."""
        self.changes: dict[relax.CallTIROp, list[tuple[int, _Packing]]] = {}

    def _sites_in(self, op: Operation) -> dict[int, _Site]:
        if not isinstance(op, relax.CallTIROp):
            return {}
        kernel = self.graphs.kernel(op)
        uses = self.uses_of(kernel)
        sites: dict[int, _Site] = {}
        for parameter, number in self.graphs.places(op):
            value = parameter.value
            is_large = parameter.shape is not None and (product(parameter.shape).constant or 0) > _SMALL
            if value in uses or (is_large and function.is_private(kernel) and looks_up(value)):
                sites[number] = _Site(op, number, value, uses.get(value))
        return sites

    def note(self, op: Operation) -> None:
        sites = self._sites_in(op)
        for number, operand in enumerate(op.operands):
            array = relax.array_of(operand)
            if array is not None and array.count:
                self.sites.setdefault(array, []).append(sites.get(number))

    def pack(self, array: relax.Array, sites: Sequence[_Site | None]) -> None:
        by_reading: dict[_Reading, list[_Site]] = {}
        lookups: list[_Site] = []
        for site in filter(None, sites):
            (lookups if site.use is None else by_reading.setdefault(site.use.reading, [])).append(site)
        needs_copies = len(by_reading) > 1 or None in sites
        if needs_copies and array.type.bytes.offset > _SMALL:
            return
        for alike in by_reading.values():
            packing = _packing([site.use for site in alike if site.use], array, self.target)
            if packing.changes_nothing:
                continue
            packed = packing.packed(array)
            for call, number, parameter, _ in (*alike, *lookups):
                old = call.operands[number]
                edits.set_operand(call, number, Emitter.before(call).value(relax.ConstantOp.get(packed)))
                erase_unused_constant(old)
                self.changes.setdefault(call, []).append((parameter.index, packing))

    def change_kernels(self) -> None:
        @cache
        def repacked(kernel: FuncOp, packings: _Packings) -> str:
            return self.graphs.add_kernel(_repacked(kernel, packings), kernel)

        for call, packings in self.changes.items():
            name = repacked(self.graphs.kernel(call), tuple(sorted(packings)))
            replace(call, call.calling(name, call.operands, call.result.type))


@dataclass(frozen=True)
class PackWeights(CPUPass):
    """Stores each constant operand of a matmul or a convolution in panels, as wide as a tile of registers.

    The kernel gets the new layout, and then needs no copy of its own. A weight is followed through the stages
    that convert or transpose it. A large one stays as it is if anything else reads it, but for a lookup of
    its rows, which follows the new layout. Narrow types are laid out for the CPU's dot products, and a block
    whose int8 weights are small enough for 16-bit sums is marked `short_sums`. Runs after `fuse-tir`, on
    private kernels, and does nothing for a GPU.
    """

    name = "pack-weights"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        packer = _Packer(graphs, target)
        for graph in graphs.graphs:
            for op in walk(graph):
                packer.note(op)
        for array, sites in packer.sites.items():
            packer.pack(array, sites)
        packer.change_kernels()
        graphs.remove_unused()
