"""Takes apart the body of a block that is one store."""

from __future__ import annotations

from xdsl.ir import Block, Operation

from xtir.dialects import stir, tirx
from xtir.dialects.rewriting import find, inline_view, is_statement, walk
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.primitives.edits.buffers import without_views


def sole_store(block: stir.BlockOp) -> tirx.StoreOp:
    """The store of a block that does nothing else. Its views are dissolved."""
    for view in find(block, tirx.ViewOp)[::-1]:
        inline_view(view)
    effects = [op for op in walk(block)[1:] if is_statement(op) or isinstance(op, tirx.AllocOp)]
    effects = [op for op in effects if not isinstance(op, tirx.CheckIndexOp)]
    if len(effects) != 1 or not isinstance(store := effects[0], tirx.StoreOp) or store.lanes:
        remedy = (
            "Move a reduction with compute_at, or fold its consumer into it with fuse_reduction_epilogue."
        )
        problem = f"needs the body of {describe(block)} to be one store of a scalar"
        raise ScheduleError(
            problem, block, remedy=remedy if block.init is not None else "Move it with compute_at instead."
        )
    without_views(store.buffer)
    return store


def computation_of(body: Block, store: tirx.StoreOp) -> list[Operation]:
    return [
        op
        for op in body.ops
        if op is not store and op.is_before_in_block(store) and not isinstance(op, stir.OrderOp | stir.InitOp)
    ]
