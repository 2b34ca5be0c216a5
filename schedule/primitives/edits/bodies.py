"""Takes apart the body of a block that is one store."""

from __future__ import annotations

import itertools

from xdsl.ir import Block, Operation

from xtir.dialects import stir, tirx
from xtir.dialects.kernels.rewriting import find, inline_view, is_statement, walk
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.edits.buffers import without_views


def inline_views(block: stir.BlockOp) -> None:
    for view in reversed(find(block, tirx.ViewOp)):
        inline_view(view)


def sole_store(block: stir.BlockOp) -> tirx.StoreOp:
    """The store of a block that does nothing else. Its views are dissolved."""
    inline_views(block)
    effects = [op for op in walk(block.body) if is_statement(op) or isinstance(op, tirx.AllocOp)]
    match [op for op in effects if not isinstance(op, tirx.CheckIndexOp)]:
        case [tirx.StoreOp() as store] if not store.lanes:
            without_views(store.buffer)
            return store
    remedy = (*remedies.move(block), remedies.fuse_epilogue(block))
    raise ScheduleError(
        f"needs the body of {describe(block)} to be one store of a scalar", block, remedy=remedy
    )


def computation_of(body: Block, store: tirx.StoreOp) -> list[Operation]:
    """The ops that come before a store, which is directly in `body`."""
    before = itertools.takewhile(lambda op: op is not store, body.ops)
    return [op for op in before if not isinstance(op, stir.OrderOp | stir.InitOp)]
