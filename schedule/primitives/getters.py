"""The primitives that find blocks and loops."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.kernels.rewriting import find
from xtir.dialects.sched import Primitives
from xtir.dialects.support.errors import did_you_mean
from xtir.passes.analysis.accesses import users_of
from xtir.passes.analysis.scopes import Uses, is_output_block
from xtir.passes.analysis.text_order import TextOrder
from xtir.schedule.core.errors import UnknownBlockError
from xtir.schedule.core.lookups import child_block_around, child_blocks, loops_around, scope_of
from xtir.schedule.core.step import Step, primitive


@primitive(Primitives.get_block)
def get_block(step: Step, name: str, payload: FuncOp, func_name: str | None) -> Operation:
    """The one block that has this name; "root" is the function itself. In Python it is also `get_sblock`.

    The function is `func_name`, or the one chosen by `work_on`, or `main`, or the only one.
    """
    found = step.blocks_named(name)
    if len(found) == 1:
        return found[0]
    if not found and name == "root":
        return payload
    blocks = find(payload, stir.BlockOp)
    if found:
        second = [block for block in blocks if block.label == name][1]
        remedy = "Reach it through get_child_blocks, get_producers or get_consumers."
        raise UnknownBlockError(f"finds {len(found)} blocks of this name", second, remedy=remedy)
    names = [block.label for block in blocks]
    remedy = f"The blocks of {payload.sym_name.data} are: {', '.join(['root', *names])}."
    raise UnknownBlockError(f"finds no block of this name{did_you_mean(name, names)}", remedy=remedy)


@primitive(Primitives.get_loops)
def get_loops(step: Step, block: Operation) -> list[tirx.ForOp]:
    """The loops around a block, up to the enclosing block, outermost first."""
    return loops_around(block)


@primitive(Primitives.get_child_blocks)
def get_child_blocks(step: Step, block_or_loop: Operation) -> list[stir.BlockOp]:
    """The blocks in a block or a loop that are in no other block there."""
    return child_blocks(block_or_loop)


def _flows(block: Operation) -> list[tuple[stir.BlockOp, stir.BlockOp]]:
    """The pairs with `block` in which the first writes a buffer that the second, which is later, uses."""
    if not isinstance(block, stir.BlockOp):
        return []
    scope = scope_of(block)
    own = Uses.of(block)
    sharers = {
        child_block_around(user, scope) for buffer in own.reads | own.writes for user in users_of(buffer)
    }
    order = TextOrder(scope)
    flows: list[tuple[stir.BlockOp, stir.BlockOp]] = []
    for other in order.sorted(other for other in sharers if other is not None and other is not block):
        theirs = Uses.of(other)
        if order.precedes(other, block):
            if theirs.feeds(own):
                flows.append((other, block))
        elif own.feeds(theirs):
            flows.append((block, other))
    return flows


@primitive(Primitives.get_producers)
def get_producers(step: Step, block: Operation) -> list[stir.BlockOp]:
    """The earlier blocks of the same scope that write a buffer which the block reads or writes."""
    return [producer for producer, consumer in _flows(block) if consumer is block]


@primitive(Primitives.get_consumers)
def get_consumers(step: Step, block: Operation) -> list[stir.BlockOp]:
    """The later blocks of the same scope that read or write a buffer which the block writes."""
    return [consumer for producer, consumer in _flows(block) if producer is block]


@primitive(Primitives.get_output_blocks)
def get_output_blocks(step: Step, scope_block: Operation) -> list[stir.BlockOp]:
    """The child blocks that write a buffer which is not allocated in the scope."""
    return [block for block in child_blocks(scope_block) if is_output_block(block, scope_block)]
