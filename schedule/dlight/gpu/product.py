"""Reads a block as a matrix product, and stages its operands for tiling."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from xtir.dialects import buffers, stir, tirx
from xtir.dialects.index.integers import power_of_two
from xtir.dialects.rewriting import find, walk
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.tirx.annotations import LOCAL_STAGE
from xtir.passes.analysis.accesses import Access, is_temporary
from xtir.schedule.dlight.gpu.scheduler import (
    MULTIPROCESSORS,
    VECTOR_BYTES,
    GPUScheduler,
    aligned_lanes,
    step_along,
)
from xtir.schedule.dlight.strides import Dim, Walk, cost_of, size_of

LOW_BATCH = 8
_COSTLIEST_PROLOGUE = 40
_SMALLEST_TILE = 1024
_SECTOR_WORDS = 8


@dataclass
class MatrixProduct:
    """`C[outer, m, n] += f(A[outer, m, k], B[outer, k, n])`, where each of m, n and k is a run of axes.

    The columns are the side along which the result is contiguous. A convolution is such a product too.
    """

    walk: Walk
    a: Access
    b: Access
    outer: list[Dim]
    m: list[Dim]
    n: list[Dim]
    k: list[Dim]

    @staticmethod
    def of(block: stir.BlockOp) -> MatrixProduct | None:
        if block.init is None or any(isinstance(op, tirx.ForOp | tirx.WhileOp) for op in walk(block)):
            return None
        found = Walk.over_axes(block)
        if len(found.writes) != 1 or len(found.inputs) != 2 or found.facts.updates is None:
            return None
        (a, b), (output,) = found.inputs, found.writes
        free = sorted((d for d in found.dims if not d.carries), key=lambda d: -step_along(found, output, d))
        k = [dim for dim in found.dims if dim.carries]
        m, n = (
            [dim for dim in free if dim.strides[own] and not dim.strides[other]]
            for own, other in ((a, b), (b, a))
        )
        if a.buffer is b.buffer or not (m and n and k and all(d.strides[a] and d.strides[b] for d in k)):
            return None
        if free.index(m[-1]) > free.index(n[-1]):
            a, b, m, n = b, a, n, m
        k.sort(key=lambda dim: (dim.static, -step_along(found, a, dim)))
        m, n = (run[max([0, *(i for i, dim in enumerate(run) if not dim.static)]) :] for run in (m, n))
        if not all(dim.static for dim in k[1:]) or any(dim.size == 0 for dim in found.dims):
            return None
        return MatrixProduct(found, a, b, [dim for dim in free if dim not in (*m, *n)], m, n, k)

    @property
    def batch(self) -> list[Dim]:
        """The axes of the result that its matrix lacks: short ones, else symbolic ones, else the shorter."""

        def rank(side: list[Dim]) -> tuple[int, int]:
            is_static = all(dim.static for dim in side)
            return (0 if size_of(side) <= LOW_BATCH else 2) if is_static else 1, size_of(side)

        axes = (*self.outer, *self.m, *self.n)
        return min(([dim for dim in axes if not dim.strides[read]] for read in (self.a, self.b)), key=rank)

    def tile(self, scheduler: GPUScheduler, sides: Sequence[int]) -> tuple[int, int]:
        """The rows and the columns of the largest tile that leaves enough blocks, and little padding."""
        rows, columns, others = size_of(self.m), size_of(self.n), size_of(self.outer)

        def cost(tile: tuple[int, int]) -> float:
            blocks = others * -(-rows // tile[0]) * -(-columns // tile[1])
            return max(blocks, MULTIPROCESSORS) * (tile[0] * tile[1] + 32 * (tile[0] + tile[1]))

        tiles = [(m, n) for m in sides for n in sides]
        best = min([tile for tile in tiles if tile[0] * tile[1] >= _SMALLEST_TILE] or tiles[-1:], key=cost)
        return scheduler.choose("rows", best[0], sides), scheduler.choose("columns", best[1], sides)


@dataclass
class Operand:
    """An input of the product, and the block that fetches it into shared memory."""

    number: int
    dtype: str
    along_k: bool
    """Its source is contiguous along k."""
    fetch: Any = None


class Staged:
    """The product with the axes (outer, m, n, k), each a multiple of its tile, on buffers of its own."""

    def __init__(self, scheduler: GPUScheduler, block: SBlockRV, product: MatrixProduct) -> None:
        self.scheduler, self.block, self.product = scheduler, block, product
        self.a, self.b = (
            Operand(
                scheduler.read_index(block, read),
                buffers.dtype_of(read.buffer).name,
                min(step_along(product.walk, read, dim) for dim in product.k[-1:])
                < step_along(product.walk, read, own[-1]),
            )
            for read, own in ((product.a, product.m), (product.b, product.n))
        )
        self.dtype = buffers.dtype_of(product.walk.writes[0].buffer).name

    def stage(
        self, tile: Sequence[int], k_last: Sequence[bool], scopes: tuple[str, str], pending: list[SBlockRV]
    ) -> None:
        """`k_last` gives the layout of each operand in shared memory. Stages from `pending` are fused in."""
        scheduler, sch, block, product = self.scheduler, self.scheduler.sch, self.block, self.product
        place = {
            dim: [loop.var for loop in product.walk.loops].index(dim.loop.var) for dim in product.walk.dims
        }

        def fused(axes: Sequence[Any], run: list[Dim]) -> Any:
            return reduce(
                lambda total, dim: total * dim.size + axes[place[dim]], run[1:], axes[place[run[0]]]
            )

        runs = [*([dim] for dim in product.outer), product.m, product.n, product.k]
        sch.transform_block_layout(block, lambda *axes: [fused(axes, run) for run in runs])
        for operand, read, side, last in zip((self.a, self.b), (product.a, product.b), (-3, -2), k_last):
            own = [number for number, dim in enumerate(product.outer) if dim.strides[read]]
            own += [side, -1] if last else [-1, side]
            layout = lambda *axes, own=own: [axes[number] for number in own]  # noqa: E731
            operand.fetch = sch.reindex_cache_read(block, operand.number, scopes[0], layout)
        self.result = sch.reindex_cache_write(block, 0, scopes[1], lambda *axes: axes[:-1])
        sch.pad_einsum(block, [1] * len(product.outer) + list(tile))
        for operand in (self.a, self.b):
            if scheduler.op(padded := sch.get_consumers(operand.fetch)[0]) is not scheduler.op(block):
                sch.compute_inline(operand.fetch)
                operand.fetch = padded
            self._fuse_prologue(operand.fetch, pending)
        if scheduler.op(padded := sch.get_consumers(block)[0]) is not scheduler.op(self.result):
            sch.reverse_compute_inline(self.result)
            self.result = padded
        for epilogue in self._among(sch.get_consumers(self.result), pending):
            scheduler.tries(sch.reverse_compute_inline, epilogue)

    def _among(self, found: Sequence[SBlockRV], pending: Sequence[SBlockRV]) -> list[SBlockRV]:
        ops = [self.scheduler.op(block) for block in found]
        return [
            b
            for b in pending
            if self.scheduler.exists(b) and self.scheduler.op(b) in ops and self.scheduler.op(b).init is None
        ]

    def _fuse_prologue(self, fetch: SBlockRV, pending: list[SBlockRV]) -> None:
        sch = self.scheduler.sch
        for producer in self._among(sch.get_producers(fetch), pending):
            stores = find(op := self.scheduler.op(producer), tirx.StoreOp)
            if cost_of(op) <= _COSTLIEST_PROLOGUE and all(is_temporary(store.buffer) for store in stores):
                self.scheduler.tries(sch.compute_inline, producer)

    def fetch_together(self, operand: Operand, home: LoopRV, threads: Mapping[str, int]) -> bool:
        """All threads fetch a tile. Returns whether that is a plain copy of whole vectors."""
        scheduler, sch = self.scheduler, self.scheduler.sch
        source = Walk.over_axes(scheduler.op(operand.fetch))
        main = max(source.inputs, key=source.footprint)
        dims = sorted(source.dims[-2:], key=lambda dim: dim.strides[source.writes[0]])
        inner = min(dims, key=lambda dim: step_along(source, main, dim) or 1 << 62)
        lanes, is_last = aligned_lanes(source, main, inner), inner.strides[source.writes[0]] == 1
        body = [op for op in walk(source.block) if op.name.startswith(("arith.", "math.")) and op.operands]
        size = buffers.dtype_of(source.writes[0].buffer).bytes
        is_copy = len(source.inputs) == 1 and not body
        if not is_copy and lanes == 1 and step_along(source, main, inner) == 1 and inner.strides[main] != 1:
            lanes = VECTOR_BYTES // size  # several come from one word
        sch.compute_at(operand.fetch, home, preserve_unit_loops=True)
        loops = sch.get_loops(operand.fetch)[-2:]
        axes = [loop.var for loop in source.loops[-2:]]
        scheduler.reorder(*(loops := loops if inner.loop.var is axes[1] else loops[::-1]))
        count = reduce(int.__mul__, threads.values())
        lanes = min(
            lanes,
            power_of_two(scheduler.size(loops[0]) * scheduler.size(loops[1]) / count),
            scheduler.size(loops[1]),
        )
        if not is_last and size == 4 and scheduler.size(loops[1]) > _SECTOR_WORDS:
            # A warp then reads whole sectors of more rows, and stores them as columns with no bank conflict.
            parts = sch.split(loops[1], [None, _SECTOR_WORDS])
            scheduler.reorder(*(loops := [parts[0], loops[0], parts[1]]))
        rounds, vector = scheduler.share_out(loops, threads, lanes)
        scheduler.unroll(rounds)
        scheduler.vectorize(vector)
        return is_copy and is_last and lanes * size >= 4

    def pipeline(self, loop: LoopRV, stages: int) -> None:
        """With `stages`, copies run that many steps ahead in the background; with 0, through registers."""
        sch, steps = self.scheduler.sch, self.scheduler.extent(loop)
        if (steps is not None and steps < (2 if stages else 3)) or not self.scheduler.choose(
            "pipeline", 1, (0,)
        ):
            return
        if stages:
            marks = {"stage": [0, 0, min(stages, steps or stages) - 1], "async_stages": [0]}
        else:
            marks = {"stage": [0, 1, 0, 1, 2], "order": [2, 0, 3, 1, 4]}
            for operand in (self.a, self.b):
                sch.annotate(operand.fetch, LOCAL_STAGE, 1)
        for key, value in marks.items():
            sch.annotate(loop, f"software_pipeline_{key}", value)
