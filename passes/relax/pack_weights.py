"""Lays out the constant operands of products, at compile time, as the kernels' loops will read them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument

from xtir.dialects import buffers, edits, function, relax, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import Expr, Var, const
from xtir.dialects.rewriting import clone, enclosing, erase, find, walk
from xtir.dialects.target import Target
from xtir.passes.analysis import register_tiles
from xtir.passes.analysis.kernels import Pattern, pattern_of
from xtir.passes.analysis.register_tiles import DOT
from xtir.passes.graphs import CPUPass, Graphs, replace, retype

_SMALL = 1 << 16
"""A constant of this many bytes may be kept in several layouts."""
_MANY_ROWS = 500
_MOST_PRODUCERS = 16
_FEWEST_COLUMNS = 8


class _Use(NamedTuple):
    """How a kernel reads one of its parameters."""

    order: tuple[int, ...]
    """The parameter's axes in the order of the loops. The last is that of the result's columns."""
    outer: int
    """How many of them are no steps of the sum."""
    group: int
    """So many neighbouring columns share each element of the other operand."""
    multiplies_bytes: bool
    """It is an int8 that is multiplied with a uint8, and summed in int32."""
    rows: int
    element_bytes: int


class _Layout(NamedTuple):
    order: tuple[int, ...]
    outer: int
    width: int | None
    """The columns are cut into panels of this width, and the axis of the panels comes before the steps."""
    dots: bool
    """Four steps of a column stand side by side."""

    def indices(self, old: Sequence[Expr]) -> list[Expr]:
        *others, column = (old[n] for n in self.order)
        if self.width is None:
            return [*others, column]
        inner = [*others[self.outer :], column % self.width]
        if self.dots:
            inner[-2:] = inner[-2] // DOT, inner[-1], inner[-2] % DOT
        return [*others[: self.outer], column // self.width, *inner]

    def packed(self, array: relax.Array) -> relax.Array:
        import numpy as np

        if array.values is None:
            return relax.Array(relax.TensorType.of(self.shape(array.type.shape), array.type.dtype), None)
        values = array.values.transpose(self.order)
        if self.width is not None:
            if missing := -values.shape[-1] % self.width:
                values = np.concatenate([values, np.zeros((*values.shape[:-1], missing), values.dtype)], -1)
            values = np.moveaxis(values.reshape(*values.shape[:-1], -1, self.width), -2, self.outer)
        if self.dots:
            values = values.reshape(*values.shape[:-2], -1, DOT, values.shape[-1]).swapaxes(-1, -2)
        return relax.Array.copy_of(values)

    def shape(self, old: Sequence[Expr]) -> list[Expr]:
        new = [index + 1 for index in self.indices([size - 1 for size in old])]
        if self.width is not None:
            new[-1 - self.dots] = const(self.width)
        return new


def _sources(
    load: tirx.LoadOp, indices: list[Expr], depth: int = 0
) -> Iterator[tuple[tirx.LoadOp, list[Expr]]]:
    """The loads of parameters that an element comes from, through stages that are no reductions."""
    stores = [use.operation for use in load.buffer.uses if isinstance(use.operation, tirx.StoreOp)]
    if isinstance(load.buffer, BlockArgument) and not stores:
        yield load, indices
    elif len(stores) == 1 and depth < _MOST_PRODUCERS and (block := enclosing(stores[0], stir.BlockOp)):
        axes = {e.atom: index for e, index in zip(stores[0].exprs, indices) if isinstance(e.atom, Var)}
        for inner in find(block, tirx.LoadOp) if block.init is None else ():
            yield from _sources(inner, [e.substitute(axes) for e in inner.exprs], depth + 1)


def _block_uses(block: stir.BlockOp) -> Iterator[tuple[BlockArgument, _Use]]:
    store, extents = find(block, tirx.StoreOp)[-1], {axis.var: axis.extent for axis in block.axes}
    steps = {axis.var for axis in block.axes if axis.kind == "R" and axis.extent != 1}
    free = [e.atom for e in store.exprs if isinstance(e.atom, Var) and extents.get(e.atom, 1) != 1]
    loads = [load for load in find(block, tirx.LoadOp) if load.buffer is not store.buffer]
    if not free or extents[column := free[-1]].terms or extents[column].offset < _FEWEST_COLUMNS:
        return
    for load in loads:
        others = [e for other in loads if other.buffer is not load.buffer for e in other.exprs]
        divisors = [c.rhs.offset for e in others for c in e.calls() if c.divides and c.lhs == column.expr]
        group = min(divisors, default=1 if any(column in e.vars for e in others) else extents[column].offset)
        shared = [v for v in free[-2::-1] if not any(v in e.vars for e in load.exprs)]
        together = [
            v for n, v in enumerate(shared) if not n or all(w.expr in others for w in shared[: n + 1])
        ]
        rows = math.prod(extents[v].constant or _MANY_ROWS for v in together)
        rank = {v: n for n, e in enumerate(others) for v in e.vars & steps}
        for source, indices in _sources(load, list(load.exprs)) if others else ():
            across = [n for n, e in enumerate(indices) if column in e.vars]
            along = [n for n, e in enumerate(indices) if e.vars & steps]
            if along and [indices[n] for n in across] == [column.expr]:
                along.sort(key=lambda n, own=indices: max(rank.get(v, -1) for v in own[n].vars))
                outer = [n for n in range(len(indices)) if n not in (*across, *along)]
                width = max(buffers.dtype_of(store.buffer).bytes, 4)
                kinds = [buffers.dtype_of(op.buffer).name for op in (store, load, *loads)]
                is_bytes = (
                    source is load and kinds[:2] == ["int32", "int8"] and {*kinds[2:]} == {"int8", "uint8"}
                )
                is_bytes = is_bytes and indices[along[-1]].atom in steps and indices[along[-1]] == others[-1]
                assert isinstance(source.buffer, BlockArgument)
                yield source.buffer, _Use((*outer, *along, *across), len(outer), group, is_bytes, rows, width)


def _uses(kernel: FuncOp) -> dict[BlockArgument, _Use]:
    """Of the parameters of constant shape that one load reads."""
    if not function.is_private(kernel) or pattern_of(kernel) != Pattern.CONTRACTION:
        return {}
    found = (use for block in find(kernel, stir.BlockOp) if block.init for use in _block_uses(block))
    return {
        buffer: use
        for buffer, use in found
        if sum(not isinstance(own.operation, stir.OrderOp) for own in buffer.uses) == 1
    }


def _layout(uses: Sequence[_Use], shape: Sequence[Expr], target: Target) -> _Layout:
    """For the use with the most rows. Any other can live with its panels."""
    use = max(uses, key=lambda use: use.rows)
    columns, lanes = (
        shape[use.order[-1]].offset,
        register_tiles.lanes_for(use.group, use.element_bytes, target),
    )

    def cycles(vectors: int) -> float:
        heights = register_tiles.heights(use.rows, vectors, target)
        line = min(register_tiles.line_cycles(use.rows, rows, vectors) for rows in heights)
        return line * -(-use.group // (vectors * lanes))

    options = register_tiles.widths(use.group, lanes)
    options = [n for n in options if use.group == columns or use.group % (n * lanes) == 0]
    width = lanes * min(options, key=cycles) if options and use.group >= _FEWEST_COLUMNS else None
    dots = use.multiplies_bytes and target.has_byte_dots and shape[use.order[-2]].offset % DOT == 0
    dots = dots and width is not None and lanes * 4 == target.vector_bytes
    return _Layout(use.order, use.outer, None if width == columns and not dots else width, dots)


def _repacked(kernel: FuncOp, layouts: Sequence[tuple[int, _Layout]]) -> FuncOp:
    copy = clone(kernel)
    for number, layout in layouts:
        old = copy.args[number]
        for load in (use.operation for use in list(old.uses) if isinstance(use.operation, tirx.LoadOp)):
            load.set_exprs(layout.indices(load.exprs))
        retype(copy, number, buffers.buffer_type(buffers.dtype_of(old), layout.shape(buffers.shape_of(old))))
    return copy


@dataclass(frozen=True)
class PackWeights(CPUPass):
    """Stores each constant operand of a matmul or a convolution in panels, as wide as a tile of registers.

    The kernel gets the new layout, and then needs no copy of its own. A weight is followed through the stages
    that convert or transpose it. A large one stays as it is if anything else reads it. Runs after `fuse-tir`,
    on private kernels, and does nothing for a GPU.
    """

    name = "pack-weights"

    def run_for(self, graphs: Graphs, target: Target) -> None:
        uses_of = cache(_uses)
        sites: dict[relax.Array, list[tuple[relax.CallTIROp, int, BlockArgument, _Use] | None]] = {}
        for op in (op for graph in graphs.graphs for op in walk(graph)):
            call = op if isinstance(op, relax.CallTIROp) else None
            own = {} if call is None else uses_of(graphs.callee(call))
            placed = {n: p.value for p, n in call.placed(graphs.callee(call))} if call and own else {}
            for number, array in enumerate(map(relax.array_of, op.operands)):
                if array is not None and array.count:
                    is_known = isinstance(op, relax.CallTIROp) and placed.get(number) in own
                    site = (op, number, placed[number], own[placed[number]]) if is_known else None
                    sites.setdefault(array, []).append(site)  # pyright: ignore[reportArgumentType]
        changes: dict[relax.CallTIROp, list[tuple[int, _Layout]]] = {}
        for array, found in sites.items():
            kinds: dict[object, list[tuple[relax.CallTIROp, int, BlockArgument, _Use]]] = {}
            for site in filter(None, found):
                kinds.setdefault(site[3][:4], []).append(site)
            if array.type.bytes.offset > _SMALL and (len(kinds) > 1 or None in found):
                continue
            for alike in kinds.values():
                layout = _layout([site[3] for site in alike], array.type.shape, target)
                if layout.width is None and list(layout.order) == sorted(layout.order):
                    continue
                packed = layout.packed(array)
                for call, number, parameter, _ in alike:
                    old = call.operands[number]
                    edits.set_operand(call, number, Emitter.before(call).value(relax.ConstantOp.get(packed)))
                    changes.setdefault(call, []).append((parameter.index, layout))
                    if old.first_use is None and isinstance(old.owner, relax.ConstantOp):
                        erase(old.owner)
        renamed = cache(lambda kernel, layouts: graphs.add_kernel(_repacked(kernel, layouts), kernel))
        names = {call: renamed(graphs.callee(call), tuple(sorted(own))) for call, own in changes.items()}
        for call, name in names.items():
            inplace = () if call.stored is None else call.inplace
            replace(call, relax.CallTIROp.get(name, call.operands, call.result.type, inplace))
        graphs.remove_unused()
