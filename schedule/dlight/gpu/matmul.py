"""Kernels for matrix products: tiles in shared memory, and sums in registers or on the tensor cores."""

from __future__ import annotations

import math
from typing import NamedTuple

from xtir.dialects.gpux.hopper import WARPGROUP_TYPES
from xtir.dialects.index.integers import power_of_two
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.support import dtypes
from xtir.dialects.tirx.annotations import BULK_COPY, PERMUTED, SIDE, WARP_TILE, A, B, C
from xtir.dialects.tirx.intrinsics import MMA_TYPES, WARP_SIZE
from xtir.passes.analysis.bulk_copies import is_box_copy
from xtir.schedule.dlight.choices import live
from xtir.schedule.dlight.gpu.product import Factor, MatrixProduct, Staged, fetch_together
from xtir.schedule.dlight.gpu.scheduler import GPUScheduler
from xtir.schedule.dlight.strides import Walk, are_static, size_of
from xtir.schedule.intrinsics.wmma import depth_of, get_wgmma_intrin_group, get_wmma_intrin_group

_LANES = 4
_MOST_THREADS_A_SIDE = 16
_WARPS_A_SIDE = 2
_PRODUCTS_A_STEP = 2
_WARPGROUP_PRODUCTS_A_STEP = 4
"""They fill a row of the widest swizzle."""
_MBARRIER_BYTES = 2048
"""With the gaps before aligned buffers."""
_MOST_STAGES = 4
_ROWS_TOGETHER = 8
"""Blocks that run at one time cover so many rows of tiles, which keeps their operands in the L2 cache."""


def _bind_tiles(scheduler: GPUScheduler, outer: list[LoopRV], rows: LoopRV, columns: LoopRV) -> None:
    if outer:
        scheduler.bind_grid([scheduler.fuse(outer), rows, columns])
        return
    count = scheduler.extent(rows) or 1
    if count <= _ROWS_TOGETHER or count % _ROWS_TOGETHER or scheduler.size(columns) <= _ROWS_TOGETHER:
        scheduler.bind_grid([rows, columns])
        return
    together = scheduler.factor("rows_together", _ROWS_TOGETHER, (2, 4, 16))
    groups, rows = scheduler.sch.split(rows, [None, live(together)])
    scheduler.reorder(groups, columns, rows)
    scheduler.bind_grid([groups, columns, rows])


class _Cut(NamedTuple):
    """The rows or the columns of a product, on four levels."""

    blocks: LoopRV
    outer: LoopRV
    middle: LoopRV
    inner: LoopRV


