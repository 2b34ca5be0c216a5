"""Kernels for matrix products: tiles in shared memory, and sums in registers or on the tensor cores."""

from __future__ import annotations

from xtir.dialects import dtypes
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.dialects.tirx.annotations import PERMUTED, SIDE, WARP_TILE, A, B, C
from xtir.dialects.tirx.intrinsics import MMA_TYPES, WARP_SIZE
from xtir.schedule.dlight.choices import live
from xtir.schedule.dlight.gpu.product import MatrixProduct, Staged
from xtir.schedule.dlight.gpu.scheduler import GPUScheduler
from xtir.schedule.intrinsics.wmma import depth_of, get_wmma_intrin_group

_LANES, _MOST_THREADS_A_SIDE = 4, 16
_WARPS_A_SIDE, _PRODUCTS_A_STEP, _MOST_STAGES = 2, 2, 4
_ROWS_TOGETHER = 8
"""Blocks that run at one time cover so many rows of tiles, which keeps their operands in the L2 cache."""


def _bind_tiles(scheduler: GPUScheduler, outer: list[LoopRV], rows: LoopRV, columns: LoopRV) -> None:
    count = scheduler.extent(rows) or 1
    if (
        not outer
        and count > _ROWS_TOGETHER
        and count % _ROWS_TOGETHER == 0
        and scheduler.size(columns) > _ROWS_TOGETHER
    ):
        groups, rows = scheduler.sch.split(
            rows, [None, live(scheduler.factor("rows_together", _ROWS_TOGETHER, (2, 4, 16)))]
        )
        scheduler.reorder(groups, columns, rows)
        scheduler.bind_grid([groups, columns, rows])
    else:
        scheduler.bind_grid([*([scheduler.fuse(outer)] if len(outer) > 1 else outer), rows, columns])


