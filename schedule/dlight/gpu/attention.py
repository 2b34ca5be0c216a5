"""One kernel for an attention: both products on the tensor cores, and the softmax in their registers."""

from __future__ import annotations

import math
from typing import NamedTuple

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.index.expr import product
from xtir.dialects.index.integers import ceil_div, power_of_two
from xtir.dialects.kernels.rewriting import find, is_statement
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.support import dtypes
from xtir.dialects.tirx.annotations import FAST_EXP, PERMUTED, ROWS, SIDE, WARP_TILE, A, B, C
from xtir.dialects.tirx.intrinsics import WARP_SIZE
from xtir.schedule.dlight.attention import prepared_attention
from xtir.schedule.dlight.gpu.matmul import in_tiles
from xtir.schedule.dlight.gpu.product import fetch_together, fuse_epilogue, fuse_prologue
from xtir.schedule.dlight.gpu.scheduler import MULTIPROCESSORS, GPUScheduler
from xtir.schedule.dlight.strides import Walk, estimate
from xtir.schedule.intrinsics.wmma import get_wmma_intrin_group
from xtir.schedule.primitives.attention import TileBlocks
from xtir.schedule.primitives.checks.attention import Attention

_SHARED = "shared.dyn"
_WARPS = 4
_MOST_KEYS = 64
_MOST_FEATURES = 256
_MOST_DOUBLED_FEATURES = 64
_MOST_FETCHED = 256
"""The elements that one thread fetches in a step."""
_MOST_SUMS = 144
"""The scores and the sums that one thread holds. With more, ptxas spills on some architectures."""
_BUSY_WARPS = 8 * MULTIPROCESSORS
_MOST_SPLITS = 64
_FEWEST_STEPS = 4
"""Of one split."""


class _Layout(NamedTuple):
    warps: int
    tiles: int
    """Of 16 rows, that each warp has."""
    keys: int
    splits: int
    stages: int

    @property
    def rows(self) -> int:
        return self.warps * self.tiles * SIDE


