"""Reads a block as a matrix product, and stages its operands for tiling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import Expr
from xtir.dialects.index.integers import ceil_div, power_of_two
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.tirx.annotations import LOCAL_STAGE
from xtir.passes.analysis.accesses import Access, is_temporary
from xtir.schedule.dlight.gpu.scheduler import (
    MULTIPROCESSORS,
    VECTOR_BYTES,
    GPUScheduler,
    aligned_lanes,
    fusable,
    main_input,
    step_along,
)
from xtir.schedule.dlight.stages import fused_axes
from xtir.schedule.dlight.strides import Dim, Walk, are_static, arithmetic_in, cost_of, has_loops, size_of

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
        if block.init is None or has_loops(block):
            return None
        walk = Walk.over_axes(block)
        if len(walk.writes) != 1 or len(walk.inputs) != 2 or walk.facts.updates is None:
            return None
        a, b = walk.inputs
        free = sorted(walk.free, key=lambda dim: -step_along(walk, walk.writes[0], dim))
        m = [dim for dim in free if dim.strides[a] and not dim.strides[b]]
        n = [dim for dim in free if dim.strides[b] and not dim.strides[a]]
        if a.buffer is b.buffer or not m or not n or not walk.steps:
            return None
        if not all(dim.strides[a] and dim.strides[b] for dim in walk.steps):
            return None
        if free.index(m[-1]) > free.index(n[-1]):
            a, b = b, a
            m, n = n, m
        m = fusable(m)
        n = fusable(n)
        k = sorted(walk.steps, key=lambda dim: (dim.static, -step_along(walk, a, dim)))
        if not are_static(k[1:]) or size_of(walk.dims) == 0:
            return None
        return MatrixProduct(walk, a, b, [dim for dim in free if dim not in (*m, *n)], m, n, k)

    @property
    def batch(self) -> list[Dim]:
        """The axes of the result that its matrix lacks: short ones, else symbolic ones, else the shorter."""

        def rank(side: list[Dim]) -> tuple[int, int]:
            size = size_of(side)
            if not are_static(side):
                return 1, size
            if size <= LOW_BATCH:
                return 0, size
            return 2, size

        axes = (*self.outer, *self.m, *self.n)
        lacking_in_a = [dim for dim in axes if not dim.strides[self.a]]
        lacking_in_b = [dim for dim in axes if not dim.strides[self.b]]
        return min(lacking_in_a, lacking_in_b, key=rank)

    def tile(self, scheduler: GPUScheduler, heights: Sequence[int], widths: Sequence[int]) -> tuple[int, int]:
        """The rows and the columns of the largest tile that leaves enough blocks, and little padding."""

        def cost(tile: tuple[int, int]) -> float:
            rows, columns = tile
            blocks = (
                size_of(self.outer) * ceil_div(size_of(self.m), rows) * ceil_div(size_of(self.n), columns)
            )
            return max(blocks, MULTIPROCESSORS) * (rows * columns + 32 * (rows + columns))

        tiles = list(itertools.product(heights, widths))
        large = [(rows, columns) for rows, columns in tiles if rows * columns >= _SMALLEST_TILE]
        rows, columns = min(large or tiles[-1:], key=cost)
        return scheduler.choose("rows", rows, heights), scheduler.choose("columns", columns, widths)


@dataclass
class Factor:
    """An input of the product, and the block that fetches it into shared memory."""

    number: int
    dtype: str
    along_k: bool
    """Its source is contiguous along k."""
    fetch: SBlockRV = field(init=False)


def _chosen_axes(numbers: list[int], *axes: Expr) -> list[Expr]:
    return [axes[number] for number in numbers]


def _lanes_of_a_fetch(source: Walk, main: Access, inner: Dim, is_copy: bool) -> int:
    lanes = aligned_lanes(source, main, inner)
    if not is_copy and lanes == 1 and step_along(source, main, inner) == 1 and inner.strides[main] != 1:
        return VECTOR_BYTES // buffers.dtype_of(source.writes[0].buffer).bytes  # several come from one word
    return lanes


def _elementwise(
    scheduler: GPUScheduler, found: Sequence[SBlockRV], pending: Sequence[SBlockRV]
) -> list[SBlockRV]:
    return [block for block in scheduler.among(found, pending) if scheduler.op(block).init is None]


def fuse_prologue(scheduler: GPUScheduler, fetch: SBlockRV, pending: list[SBlockRV]) -> None:
    for producer in _elementwise(scheduler, scheduler.sch.get_producers(fetch), pending):
        op = scheduler.op(producer)
        stores = find(op, tirx.StoreOp)
        if cost_of(op) <= _COSTLIEST_PROLOGUE and all(is_temporary(store.buffer) for store in stores):
            scheduler.tries(scheduler.sch.compute_inline, producer)


def fuse_epilogue(scheduler: GPUScheduler, result: SBlockRV, pending: list[SBlockRV]) -> None:
    sch = scheduler.sch
    while epilogues := _elementwise(scheduler, sch.get_consumers(result), pending):
        if not any(scheduler.tries(sch.reverse_compute_inline, epilogue) for epilogue in epilogues):
            return


def fetch_together(
    scheduler: GPUScheduler, fetch: SBlockRV, threads: Mapping[str, int], home: LoopRV | None = None
) -> bool:
    """All threads fetch a tile, after it has moved to `home`. Returns whether that copies whole vectors."""
    sch = scheduler.sch
    source = Walk.over_axes(scheduler.op(fetch))
    write = source.writes[0]
    size = buffers.dtype_of(write.buffer).bytes
    main = main_input(source)
    dims = sorted(source.dims[-2:], key=lambda dim: dim.strides[write])
    inner = min(dims, key=lambda dim: step_along(source, main, dim) or math.inf)
    is_last = inner.strides[write] == 1
    is_copy = len(source.inputs) == 1 and not arithmetic_in(source.block)
    lanes = _lanes_of_a_fetch(source, main, inner, is_copy)

    if home is not None:
        sch.compute_at(fetch, home, preserve_unit_loops=True)
    *_, rows, columns = sch.get_loops(fetch)
    if inner.loop is not source.loops[-1]:
        rows, columns = columns, rows
    loops = [rows, columns]
    scheduler.reorder(*loops)
    each_thread = scheduler.size(rows) * scheduler.size(columns) / math.prod(threads.values())
    lanes = min(lanes, power_of_two(each_thread), scheduler.size(columns))
    if not is_last and size == 4 and scheduler.size(columns) > _SECTOR_WORDS:
        # A warp then reads whole sectors of more rows, and stores them as columns with no bank conflict.
        sectors, words = sch.split(columns, [None, _SECTOR_WORDS])
        loops = [sectors, rows, words]
        scheduler.reorder(*loops)
    rounds, vector = scheduler.share_out(loops, threads, lanes)
    scheduler.unroll(rounds)
    scheduler.vectorize(vector)
    return is_copy and is_last and lanes * size >= 4


class Staged:
    """The product with the axes (outer, m, n, k), each a multiple of its tile, on buffers of its own."""

    def __init__(self, scheduler: GPUScheduler, block: SBlockRV, product: MatrixProduct) -> None:
        self.scheduler = scheduler
        self.sch = scheduler.sch
        self.block = block
        self.product = product
        self.a = self._factor(product.a, product.m)
        self.b = self._factor(product.b, product.n)
        self.dtype = buffers.dtype_of(product.walk.writes[0].buffer).name

    def _factor(self, read: Access, side: list[Dim]) -> Factor:
        walk = self.product.walk
        along_k = step_along(walk, read, self.product.k[-1]) < step_along(walk, read, side[-1])
        return Factor(self.scheduler.read_index(read), buffers.dtype_of(read.buffer).name, along_k)

    def _cache(self, operand: Factor, read: Access, side: int, k_last: bool, scope: str) -> None:
        """`side` is the number of its axis m or n."""
        axes = [number for number, dim in enumerate(self.product.outer) if dim.strides[read]]
        axes += [side, -1] if k_last else [-1, side]
        operand.fetch = self.sch.reindex_cache_read(
            self.block, operand.number, scope, partial(_chosen_axes, axes)
        )

    def stage(
        self, tile: Sequence[int], k_last: Sequence[bool], scopes: tuple[str, str], pending: list[SBlockRV]
    ) -> None:
        """`k_last` gives the layout of each operand in shared memory. Stages from `pending` are fused in."""
        scheduler = self.scheduler
        sch = self.sch
        block = self.block
        product = self.product
        operand_scope, result_scope = scopes
        runs = [*([dim] for dim in product.outer), product.m, product.n, product.k]
        sch.transform_block_layout(block, partial(fused_axes, product.walk, runs))
        self._cache(self.a, product.a, -3, k_last[0], operand_scope)
        self._cache(self.b, product.b, -2, k_last[1], operand_scope)
        self.result = sch.reindex_cache_write(block, 0, result_scope, lambda *axes: axes[:-1])
        sch.pad_einsum(block, [1] * len(product.outer) + list(tile))
        for operand in (self.a, self.b):
            padded = sch.get_consumers(operand.fetch)[0]
            if scheduler.op(padded) is not scheduler.op(block):
                sch.compute_inline(operand.fetch)
                operand.fetch = padded
            fuse_prologue(scheduler, operand.fetch, pending)
        padded = sch.get_consumers(block)[0]
        if scheduler.op(padded) is not scheduler.op(self.result):
            sch.reverse_compute_inline(self.result)
            self.result = padded
        fuse_epilogue(scheduler, self.result, pending)

    def pipeline(self, loop: LoopRV, stages: int) -> None:
        """With `stages`, copies run that many steps ahead in the background; with 0, through registers."""
        steps = self.scheduler.extent(loop)
        fewest_steps = 2 if stages else 3
        if (steps is not None and steps < fewest_steps) or not self.scheduler.decide("pipeline", True):
            return
        if stages:
            lag = min(stages, steps or stages) - 1
            self.scheduler.pipeline(loop, stage=[0, 0, lag], async_stages=[0])
            return
        for operand in (self.a, self.b):
            self.sch.annotate(operand.fetch, LOCAL_STAGE, 1)
        self.scheduler.pipeline(loop, stage=[0, 1, 0, 1, 2], order=[2, 0, 3, 1, 4])
