"""Recognizes contractions: reductions that use each input element for many results, as matmuls do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.rewriting import find, walk
from xtir.dialects.target import Target
from xtir.passes.analysis.accesses import Access, is_temporary
from xtir.passes.analysis.register_tiles import MOST_VECTORS, lanes_for
from xtir.schedule.dlight.cpu.reducing import reusing_dims
from xtir.schedule.dlight.cpu.scheduler import CPUScheduler
from xtir.schedule.dlight.cpu.tiles import ContractionShape, ContractionTiling, best_tiling, choose_tiling
from xtir.schedule.dlight.strides import IRREGULAR, Dim, Walk, has_dots, panel_width, runs, size_of

Run = list[Dim]
"""Axes that become one."""
_CACHE_LINE = 64
_SHORTEST_DOT, _MOST_DOTS = 128, 8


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

    def panel(self, read: Access, target: Target) -> int | None:
        """The width of the panels that a load of B goes through, if it needs no packing."""
        column, step = self.columns[-1], self.steps[-1][-1]
        width = panel_width(read.op) or 0 if has_dots(read.op) else step.strides[read]
        lanes = lanes_for(size_of(self.columns), self.walk.element_bytes, target)
        is_whole = column.strides[read] == 1 and width == size_of(self.columns) and column.static
        # Packing has chosen its width for the number of rows. Any other must leave room for a few.
        most = MOST_VECTORS if panel_width(read.op) == width else target.vector_registers // 5
        fits = width % lanes == 0 and width // lanes <= min(MOST_VECTORS, most)
        is_stored = not is_temporary(read.buffer) and (is_whole or panel_width(read.op) == width)
        return width if fits and is_stored else None

    def is_direct(self, read: Access, columns: int) -> bool:
        """Whether tiles so wide could load B where it is, and packing would save no stage its buffer."""
        column, *others = self.columns
        steps = {dim.loop.var for run in self.steps for dim in run}
        is_window = any(column.loop.var in index.vars and steps & index.vars for index in read.op.exprs)
        is_whole = not others and column.static and column.size % columns == 0
        is_stored = is_window or not is_temporary(read.buffer)
        return is_whole and is_stored and column.strides[read] == 1 and not _is_in_panels(read.op)

    def shape(self, target: Target) -> ContractionShape:
        column, step = self.columns[-1], self.steps[-1][-1]
        width, columns = self.walk.element_bytes, size_of(self.columns)
        lanes, rows = lanes_for(columns, width, target), self.rows[-1] if self.rows else []
        panels = [self.panel(read, target) or _decoded_panel(read.op) for read in self.packed]

        def pack_cycles(read: Access) -> float:
            if self.panel(read, target) or _decoded_panel(read.op):
                return 2
            if column.strides[read] <= 4:
                return 2 * abs(column.strides[read])
            return 8 if step.strides[read] == 1 else 2 * lanes

        contiguous = column.strides[self.walk.writes[0]] == 1
        is_plain = (
            sum(op.dialect_name() in ("arith", "math") and bool(op.operands) for op in walk(self.walk.block))
            == 2
        )
        return ContractionShape(
            batch=size_of(dim for run in self.batch for dim in run),
            lines=size_of(dim for run in self.rows[:-1] for dim in run),
            rows=size_of(rows),
            columns=columns,
            depth=size_of(dim for run in self.steps for dim in run),
            lanes=lanes,
            element_bytes=width,
            close_rows=all(
                abs(d.strides[a]) * width < _CACHE_LINE for a in self.broadcast for d in rows[-1:]
            ),
            pack_cycles=sum(map(pack_cycles, self.packed)),
            store_cycles=2 if contiguous else 12,
            stores_tiles=contiguous,
            static_depth=all(dim.static for run in self.steps for dim in run),
            static_rows=all(dim.static for run in self.rows for dim in run),
            panel=next((n for n in panels if n and n % lanes == 0 and n <= MOST_VECTORS * lanes), None),
            dots=any(has_dots(read.op) for read in self.packed),
            last_steps=size_of(self.steps[-1]) * (is_plain and all(dim.static for dim in self.steps[-1])),
            slides=any(
                step.loop.var in index.vars and d.loop.var in index.vars
                for a in self.broadcast
                for index in a.op.exprs
                for d in rows[-1:]
            ),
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
    along = [dim for dim in walk.dims if dim.carries and dim.size >= _SHORTEST_DOT]
    contiguous = any(all(dim.strides[read] in (0, 1) for read in walk.inputs) for dim in along)
    reusing = reusing_dims(walk)
    return contiguous and all(dim.static for dim in reusing) and size_of(reusing) <= _MOST_DOTS


def readings(block: stir.BlockOp) -> list[Contraction]:
    """The ways in which a block is a contraction, one for each axis that could be the columns."""
    if block.init is None or any(isinstance(op, tirx.ForOp | tirx.WhileOp) for op in walk(block)):
        return []
    found = Walk.over_axes(block)
    if len(found.writes) != 1 or len(found.inputs) < 2 or found.facts.updates is None:
        return []
    (output,) = found.writes
    free = sorted((d for d in found.dims if not d.carries), key=lambda dim: -abs(dim.strides[output]))
    if any(dim.size == 0 for dim in found.dims) or any(dim.strides[output] == IRREGULAR for dim in free):
        return []
    if is_thin(found):
        return []
    options: list[Contraction] = []
    for columns in runs(free):
        packed = [read for read in found.inputs if columns[-1].strides[read]]
        others = [read for read in found.inputs if read not in packed]
        rest = [run for run in runs(free) if run != columns]
        rows = [run for run in rest if not any(run[-1].strides[read] for read in packed)]
        steps = [dim for dim in found.dims if dim.carries]
        if packed and others and steps and (rows or any(panel_width(read.op) for read in packed)):
            steps.sort(key=lambda dim: -abs(dim.strides[others[0]]))
            options.append(Contraction(found, [r for r in rest if r not in rows], rows, runs(steps), columns))
    return options


def choose_reading(
    scheduler: CPUScheduler,
    block: stir.BlockOp,
    part: Callable[[ContractionShape], ContractionShape] = lambda whole: whole,
) -> tuple[Contraction, ContractionShape, ContractionTiling]:
    shapes = [(reading, part(reading.shape(scheduler.target))) for reading in readings(block)]
    scheduler.require(bool(shapes))
    stored = [option for option in shapes if any(_is_in_panels(read.op) for read in option[0].packed)]
    shapes = stored or shapes
    shapes.sort(key=lambda option: best_tiling(option[1], scheduler.target).cycles)
    reading, shape = shapes[scheduler.choose("reading", 0, range(len(shapes)))]
    return reading, shape, choose_tiling(scheduler, shape)