def schedule_in_registers(
    scheduler: GPUScheduler, block: SBlockRV, product: MatrixProduct, pending: list[SBlockRV]
) -> None:
    """Each thread has up to 8 by 8 sums, in squares of four, so that it reads shared memory in vectors."""
    sch = scheduler.sch
    staged = Staged(scheduler, block, product)
    widest = max(dtypes.named(name).bytes for name in (staged.a.dtype, staged.b.dtype, staged.dtype))
    side = min(_MOST_THREADS_A_SIDE, power_of_two(math.isqrt(scheduler.most_threads)))
    squares = 2 if widest <= 4 else 1
    sides = [n for n in (16, 32, 64, 128) if n <= side * _LANES * squares] or [_LANES]
    rows, columns = product.tile(scheduler, sides, sides)
    depth = scheduler.choose("depth", 8 if max(rows, columns) > 64 else 16, (8, 16, 32))
    scheduler.require(
        2 * depth * (rows + columns + 8) * widest <= scheduler.target.max_shared_memory_per_block
    )
    staged.stage([rows, columns, depth], [False, False], ("shared", "local"), pending)

    *outer, row_loop, column_loop, step_loop = sch.get_loops(block)
    down = min(side, rows // _LANES)
    across = min(side, columns // _LANES)
    m = _Cut(*sch.split(row_loop, [None, rows // (down * _LANES), down, _LANES]))
    n = _Cut(*sch.split(column_loop, [None, columns // (across * _LANES), across, _LANES]))
    steps, step = sch.split(step_loop, [None, depth])
    sch.reorder(m.blocks, n.blocks, m.outer, n.outer, m.middle, n.middle, steps, step, m.inner, n.inner)
    _bind_tiles(scheduler, outer, m.blocks, n.blocks)
    sch.bind(m.outer, "vthread.y")
    sch.bind(n.outer, "vthread.x")
    sch.bind(m.middle, "threadIdx.y")
    sch.bind(n.middle, "threadIdx.x")
    sch.reverse_compute_at(staged.result, n.middle, preserve_unit_loops=True)

    for operand in (staged.a, staged.b):
        own = sch.cache_read(block, operand.number, "local")
        sch.compute_at(own, step)
        scheduler.vectorize(sch.get_loops(own)[-1])
        fetch_together(scheduler, operand.fetch, {"threadIdx.y": down, "threadIdx.x": across}, steps)
        if operand.along_k:  # its rows are stored as columns
            sch.storage_align(operand.fetch, 0, -2, WARP_SIZE, _LANES)
    seed = sch.decompose_reduction(block, steps)
    for tile in (seed, block, staged.result):
        *_, row, column = sch.get_loops(tile)
        scheduler.unroll(row)
        scheduler.vectorize(column)
    scheduler.unroll(step)
    staged.pipeline(steps, 0)


def in_tiles(scheduler: GPUScheduler, block: SBlockRV, height: int, width: int) -> LoopRV:
    """Cut the last two loops into tiles. Returns the outer loop of one tile."""
    sch = scheduler.sch
    *_, rows, columns = sch.get_loops(block)
    row_tiles, row = sch.split(rows, [None, height])
    column_tiles, column = sch.split(columns, [None, width])
    sch.reorder(row_tiles, column_tiles, row, column)
    scheduler.unroll(row_tiles, column_tiles)
    return row


def schedule_on_tensor_cores(
    scheduler: GPUScheduler, block: SBlockRV, product: MatrixProduct, pending: list[SBlockRV]
) -> None:
    """Four or eight warps each have up to 64 by 64 sums. Operands come through swizzled shared memory."""
    sch = scheduler.sch
    staged = Staged(scheduler, block, product)
    factors = staged.a.dtype
    scheduler.require(scheduler.target.has_tensor_cores(factors))
    scheduler.require(factors == staged.b.dtype and (factors, staged.dtype) in MMA_TYPES)
    rows, columns = product.tile(scheduler, [32, 64, 128], [32, 64, 128])
    depth = depth_of(factors)
    across = _WARPS_A_SIDE
    if rows == columns == 128 and scheduler.most_threads >= 8 * WARP_SIZE:
        # The conditions of ragged fetches need registers that the largest tile of sums does not leave.
        sides = (product.m, rows), (product.n, columns), (product.k, _PRODUCTS_A_STEP * depth)
        if any(not are_static(dims) or size_of(dims) % tile for dims, tile in sides):
            across *= 2
    warps = _WARPS_A_SIDE * across
    products = scheduler.choose("products", _PRODUCTS_A_STEP, (4,))
    stage_bytes = (rows + columns) * products * depth * dtypes.named(factors).bytes
    fitting = scheduler.target.max_shared_memory_per_block // stage_bytes
    stages = scheduler.choose(
        "stages", min(_MOST_STAGES, fitting), range(2, min(_MOST_STAGES + 1, fitting) + 1)
    )
    scheduler.require(stages >= 2 and scheduler.most_threads >= warps * WARP_SIZE)
    k_last = [operand.along_k for operand in (staged.a, staged.b)]
    names = get_wmma_intrin_group("shared.dyn", "global", factors, staged.dtype, k_last[1], not k_last[0])
    staged.stage([rows, columns, products * depth], k_last, ("shared.dyn", C), pending)

    *outer, row_loop, column_loop, step_loop = sch.get_loops(block)
    m = _Cut(*sch.split(row_loop, [None, _WARPS_A_SIDE, rows // (_WARPS_A_SIDE * SIDE), SIDE]))
    n = _Cut(*sch.split(column_loop, [None, across, columns // (across * SIDE), SIDE]))
    steps, step, inner = sch.split(step_loop, [None, products, depth])
    sch.reorder(
        m.blocks, n.blocks, m.outer, n.outer, steps, step, m.middle, n.middle, m.inner, n.inner, inner
    )
    _bind_tiles(scheduler, outer, m.blocks, n.blocks)
    warp = sch.fuse(m.outer, n.outer)
    sch.bind(warp, "threadIdx.y")
    sch.reverse_compute_at(staged.result, warp, preserve_unit_loops=True)

    tiles: list[tuple[LoopRV, str]] = []
    threads = {"threadIdx.y": warps, "threadIdx.x": WARP_SIZE}
    only_copies = True
    for operand, scope, name, is_k_last in zip((staged.a, staged.b), (A, B), ("load_a", "load_b"), k_last):
        fragment = sch.cache_read(block, operand.number, scope)
        sch.compute_at(fragment, step)
        only_copies &= fetch_together(scheduler, operand.fetch, threads, steps)
        sch.annotate(operand.fetch, PERMUTED, 1)
        sides = (SIDE, depth) if is_k_last else (depth, SIDE)
        tiles.append((in_tiles(scheduler, fragment, *sides), names[name]))
    seed = sch.get_loops(sch.decompose_reduction(block, steps))
    for loop, name in (*tiles, (seed[-2], names["init"]), (m.inner, names["compute"])):
        sch.tensorize(loop, name)
    sch.annotate(in_tiles(scheduler, staged.result, SIDE, SIDE), WARP_TILE, 1)
    scheduler.unroll(*seed[-4:-2], step, m.middle, n.middle)
    in_background = only_copies and scheduler.target.gpu.instructions.async_copy
    staged.pipeline(steps, stages if in_background else 0)


def _fetch_in_bulk(scheduler: GPUScheduler, operand: Factor, home: LoopRV) -> None:
    sch = scheduler.sch
    sch.compute_at(operand.fetch, home)
    *_, rows, columns = sch.get_loops(operand.fetch)
    write = Walk.over_axes(scheduler.op(operand.fetch)).writes[0]
    if write.op.exprs[-1] != scheduler.op(operand.fetch).axes[-1].var.expr:
        sch.reorder(columns, rows)
        rows = columns
    scheduler.require(is_box_copy(sch.op_of(rows)))
    sch.annotate(rows, BULK_COPY, 1)


def schedule_on_warpgroups(
    scheduler: GPUScheduler, block: SBlockRV, product: MatrixProduct, pending: list[SBlockRV]
) -> None:
    """Each warp has 16 rows of up to 256 sums. Bulk copies bring the operands, some steps ahead.

    The products of one step run while the next is begun, so one more stage holds their operands.
    """
    sch = scheduler.sch
    scheduler.require(scheduler.target.gpu.instructions.warpgroups and scheduler.decide("warpgroups", True))
    staged = Staged(scheduler, block, product)
    factors = dtypes.named(staged.a.dtype)
    k_last = [operand.along_k for operand in (staged.a, staged.b)]
    scheduler.require(staged.b.dtype == factors.name and (factors.name, staged.dtype) in WARPGROUP_TYPES)
    scheduler.require(factors.is_float or all(k_last))
    rows, columns = product.tile(scheduler, [64, 128], [64, 128, 256])
    warps = rows // SIDE
    depth = depth_of(factors.name)
    step_depth = _WARPGROUP_PRODUCTS_A_STEP * depth
    room = scheduler.target.max_shared_memory_per_block - _MBARRIER_BYTES
    fitting = room // ((rows + columns) * step_depth * factors.bytes)
    stages = scheduler.choose(
        "stages", min(_MOST_STAGES, fitting), range(3, min(2 * _MOST_STAGES, fitting) + 1)
    )
    scheduler.require(stages >= 3 and scheduler.most_threads >= warps * WARP_SIZE)
    names = get_wgmma_intrin_group(columns, factors.name, staged.dtype, k_last[1], not k_last[0])
    staged.stage([rows, columns, step_depth], k_last, ("shared.dyn", C), pending)

    *outer, row_loop, column_loop, step_loop = sch.get_loops(block)
    row_blocks, warp, row = sch.split(row_loop, [None, warps, SIDE])
    column_blocks, column = sch.split(column_loop, [None, columns])
    steps, step, inner = sch.split(step_loop, [None, _WARPGROUP_PRODUCTS_A_STEP, depth])
    sch.reorder(row_blocks, column_blocks, warp, steps, step, row, column, inner)
    _bind_tiles(scheduler, outer, row_blocks, column_blocks)
    sch.bind(warp, "threadIdx.y")
    sch.reverse_compute_at(staged.result, warp, preserve_unit_loops=True)
    for operand in (staged.a, staged.b):
        _fetch_in_bulk(scheduler, operand, steps)
    seed = sch.decompose_reduction(block, steps)
    sch.tensorize(in_tiles(scheduler, seed, SIDE, SIDE), names["init"])
    sch.tensorize(row, names["compute"])
    sch.annotate(in_tiles(scheduler, staged.result, SIDE, SIDE), WARP_TILE, 1)
    scheduler.unroll(step)
    count = scheduler.extent(steps)
    if count is None or count > 1:
        lag = min(stages, count or stages) - 1
        scheduler.pipeline(steps, stage=[0, 0, lag], order=[1, 2, 0], async_stages=[lag])