def schedule_in_registers(
    scheduler: GPUScheduler, block: SBlockRV, product: MatrixProduct, pending: list[SBlockRV]
) -> None:
    """Each thread has up to 8 by 8 sums, in squares of four, so that it reads shared memory in vectors."""
    sch, staged = scheduler.sch, Staged(scheduler, block, product)
    widest = max(dtypes.named(name).bytes for name in (staged.a.dtype, staged.b.dtype, staged.dtype))
    side = min(_MOST_THREADS_A_SIDE, 1 << (scheduler.most_threads.bit_length() - 1) // 2)
    rows, columns = product.tile(
        scheduler,
        [n for n in (16, 32, 64, 128) if n <= side * _LANES * (2 if widest <= 4 else 1)] or [_LANES],
    )
    depth = scheduler.choose("depth", 8 if max(rows, columns) > 64 else 16, (8, 16, 32))
    scheduler.require(
        2 * depth * (rows + columns + 8) * widest <= scheduler.target.max_shared_memory_per_block
    )
    staged.stage([rows, columns, depth], [False, False], ("shared", "local"), pending)
    *outer, m, n, k = sch.get_loops(block)
    threads = {"threadIdx.y": min(side, rows // _LANES), "threadIdx.x": min(side, columns // _LANES)}
    ms, ns = (
        sch.split(loop, [None, size // (count * _LANES), count, _LANES])
        for loop, size, count in zip((m, n), (rows, columns), threads.values())
    )
    steps, step = sch.split(k, [None, depth])
    sch.reorder(ms[0], ns[0], ms[1], ns[1], ms[2], ns[2], steps, step, ms[3], ns[3])
    _bind_tiles(scheduler, outer, ms[0], ns[0])
    for loop, axis in zip((ms[1], ns[1], ms[2], ns[2]), ("vthread.y", "vthread.x", *threads)):
        sch.bind(loop, axis)
    sch.reverse_compute_at(staged.result, ns[2], preserve_unit_loops=True)
    for operand in (staged.a, staged.b):
        sch.compute_at(own := sch.cache_read(block, operand.number, "local"), step)
        scheduler.vectorize(sch.get_loops(own)[-1])
        staged.fetch_together(operand, steps, threads)
        if operand.along_k:  # its rows are stored as columns
            sch.storage_align(operand.fetch, 0, -2, WARP_SIZE, _LANES)
    seed = sch.decompose_reduction(block, steps)
    for tile in (seed, block, staged.result):
        *_, row, column = sch.get_loops(tile)
        scheduler.unroll(row)
        scheduler.vectorize(column)
    scheduler.unroll(step)
    staged.pipeline(steps, 0)


def _in_tiles(scheduler: GPUScheduler, block: SBlockRV, sides: tuple[int, int]) -> LoopRV:
    """Cut the last two loops into tiles. Returns the outer loop of one tile."""
    rows, columns = (
        scheduler.sch.split(loop, [None, n]) for loop, n in zip(scheduler.sch.get_loops(block)[-2:], sides)
    )
    scheduler.sch.reorder(rows[0], columns[0], rows[1], columns[1])
    scheduler.unroll(rows[0], columns[0])
    return rows[1]


def schedule_on_tensor_cores(
    scheduler: GPUScheduler, block: SBlockRV, product: MatrixProduct, pending: list[SBlockRV]
) -> None:
    """Four warps each have up to 64 by 64 sums. The operands come through swizzled shared memory."""
    sch, staged = scheduler.sch, Staged(scheduler, block, product)
    factors, warps = staged.a.dtype, _WARPS_A_SIDE**2
    scheduler.require(
        scheduler.target.has_warps and factors == staged.b.dtype and (factors, staged.dtype) in MMA_TYPES
    )
    (rows, columns), depth = product.tile(scheduler, [32, 64, 128]), depth_of(factors)
    products = scheduler.choose("products", _PRODUCTS_A_STEP, (4,))
    stage_bytes = (rows + columns) * products * depth * dtypes.named(factors).bytes
    fitting = scheduler.target.max_shared_memory_per_block // stage_bytes
    stages = scheduler.choose(
        "stages", min(_MOST_STAGES, fitting), range(2, min(_MOST_STAGES + 1, fitting) + 1)
    )
    scheduler.require(stages >= 2 and scheduler.most_threads >= warps * WARP_SIZE)
    k_last = [
        operand.along_k or factors == "int8" for operand in (staged.a, staged.b)
    ]  # ldmatrix turns no bytes
    names = get_wmma_intrin_group("shared.dyn", "global", factors, staged.dtype, k_last[1], not k_last[0])
    staged.stage([rows, columns, products * depth], k_last, ("shared.dyn", C), pending)
    *outer, m, n, k = sch.get_loops(block)
    ms, ns = (
        sch.split(loop, [None, _WARPS_A_SIDE, size // (_WARPS_A_SIDE * SIDE), SIDE])
        for loop, size in ((m, rows), (n, columns))
    )
    steps, step, inner = sch.split(k, [None, products, depth])
    sch.reorder(ms[0], ns[0], ms[1], ns[1], steps, step, ms[2], ns[2], ms[3], ns[3], inner)
    _bind_tiles(scheduler, outer, ms[0], ns[0])
    sch.bind(warp := sch.fuse(ms[1], ns[1]), "threadIdx.y")
    sch.reverse_compute_at(staged.result, warp, preserve_unit_loops=True)
    tiles, copies = list[tuple[LoopRV, str]](), list[bool]()
    for operand, scope, name, last in zip((staged.a, staged.b), (A, B), ("load_a", "load_b"), k_last):
        sch.compute_at(fragment := sch.cache_read(block, operand.number, scope), step)
        copies.append(staged.fetch_together(operand, steps, {"threadIdx.y": warps, "threadIdx.x": WARP_SIZE}))
        sch.annotate(operand.fetch, PERMUTED, 1)
        tiles.append((_in_tiles(scheduler, fragment, (SIDE, depth) if last else (depth, SIDE)), names[name]))
    seed = sch.get_loops(sch.decompose_reduction(block, steps))
    for loop, name in (*tiles, (seed[-2], names["init"]), (ms[3], names["compute"])):
        sch.tensorize(loop, name)
    sch.annotate(_in_tiles(scheduler, staged.result, (SIDE, SIDE)), WARP_TILE, 1)
    scheduler.unroll(*seed[-4:-2], step, ms[2], ns[2])
    staged.pipeline(steps, stages if all(copies) else 0)
