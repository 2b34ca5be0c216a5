"""Schedules a causal attention with an online softmax, which skips the tiles that the mask hides.

Vectors run along the queries, so that the
softmax needs no sums across lanes. The few queries of a decoder read each key once for all the heads that
share it. Their vectors run along the features, and the threads divide the keys.
"""

from __future__ import annotations

import math

from xtir.dialects import stir
from xtir.dialects.core import buffers
from xtir.dialects.index.expr import Expr, product
from xtir.dialects.index.integers import round_up
from xtir.dialects.sched.handles import LoopRV, SBlockRV
from xtir.schedule.dlight.attention import prepared_attention
from xtir.schedule.dlight.cpu.blocks import schedule_block
from xtir.schedule.dlight.cpu.scheduler import CPUScheduler, even_tile
from xtir.schedule.primitives.attention import TileBlocks, visible_conditions
from xtir.schedule.primitives.checks.attention import Attention

_KEYS = 64
_TILE_HEIGHT = 4
_FEW_ROWS = 16
Blocks = TileBlocks[SBlockRV]


def _turned(row: Expr, other: Expr) -> tuple[Expr, Expr]:
    return other, row


def _read_number(scheduler: CPUScheduler, product: SBlockRV, fetch: SBlockRV) -> int:
    (buffer,) = stir.block_buffers(scheduler.op(fetch), "writes")
    return stir.block_buffers(scheduler.op(product), "reads").index(buffer)


def _widen(scheduler: CPUScheduler, product: SBlockRV, fetch: SBlockRV) -> None:
    """Convert 16-bit floats as they are fetched, and not for each of their products."""
    if buffers.dtype_of(*stir.block_buffers(scheduler.op(fetch), "writes")).bits < 32:
        scheduler.sch.widen_buffer(product, _read_number(scheduler, product, fetch), "float32")


def _multiply(scheduler: CPUScheduler, block: SBlockRV, along_rows: bool, height: int, width: int) -> None:
    """In tiles of registers. The block's last loops are its rows, its columns and its steps."""
    rows, columns, steps = scheduler.sch.get_loops(block)[-3:]
    if along_rows:
        rows, columns = columns, rows
    row_tiles, row = scheduler.tile(rows, height)
    column_tiles, column = scheduler.tile(columns, width)
    scheduler.reorder(*row_tiles, *column_tiles, steps, row, column)
    scheduler.unroll(row)
    _in_vectors(scheduler, block, column)


def _in_vectors(scheduler: CPUScheduler, block: SBlockRV, loop: LoopRV) -> None:
    lanes = scheduler.nest(block).lanes
    vectors, lane = scheduler.tile(loop, lanes)
    scheduler.unroll(*vectors)
    scheduler.vectorize(lane, lanes)


def _along_queries(scheduler: CPUScheduler, blocks: Blocks, rows: int) -> list[SBlockRV]:
    """Gives the blocks that it has scheduled."""
    sch = scheduler.sch
    turn = sch.cache_read(blocks.scores, _read_number(scheduler, blocks.scores, blocks.query), "local")
    for block, number in ((turn, 0), (blocks.sums_init, 0), (blocks.scores_init, 0), (blocks.weights, 1)):
        sch.transform_layout(block, ("write", number), _turned)
    schedule_block(scheduler, turn, parallel=False)
    for block in (blocks.scores, blocks.sums):
        _multiply(scheduler, block, True, _TILE_HEIGHT, rows)
    on_tiles = [blocks.sums_init, blocks.scores_init, blocks.logits, blocks.peak]
    on_tiles += [blocks.weights, blocks.total, blocks.rescale]
    for block in on_tiles:
        row, other = sch.get_loops(block)[-2:]
        sch.reorder(other, row)
        _in_vectors(scheduler, block, row)
    return [blocks.scores, blocks.sums, *on_tiles]


def _along_features(scheduler: CPUScheduler, blocks: Blocks, rows: int, lanes: int) -> list[SBlockRV]:
    height = even_tile(rows, _TILE_HEIGHT)
    _multiply(scheduler, blocks.sums, False, height, _vectors_of_a_tile(scheduler) * lanes)
    return [blocks.sums]


def _vectors_of_a_tile(scheduler: CPUScheduler) -> int:
    return scheduler.target.vector_registers // 2 // _TILE_HEIGHT


def _splits(scheduler: CPUScheduler, attention: Attention) -> int:
    tasks = math.prod(axis.stop.constant or 1 for axis in attention.outer)
    return scheduler.cores // math.gcd(scheduler.cores, tasks) if tasks < 4 * scheduler.cores else 1


def schedule_attention(scheduler: CPUScheduler, last: SBlockRV, stages: list[SBlockRV]) -> None:
    """`last` sums the weighted values. `stages` is left with the blocks that are still to be scheduled."""
    sch = scheduler.sch
    attention = prepared_attention(scheduler, last, stages)
    lanes = scheduler.nest(last).lanes
    count = product(axis.stop for axis in attention.rows).constant
    few = count if count is not None and count <= _FEW_ROWS else None
    is_long = (attention.step.stop.constant or math.inf) >= 2 * _KEYS
    saves = bool(visible_conditions(attention)) and few != 1
    scheduler.require(scheduler.decide("online_softmax", is_long and saves))

    rows = few or min(_vectors_of_a_tile(scheduler) * lanes, round_up(count or _KEYS, lanes))
    created = sch.online_softmax(
        last, rows, _KEYS, _splits(scheduler, attention) if few else 1, wide_weights=True
    )
    blocks = TileBlocks(*created[: len(TileBlocks._fields)])
    for fetch in (blocks.query, blocks.key, blocks.value, blocks.logits):
        while producers := scheduler.among(sch.get_producers(fetch), stages):
            if not scheduler.tries(sch.compute_inline, producers[0]):
                break
    _widen(scheduler, blocks.scores, blocks.query)
    if few is None:
        _widen(scheduler, blocks.scores, blocks.key)
        _widen(scheduler, blocks.sums, blocks.value)
    *tasks, step, _, _ = sch.get_loops(blocks.key)
    if scheduler.decide("prefetch", True):
        scheduler.prefetch_next(step)
    done = _along_features(scheduler, blocks, rows, lanes) if few else _along_queries(scheduler, blocks, rows)
    for block in blocks:
        if block not in done:
            schedule_block(scheduler, block, parallel=False)
    scheduler.share(tasks)
    left = [
        *(block for block in stages if block != last and scheduler.exists(block)),
        *created[len(blocks) :],
    ]
    stages[:] = sorted(left, key=scheduler.position)