def _choose_splits(scheduler: GPUScheduler, attention: Attention, warps: int, keys: int) -> int:
    """Few rows cannot fill a GPU, so parts of the keys run apart. A symbolic batch may be one."""
    row_count = product(axis.stop for axis in attention.rows).constant
    if row_count is None or row_count > _WARPS * SIDE:
        return 1
    batch = math.prod(axis.stop.constant or 1 for axis in attention.outer)
    most = _MOST_SPLITS
    if attention.step.stop.constant is not None:
        most = min(most, attention.step.stop.offset // (keys * _FEWEST_STEPS))
    splits = power_of_two(min(_BUSY_WARPS / (batch * warps), most))
    return scheduler.choose("splits", splits, (1, 2, 4, 8, 16, 32, 64))


def _choose_layout(scheduler: GPUScheduler, attention: Attention) -> _Layout:
    depth, features = (
        ceil_div(axis.stop.offset, SIDE) * SIDE for axis in (attention.depth, attention.feature)
    )
    scheduler.require(max(depth, features) <= _MOST_FEATURES)
    row_tiles = ceil_div(estimate(product(axis.stop for axis in attention.rows)), SIDE)
    batch = estimate(product(axis.stop for axis in attention.outer))
    fetching = ceil_div(depth + features, _MOST_FETCHED)  # a warp with no rows of its own helps to fetch
    warps = min(_WARPS, power_of_two(2 * max(row_tiles, fetching) - 1), scheduler.most_threads // WARP_SIZE)
    scheduler.require(warps >= 1)
    # A warp with more rows loads each key from shared memory for more products.
    can_double = features + SIDE <= _MOST_SUMS and row_tiles > warps
    is_large = batch * row_tiles >= _BUSY_WARPS and row_tiles > warps
    only_scores = len(find(attention.logits.block, tirx.LoadOp)) == len(attention.score_loads)
    doubles = is_large and only_scores and features <= _MOST_DOUBLED_FEATURES
    tiles = scheduler.choose("tiles", 2 if doubles else 1, (1, 2) if can_double else ())
    has_room = 2 * warps * SIDE * depth * 2 <= scheduler.target.max_shared_memory_per_block // 3
    if is_large and tiles == 1 and has_room and scheduler.most_threads >= 2 * warps * WARP_SIZE:
        warps *= 2
    fetched = _MOST_FETCHED * warps * WARP_SIZE // (depth + features)
    keys = max(power_of_two(min(_MOST_KEYS, 2 * _MOST_SUMS // tiles - features, fetched)), SIDE)
    if attention.step.stop.constant is not None:
        keys = min(keys, max(power_of_two(2 * attention.step.stop.offset - 1), SIDE))

    def fitting_stages(keys: int) -> int:
        room = scheduler.target.max_shared_memory_per_block // 2 - warps * tiles * SIDE * depth
        return room // (keys * (depth + features))

    wanted = 1
    if scheduler.target.gpu.instructions.async_copy:
        wanted = 2 if warps > 1 else 3
    while keys > SIDE and fitting_stages(keys) < wanted:
        keys //= 2
    keys = scheduler.choose(
        "keys", keys, [n for n in (16, 32, 64, 128) if n <= 2 * keys and fitting_stages(n)]
    )
    stages = min(wanted, fitting_stages(keys))
    scheduler.require(stages >= 1)
    return _Layout(warps, tiles, keys, _choose_splits(scheduler, attention, warps, keys), stages)


class _Kernel:
    """Each block's rows go to the same warps, so only the queries, keys and values are shared."""

    def __init__(
        self, scheduler: GPUScheduler, blocks: TileBlocks[SBlockRV], layout: _Layout, dtype: str
    ) -> None:
        self.scheduler = scheduler
        self.sch = scheduler.sch
        self.blocks = blocks
        self.layout = layout
        self.dtype = dtype

    def _deal_rows(self, rows: LoopRV) -> tuple[LoopRV, LoopRV]:
        """The loops over a warp's tiles, and over the rows of one."""
        warp, tiles, row = self.sch.split(rows, [self.layout.warps, self.layout.tiles, SIDE])
        self.sch.bind(warp, "threadIdx.y")
        self.scheduler.unroll(tiles)
        return tiles, row

    def on_rows(self, block: SBlockRV, loops: int = 1) -> None:
        """A nest over the rows alone, or one that reduces each."""
        _, row = self._deal_rows(self.sch.get_loops(block)[-loops])
        self.sch.annotate(row, WARP_TILE, 1)

    def on_elements(self, block: SBlockRV) -> None:
        self._deal_rows(self.sch.get_loops(block)[-2])
        self.sch.annotate(in_tiles(self.scheduler, block, SIDE, SIDE), WARP_TILE, 1)

    def multiply(self, block: SBlockRV, is_k_last: bool) -> None:
        """A right factor is loaded once for all of a warp's rows, and used at once."""
        sch = self.sch
        names = get_wmma_intrin_group(_SHARED, "global", self.dtype, "float32", trans_b=is_k_last)
        *_, rows, columns, steps = sch.get_loops(block)
        tiles, row = self._deal_rows(rows)
        column_tiles, column = sch.split(columns, [None, SIDE])
        step_tiles, step = sch.split(steps, [None, SIDE])
        sch.reorder(step_tiles, column_tiles, tiles, row, column, step)
        self.scheduler.unroll(step_tiles, column_tiles)
        left, right = Walk.over_axes(self.scheduler.op(block)).inputs
        loads = [(self.scheduler.read_index(right), B, column_tiles, "load_b")]
        if buffers.is_shared(left.buffer):
            loads.append((self.scheduler.read_index(left), A, step_tiles, "load_a"))
        for number, scope, home, name in loads:
            fragment = sch.cache_read(block, number, scope)
            sch.compute_at(fragment, home)
            sch.tensorize(in_tiles(self.scheduler, fragment, SIDE, SIDE), names[name])
        sch.tensorize(row, names["compute"])

    def set_scopes(self) -> None:
        blocks = self.blocks
        for block, scopes in (
            (blocks.query, [_SHARED]),
            (blocks.key, [_SHARED]),
            (blocks.value, [_SHARED]),
            (blocks.sums_init, [C]),
            (blocks.rows_init, [ROWS, ROWS]),
            (blocks.weights, [C, A]),
            (blocks.decay, [ROWS, ROWS]),
        ):
            for number, scope in enumerate(scopes):
                self.sch.set_scope(block, number, scope)

    def fetch(self, block: SBlockRV) -> bool:
        self.sch.annotate(block, PERMUTED, 1)
        return fetch_together(
            self.scheduler, block, {"threadIdx.y": self.layout.warps, "threadIdx.x": WARP_SIZE}
        )

    def schedule(self) -> None:
        blocks = self.blocks
        sch = self.sch
        *grid, steps, _, _ = sch.get_loops(blocks.key)
        self.set_scopes()
        self.multiply(blocks.scores, is_k_last=True)
        self.multiply(blocks.sums, is_k_last=False)
        self.fetch(blocks.query)
        only_copies = all([self.fetch(blocks.key), self.fetch(blocks.value)])
        for block in (blocks.rows_init, blocks.last_peak, blocks.decay, blocks.rows_end):
            self.on_rows(block)
        for block in (blocks.peak, blocks.total):
            self.on_rows(block, loops=2)
        for block in (blocks.sums_init, blocks.scores_init, blocks.logits, blocks.weights, blocks.rescale):
            self.on_elements(block)
        self.on_elements(blocks.sums_end)
        self.scheduler.bind_grid(grid)
        sch.annotate(steps, FAST_EXP, 1)
        lag = min(self.layout.stages, self.scheduler.extent(steps) or self.layout.stages) - 1
        if only_copies and lag:
            later = sum(map(is_statement, sch.op_of(steps).body.ops)) - 2
            self.scheduler.pipeline(steps, stage=[0, 0, *[lag] * later], async_stages=[0])


def schedule_attention(
    scheduler: GPUScheduler, last: SBlockRV, stages: list[SBlockRV], made: list[SBlockRV]
) -> None:
    """`last` sums the weighted values. The stages that combine the splits of the keys are put in `made`."""
    sch = scheduler.sch
    attention = prepared_attention(scheduler, last, stages)
    (dtype, *others) = {
        dtypes.of(each.value.type) for each in (attention.query, attention.key, attention.value)
    }
    scheduler.require(not others and dtype.is_float and scheduler.target.has_tensor_cores(dtype.name))
    scheduler.require(buffers.dtype_of(attention.last.store.buffer) is dtypes.FLOAT32)
    layout = _choose_layout(scheduler, attention)
    created = sch.online_softmax(last, layout.rows, layout.keys, layout.splits)
    blocks = TileBlocks(*created[: len(TileBlocks._fields)])
    *combining, result = created[len(blocks) :]
    for fetch in (blocks.query, blocks.key, blocks.value):
        fuse_prologue(scheduler, fetch, stages)
    if not combining:
        fuse_epilogue(scheduler, result, stages)
        sch.reverse_compute_inline(result)
    _Kernel(scheduler, blocks, layout, dtype.name).schedule()
    made += combining
