"""Makes kernels of every stage of a function, each by the strategy that fits it."""

from __future__ import annotations

from dataclasses import dataclass

from xtir.dialects import stir, tirx
from xtir.dialects.rewriting import enclosing, find
from xtir.dialects.sched.handles import SBlockRV
from xtir.dialects.target import Target
from xtir.passes.analysis.accesses import Analysis, is_temporary
from xtir.passes.analysis.threads import bound_loops
from xtir.schedule.core.pieces import schedule_in_pieces
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.dlight.gpu import matmul, pointwise, rows
from xtir.schedule.dlight.gpu.product import LOW_BATCH, MatrixProduct
from xtir.schedule.dlight.gpu.scheduler import GPUScheduler
from xtir.schedule.dlight.stages import is_hand_scheduled, is_stage, statement_of, untangle_axes
from xtir.schedule.dlight.strides import Walk, cost_of, count, size_of
from xtir.script.module import PrimFunc

_CHEAP, _LARGEST_BODY = 10, 2000


@dataclass(frozen=True)
class Teamwork:
    cooperate: bool = True
    """Threads may share a reduction or a tile."""
    bucket: int = 0
    """If not 0, a product with a batch of symbolic size goes that many rows at a time."""


def is_low_batch(product: MatrixProduct, symbolic: bool) -> bool:
    batch = product.batch
    return size_of(batch) <= LOW_BATCH if all(dim.static for dim in batch) else symbolic


def _is_free(scheduler: GPUScheduler, block: SBlockRV) -> bool:
    return not bound_loops(statement_of(scheduler.op(block)))


def _inline_if_cheap(scheduler: GPUScheduler, block: SBlockRV, products: list[SBlockRV]) -> bool:
    """A product takes what it reads into its own fetches, where each element is computed once for a tile."""
    op = scheduler.op(block)
    stores, analysis = find(op, tirx.StoreOp), Analysis(op)
    if len(stores) != 1 or not is_temporary(stores[0].buffer):
        return False
    reads = [access for access in analysis.accesses_to(stores[0].buffer) if not access.writes]
    consumers, kept = {enclosing(read.op, stir.BlockOp) for read in reads}, list(map(scheduler.op, products))
    if any(other is None or other in kept or cost_of(other) > _LARGEST_BODY for other in consumers):
        return False
    distinct = {(read.op.parent, read.op.exprs): read for read in reads}.values()
    repeated = sum(count(read.loops) for read in distinct) > count(analysis.at(op).loops)
    return not (repeated and cost_of(op) > _CHEAP) and scheduler.tries(scheduler.sch.compute_inline, block)


def _schedule_stages(scheduler: GPUScheduler, stages: list[SBlockRV], options: Teamwork) -> None:
    for block in scheduler.each(stages):
        untangle_axes(scheduler, block)
    found = {
        block: product
        for block in stages
        if options.cooperate and (product := MatrixProduct.of(scheduler.op(block)))
    }
    thin = {block: p for block, p in found.items() if is_low_batch(p, bool(options.bucket))}
    products = [block for block in found if block not in thin]
    pending = [block for block in stages[::-1] if not _inline_if_cheap(scheduler, block, products)][::-1]
    for block in scheduler.each(reversed(products)):
        for strategy in (matmul.schedule_on_tensor_cores, matmul.schedule_in_registers):
            if (product := MatrixProduct.of(scheduler.op(block))) and scheduler.tries(
                strategy, scheduler, block, product, pending
            ):
                break
    bucket = max((options.bucket or min(size_of(p.batch), LOW_BATCH) for p in thin.values()), default=1)
    is_open = lambda block: scheduler.exists(block) and _is_free(scheduler, block)  # noqa: E731
    for block in filter(is_open, pending if options.cooperate else ()):
        if scheduler.tries(rows.split_long_row, scheduler, block, parts := list[SBlockRV]()):
            for part in (*parts, block):
                scheduler.tries(rows.schedule_rows, scheduler, part, [])
    while pending := list(filter(is_open, pending)):
        scheduler.choices.focus(last := pending.pop())
        walk = Walk.over_axes(scheduler.op(last))
        if not walk.writes or not (
            scheduler.tries(rows.schedule_rows, scheduler, last, pending, options.cooperate, bucket)
            or (options.cooperate and scheduler.tries(pointwise.schedule_transpose, scheduler, last))
            or scheduler.tries(pointwise.schedule_pointwise, scheduler, last)
        ):
            pointwise.bind_outer_loops(scheduler, last)


def schedule_blocks(scheduler: GPUScheduler, blocks: list[SBlockRV], options: Teamwork | None) -> None:
    stages = [
        b for b in blocks if options and is_stage(scheduler.op(b)) and not is_hand_scheduled(scheduler.op(b))
    ]
    for block in (block for block in blocks if block not in stages):
        if _is_free(scheduler, block):
            pointwise.bind_outer_loops(scheduler, block)
    _schedule_stages(scheduler, stages, options or Teamwork())
    scheduler.finish()


def schedule_function(func: PrimFunc, target: Target, options: Teamwork | None, choices: Choices) -> Schedule:
    """With no `options` it only binds loops. A nest that has a bound loop already is left as it is."""
    return schedule_in_pieces(
        func, lambda sch, blocks: schedule_blocks(GPUScheduler(sch, target, choices), blocks, options)
    )
