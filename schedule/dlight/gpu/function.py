"""Makes kernels of every stage of a function, each by the strategy that fits it."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from xtir.dialects import stir
from xtir.dialects.sched.handles import SBlockRV
from xtir.dialects.support.target import Target
from xtir.passes.analysis.kernels import has_window, only_moves
from xtir.passes.analysis.threads import bound_loops
from xtir.passes.manager.module import PrimFunc
from xtir.schedule.core.pieces import schedule_in_pieces
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.attention import may_end_attention
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.dlight.gpu import attention, matmul, pointwise, rows
from xtir.schedule.dlight.gpu.product import LOW_BATCH, MatrixProduct
from xtir.schedule.dlight.gpu.scheduler import GPUScheduler
from xtir.schedule.dlight.stages import (
    Temporary,
    is_open_stage,
    statement_of,
    untangle_axes,
)
from xtir.schedule.dlight.strides import Dim, Walk, are_static, cost_of, size_of

_CHEAP = 10


@dataclass(frozen=True)
class Teamwork:
    cooperate: bool = True
    """Threads may share a reduction or a tile."""
    bucket: int = 0
    """If not 0, a product with a batch of symbolic size goes that many rows at a time."""


def _is_few(batch: list[Dim], symbolic: bool) -> bool:
    return size_of(batch) <= LOW_BATCH if are_static(batch) else symbolic


def is_low_batch(product: MatrixProduct, symbolic: bool) -> bool:
    return _is_few(product.batch, symbolic)


def _is_free(scheduler: GPUScheduler, block: SBlockRV) -> bool:
    """Whether the block is still there, and in no kernel yet."""
    return scheduler.exists(block) and not bound_loops(statement_of(scheduler.op(block)))


def _reads_as_matrix(consumer: stir.BlockOp, buffer: SSAValue, symbolic: bool) -> bool:
    """Whether only a low batch of a product shares what it reads of `buffer`, and so its decoding too."""
    walk = Walk.over_axes(consumer)
    if len(walk.inputs) < 2 or not walk.steps or has_window(consumer):
        return False
    for read in walk.inputs:
        if read.buffer is buffer and not _is_few([d for d in walk.free if not d.strides[read]], symbolic):
            return False
    return True


def _inline_if_cheap(
    scheduler: GPUScheduler, block: SBlockRV, products: list[SBlockRV], teamwork: Teamwork
) -> bool:
    """A product takes what it reads into its own fetches, where each element is computed once for a tile.

    A transpose joins the product itself, so that its tiles are laid out as the source is.
    """
    op = scheduler.op(block)
    result = Temporary.of(op)
    if result is None:
        return False
    consumers = result.consumers()
    if consumers is None:
        return False
    if any(scheduler.op(product) in consumers for product in products) and not only_moves(op):
        return False
    if result.is_reused and cost_of(op) > _CHEAP:
        buffer = result.store.buffer
        if not all(_reads_as_matrix(consumer, buffer, bool(teamwork.bucket)) for consumer in consumers):
            return False
    return scheduler.tries(scheduler.sch.compute_inline, block)


def _schedule_product(scheduler: GPUScheduler, block: SBlockRV, pending: list[SBlockRV]) -> None:
    strategies = matmul.schedule_on_warpgroups, matmul.schedule_on_tensor_cores, matmul.schedule_in_registers
    for strategy in strategies:
        product = MatrixProduct.of(scheduler.op(block))
        if product is not None and scheduler.tries(strategy, scheduler, block, product, pending):
            return


def _schedule_long_rows(scheduler: GPUScheduler, pending: list[SBlockRV]) -> None:
    for block in pending:
        parts: list[SBlockRV] = []
        if _is_free(scheduler, block) and scheduler.tries(rows.split_long_row, scheduler, block, parts):
            for part in (*parts, block):
                scheduler.tries(rows.schedule_rows, scheduler, part, [], True, 1)


def _schedule_last(
    scheduler: GPUScheduler, last: SBlockRV, pending: list[SBlockRV], cooperate: bool, bucket: int
) -> None:
    """A kernel for the last stage, which some of `pending` may join."""
    if Walk.over_axes(scheduler.op(last)).writes:
        if scheduler.tries(rows.schedule_rows, scheduler, last, pending, cooperate, bucket):
            return
        if cooperate and scheduler.tries(pointwise.schedule_transpose, scheduler, last):
            return
        if scheduler.tries(pointwise.schedule_pointwise, scheduler, last):
            return
    pointwise.bind_outer_loops(scheduler, last)


def _schedule_attentions(scheduler: GPUScheduler, stages: list[SBlockRV]) -> list[SBlockRV]:
    """Returns the stages that are still to be scheduled."""
    made: list[SBlockRV] = []
    for block in scheduler.each(stages):
        free = [stage for stage in stages if _is_free(scheduler, stage)] if made else stages
        if block in free and may_end_attention(scheduler, block, free[: free.index(block)]):
            if scheduler.tries(attention.schedule_attention, scheduler, block, free, made):
                made.append(block)
    left = [stage for stage in dict.fromkeys([*stages, *made]) if _is_free(scheduler, stage)]
    return sorted(left, key=scheduler.position)


def _schedule_stages(scheduler: GPUScheduler, stages: list[SBlockRV], teamwork: Teamwork) -> None:
    if teamwork.cooperate:
        stages = _schedule_attentions(scheduler, stages)
    for block in scheduler.each(stages):
        untangle_axes(scheduler, block)
    products: list[SBlockRV] = []
    buckets: list[int] = []
    for block in stages:
        product = MatrixProduct.of(scheduler.op(block))
        if product is None or not teamwork.cooperate:
            continue
        if is_low_batch(product, bool(teamwork.bucket)):
            buckets.append(teamwork.bucket or min(size_of(product.batch), LOW_BATCH))
        else:
            products.append(block)
    pending = list(stages)
    for block in reversed(stages):
        if _inline_if_cheap(scheduler, block, products, teamwork):
            pending.remove(block)
    for block in scheduler.each(reversed(products)):
        _schedule_product(scheduler, block, pending)
    if teamwork.cooperate:
        _schedule_long_rows(scheduler, pending)
    while pending := [block for block in pending if _is_free(scheduler, block)]:
        last = pending.pop()
        scheduler.choices.focus(last)
        _schedule_last(scheduler, last, pending, teamwork.cooperate, max(buckets, default=1))


def schedule_blocks(scheduler: GPUScheduler, blocks: list[SBlockRV], teamwork: Teamwork | None) -> None:
    stages: list[SBlockRV] = []
    if teamwork is not None:
        stages = [block for block in blocks if is_open_stage(scheduler.op(block))]
    for block in blocks:
        if block not in stages and _is_free(scheduler, block):
            pointwise.bind_outer_loops(scheduler, block)
    if teamwork is not None:
        _schedule_stages(scheduler, stages, teamwork)
    scheduler.finish()


def schedule_function(
    func: PrimFunc, target: Target, teamwork: Teamwork | None, choices: Choices
) -> Schedule:
    """With no `teamwork` it only binds loops. A nest that has a bound loop already is left as it is."""

    def strategy(sch: Schedule, blocks: list[SBlockRV]) -> None:
        schedule_blocks(GPUScheduler(sch, target, choices), blocks, teamwork)

    return schedule_in_pieces(func, strategy)
