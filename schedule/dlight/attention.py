"""Finds an attention among the stages of a function, in the form that `online_softmax` takes."""

from __future__ import annotations

from xdsl.dialects import math as math_ops

from xtir.dialects import stir
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.sched.handles import SBlockRV
from xtir.passes.manager.context import PassContext
from xtir.schedule.dlight.scheduler import Scheduler
from xtir.schedule.dlight.stages import feeding_stages, untangle_axes
from xtir.schedule.dlight.strides import Walk
from xtir.schedule.primitives.checks.attention import Attention


def _combiner(block: stir.BlockOp) -> str | None:
    updates = Walk.over_axes(block).facts.updates if block.init is not None else None
    return updates[0].combiner if updates else None


def may_end_attention(scheduler: Scheduler, block: SBlockRV, stages: list[SBlockRV]) -> bool:
    """Whether it is a sum whose result alone is fed by two more sums, a maximum and an exponential."""
    if _combiner(scheduler.op(block)) != "arith.addf" or len(Walk.over_axes(scheduler.op(block)).inputs) < 2:
        return False
    feeding = [walk.block for _, walk in feeding_stages(scheduler, block, stages)]
    combiners = [_combiner(stage) for stage in feeding]
    has_exponential = any(find(stage, math_ops.ExpOp) for stage in feeding)
    return has_exponential and "arith.maximumf" in combiners and combiners.count("arith.addf") >= 2


def _inline_around_softmax(scheduler: Scheduler, last: SBlockRV, stages: list[SBlockRV]) -> None:
    """Leave the reductions, and the logits that the maximum reads."""
    sch = scheduler.sch
    pending = sch.get_producers(last)
    reductions = 0
    while pending := scheduler.among(pending, stages):
        block = max(pending, key=scheduler.position)
        pending.remove(block)
        op = scheduler.op(block)
        if op.init is not None:
            reductions += 1
            if reductions < 3:  # what feeds the scores joins their fetches later
                pending += sch.get_producers(block)
            continue
        pending += sch.get_producers(block)
        if not any(_combiner(scheduler.op(user)) == "arith.maximumf" for user in sch.get_consumers(block)):
            scheduler.tries(sch.compute_inline, block)


def prepared_attention(scheduler: Scheduler, last: SBlockRV, stages: list[SBlockRV]) -> Attention:
    """`last` sums the weighted values. An online softmax changes rounding, which `strict_math` forbids."""
    scheduler.require(not PassContext.current().config.get("strict_math"))
    _inline_around_softmax(scheduler, last, stages)
    untangle_axes(scheduler, last)
    return Attention.of(scheduler.op(last))
