"""Recognizes contractions: reductions that use each input element for many results, as matmuls do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import simplify
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.support.dots import Dot
from xtir.dialects.support.target import Target
from xtir.passes.analysis.accesses import Access, is_temporary
from xtir.passes.analysis.products import factors_of, short_steps_of
from xtir.passes.analysis.register_tiles import MOST_VECTORS, lanes_for
from xtir.passes.support.dots import usable_dot
from xtir.schedule.dlight.cpu.reducing import reusing_dims
from xtir.schedule.dlight.cpu.scheduler import CPUScheduler
from xtir.schedule.dlight.cpu.tiles import ContractionShape, ContractionTiling, best_tiling, choose_tiling
from xtir.schedule.dlight.strides import (
    IRREGULAR,
    Dim,
    Walk,
    are_static,
    arithmetic_in,
    dot_depth,
    has_loops,
    is_batch,
    panel_width,
    runs,
    size_of,
)

Run = list[Dim]
"""Axes that become one."""
_CACHE_LINE = 64
_SHORTEST_DOT = 128
_MOST_DOTS = 8
_SHORT_LINE = 40
_MANY_ROWS = 256


@dataclass
class Contraction:
    """A block read as `C[batch, rows, columns] += A[batch, rows, steps] * B[batch, steps, columns]`.

    Vectors run along the columns. The body may be any expression of any number of such A and B.
    """

    walk: Walk
    batch: list[Run]
    rows: list[Run]
    steps: list[Run]
    columns: Run

    @property
    def packed(self) -> list[Access]:
        """The loads of B."""
        return [read for read in self.walk.inputs if self.columns[-1].strides[read]]

    @property
    def broadcast(self) -> list[Access]:
        """The loads of A."""
        return [read for read in self.walk.inputs if not self.columns[-1].strides[read]]

    @property
    def last_step(self) -> Dim:
        return self.steps[-1][-1]

    def dot(self, target: Target) -> Dot | None:
        """The instruction that takes several steps at once, if the types and the layout of A allow one."""
        block = self.walk.block
        if len(self.walk.inputs) != 2 or not factors_of(block) or not are_static(self.steps[-1]):
            return None
        (lhs,), (rhs,) = self.broadcast, self.packed
        if self.last_step.strides[lhs] != 1 or self.last_step.loop.var not in lhs.op.exprs[-1].vars:
            return None
        if lanes_for(size_of(self.columns), 4, target) * 4 < target.vector_bytes:
            return None
        rows = None
        if self.rows and self.columns[-1].strides[self.walk.writes[0]] == 1:
            row = self.rows[-1][-1]
            if row.static and [index.stride(row.loop.var) for index in lhs.op.exprs[-2:-1]] == [1]:
                rows = row.size
        types = [buffers.dtype_of(read.buffer) for read in (lhs, rhs)]
        choose = partial(usable_dot, target, *types, steps=self.last_step.size, rows=rows)
        dot = choose(short_steps=short_steps_of(block))
        # The promise is about the steps that are side by side in B, which need not be those of A.
        return dot if dot is None or not dot.chain or self._panel_of_dots(rhs, dot) else choose()

    def _panel_of_dots(self, read: Access, dot: Dot) -> int | None:
        """The width of the panels, if B is stored as `B[..., k // depth, j % width, k % depth]`."""
        shape = [extent.constant for extent in buffers.shape_of(read.buffer)]
        if is_temporary(read.buffer) or len(shape) < 3 or shape[-1] != dot.depth:
            return None
        width = shape[-2]
        if not width or width % dot.lanes or width > MOST_VECTORS * dot.lanes:
            return None
        step = self.last_step.loop.var.expr
        wanted = [step // dot.depth, self.columns[-1].loop.var.expr % width, step % dot.depth]
        pairs = zip(read.op.exprs[-3:], wanted)
        return width if all(simplify(a, read.facts) == simplify(b, read.facts) for a, b in pairs) else None

    def panel(self, read: Access, target: Target) -> int | None:
        """The width of the panels that a load of B goes through, if it needs no packing."""
        column = self.columns[-1]
        columns = size_of(self.columns)
        stored_width = panel_width(read.op)
        width = self.last_step.strides[read]
        dot = self.dot(target)
        if dot is not None:
            return self._panel_of_dots(read, dot)
        if dot_depth(read.op):
            return None
        is_whole = column.strides[read] == 1 and width == columns and column.static
        if is_temporary(read.buffer) or not (is_whole or stored_width == width):
            return None
        most_vectors = MOST_VECTORS
        if stored_width != width:
            # Packing has chosen its width for the number of rows. Any other must leave room for a few.
            most_vectors = min(MOST_VECTORS, target.vector_registers // 5)
        lanes = lanes_for(columns, self.walk.element_bytes, target)
        return width if width % lanes == 0 and width // lanes <= most_vectors else None

    def is_direct(self, read: Access, columns: int) -> bool:
        """Whether tiles so wide could load B where it is, and packing would save no stage its buffer."""
        column, *others = self.columns
        steps = {dim.loop.var for run in self.steps for dim in run}
        is_window = any(column.loop.var in index.vars and steps & index.vars for index in read.op.exprs)
        # A copy would repeat each element of a window. Masks on the last tile cost less.
        is_whole = not others and (is_window or (column.static and column.size % columns == 0))
        is_stored = is_window or not is_temporary(read.buffer)
        return is_whole and is_stored and column.strides[read] == 1 and not _is_in_panels(read.op)

    def _pack_cycles(self, read: Access, target: Target, lanes: int) -> float:
        if self.panel(read, target) or _decoded_panel(read.op):
            return 2
        stride = self.columns[-1].strides[read]
        if stride <= 4:
            return 2 * abs(stride)
        if self.last_step.strides[read] == 1:
            return 8
        return 2 * lanes

    def _stored_panel(self, target: Target, lanes: int) -> int | None:
        for read in self.packed:
            width = self.panel(read, target) or _decoded_panel(read.op)
            if width and width % lanes == 0 and width <= MOST_VECTORS * lanes:
                return width
        return None

    def _has_inner_batch(self) -> bool:
        if not self.batch or size_of(chain(*self.rows)) < _MANY_ROWS:
            return False
        row = self.rows[-1][-1].strides[self.broadcast[0]]
        is_inside = self.batch[-1][0].strides[self.broadcast[0]] < row
        return is_inside and all(_is_in_panels(read.op) for read in self.packed)

    def _last_steps(self) -> int:
        is_multiply_add = len(arithmetic_in(self.walk.block)) == 2 or bool(factors_of(self.walk.block))
        return size_of(self.steps[-1]) if is_multiply_add and are_static(self.steps[-1]) else 0

    def shape(self, target: Target) -> ContractionShape:
        width = self.walk.element_bytes
        columns = size_of(self.columns)
        lanes = lanes_for(columns, width, target)
        rows = self.rows[-1] if self.rows else []
        close_rows = True
        slides = False
        if len(runs(rows)) > 1:
            close_rows = False
        elif rows:
            close_rows = all(abs(rows[-1].strides[read]) * width < _CACHE_LINE for read in self.broadcast)
            window = {self.last_step.loop.var, rows[-1].loop.var}
            slides = any(window <= index.vars for read in self.broadcast for index in read.op.exprs)
        contiguous = self.columns[-1].strides[self.walk.writes[0]] == 1
        dot = self.dot(target)
        pack_cycles = sum(self._pack_cycles(read, target, lanes) for read in self.packed)
        return ContractionShape(
            batch=size_of(chain(*self.batch)),
            lines=size_of(chain(*self.rows[:-1])),
            rows=size_of(rows),
            columns=columns,
            depth=size_of(chain(*self.steps)),
            lanes=lanes,
            element_bytes=width,
            close_rows=close_rows,
            pack_cycles=pack_cycles / (dot.depth if dot else 1),
            store_cycles=2 if contiguous else 12,
            stores_tiles=contiguous,
            static_depth=are_static(chain(*self.steps)),
            inner_batch=self._has_inner_batch(),
            static_columns=are_static(self.columns),
            static_rows=are_static(chain(*self.rows)),
            panel=self._stored_panel(target, lanes),
            dot=dot,
            last_steps=self._last_steps(),
            slides=slides,
            cores=target.num_cores,
        )


def _decoded_panel(load: Operation) -> int | None:
    """The width of the panels of a parameter that a temporary is computed from."""
    stores = [use.operation for use in load.operands[0].uses if isinstance(use.operation, tirx.StoreOp)]
    loads = [op for store in stores if store.parent for op in find(store.parent, tirx.LoadOp)]
    return next(filter(None, map(panel_width, loads)), None)


def _is_in_panels(load: Operation) -> bool:
    return bool(panel_width(load) or _decoded_panel(load))


def is_thin(walk: Walk) -> bool:
    """Whether it is a few long dot products for each row of an input, which then is not worth packing."""
    long = [dim for dim in walk.steps if dim.size >= _SHORTEST_DOT]
    contiguous = any(all(dim.strides[read] in (0, 1) for read in walk.inputs) for dim in long)
    reusing = reusing_dims(walk)
    return contiguous and are_static(reusing) and size_of(reusing) <= _MOST_DOTS


def _are_samples(run: Run) -> bool:
    """There may be just one, so tasks must be cut from the rows of each."""
    return any(map(is_batch, run[0].loop.extent.vars))


def _reading(walk: Walk, free: list[Run], columns: Run) -> Contraction | None:
    packed = [read for read in walk.inputs if columns[-1].strides[read]]
    broadcast = [read for read in walk.inputs if read not in packed]
    if not packed or not broadcast or not walk.steps:
        return None
    others = [run for run in free if run is not columns]
    rows = [run for run in others if not any(run[-1].strides[read] for read in packed)]
    if len(rows) > 1 and _are_samples(rows[0]) and size_of(chain(*rows[1:])) >= _MANY_ROWS:
        del rows[0]
    if not rows and not any(panel_width(read.op) for read in packed):
        return None
    steps = sorted(walk.steps, key=lambda dim: -abs(dim.strides[broadcast[0]]))
    return Contraction(walk, [run for run in others if run not in rows], rows, runs(steps), columns)


def readings(block: stir.BlockOp) -> list[Contraction]:
    """The ways in which a block is a contraction, one for each axis that could be the columns."""
    if block.init is None or has_loops(block):
        return []
    walk = Walk.over_axes(block)
    if len(walk.writes) != 1 or len(walk.inputs) < 2 or walk.facts.updates is None:
        return []
    (output,) = walk.writes
    if size_of(walk.dims) == 0 or any(dim.strides[output] == IRREGULAR for dim in walk.free) or is_thin(walk):
        return []
    free = runs(sorted(walk.free, key=lambda dim: -abs(dim.strides[output])))
    options = [_reading(walk, free, columns) for columns in free]
    return [option for option in options if option is not None]


def _across_lines(reading: Contraction, target: Target) -> list[Contraction]:
    """The same with tiles that go on from one line of an image to the next, if its lines are short."""
    rows = list(chain(*reading.rows))
    if len(reading.rows) < 2 or not are_static(rows) or size_of(reading.rows[-1]) > _SHORT_LINE:
        return []
    dot = reading.dot(target)
    return [replace(reading, rows=[rows])] if dot is None or dot.rows == 1 else []


def choose_reading(
    scheduler: CPUScheduler,
    block: stir.BlockOp,
    part: Callable[[ContractionShape], ContractionShape] = lambda whole: whole,
) -> tuple[Contraction, ContractionShape, ContractionTiling]:
    options = readings(block)
    options += [merged for reading in options for merged in _across_lines(reading, scheduler.target)]
    shapes = [(reading, part(reading.shape(scheduler.target))) for reading in options]
    scheduler.require(bool(shapes))
    stored = [
        (reading, shape)
        for reading, shape in shapes
        if (shape.dot and shape.panel) or any(_is_in_panels(read.op) for read in reading.packed)
    ]
    shapes = stored or shapes
    shapes.sort(key=lambda option: best_tiling(option[1], scheduler.target).cycles)
    reading, shape = shapes[scheduler.choose("reading", 0, range(len(shapes)))]
    return reading, shape, choose_tiling(scheduler, shape)
