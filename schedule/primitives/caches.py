"""The primitives that put a copy of a buffer between it and its readers or its writer."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import edits
from xtir.dialects.core.buffers import shape_of
from xtir.dialects.ir import to_attribute
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import erase, move, remove_axes
from xtir.dialects.sched import Primitives
from xtir.dialects.support.names import name_of
from xtir.dialects.tirx.memory import root_buffer
from xtir.passes.analysis.accesses import Access, users_of
from xtir.passes.analysis.regions import bounding_image, is_covered
from xtir.passes.analysis.threads import for_all_threads
from xtir.schedule.core.conflicts import owner, require_none_precedes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import (
    child_block_around,
    container_of,
    numbered_buffer,
    scope_of,
    statement_of,
    statements_between,
    whole_nest,
)
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.checks.buffers import require_own_values, require_transparent, written_region
from xtir.schedule.primitives.checks.loops import require_around
from xtir.schedule.primitives.checks.stages import scope_analysis
from xtir.schedule.primitives.edits.buffers import (
    cache_names,
    copy_block,
    declare,
    redirect,
    start_for,
    whole,
    without_views,
)
from xtir.schedule.primitives.edits.nests import emit_over, enclose


def _inside(accesses: Sequence[Access], blocks: Sequence[stir.BlockOp]) -> list[Access]:
    return [access for access in accesses if any(block.is_ancestor(access.op) for block in blocks)]


def _require_same_scope(block: stir.BlockOp, consumers: Sequence[stir.BlockOp]) -> None:
    scope = scope_of(block)
    for other in consumers:
        if other is scope or not scope.is_ancestor(other):
            raise ScheduleError(f"needs the consumer {describe(other)} to be inside {describe(scope)}", other)


@primitive(Primitives.cache_read, moves=True)
def cache_read(
    step: Step,
    block: stir.BlockOp,
    read_buffer_index: int | str,
    storage_scope: str,
    consumer_blocks: list[stir.BlockOp] | None,
) -> stir.BlockOp:
    """Copies a buffer that the block reads into a new one, and makes its readers use the copy.

        C[i] = A[i] + 1    ->    A_local[i] = A[i]
                                 C[i] = A_local[i] + 1

    The readers are `consumer_blocks`, or else all the blocks of the scope that only read the buffer. The copy
    comes before the first of them, and that of an input before all else. No element may be written between
    the copy and its read.
    """
    return _read_through(step, block, read_buffer_index, storage_scope, consumer_blocks or [], None)


def _blocks_using(buffer: SSAValue, scope: Operation) -> list[stir.BlockOp]:
    """The child blocks of `scope` that name a buffer or one of its views."""
    blocks = (child_block_around(user, scope) for user in users_of(root_buffer(buffer)))
    return [block for block in dict.fromkeys(blocks) if block is not None]


def _expose_writers(buffer: SSAValue, accesses: list[Access], readers: list[stir.BlockOp]) -> None:
    """A reader that also writes the buffer gets two buffers, so it may have no view or pointer."""
    for reader in readers:
        own = _inside(accesses, [reader])
        if any(access.writes for access in own):
            if any(isinstance(access.op, tirx.OpaqueAccessOp) for access in own):
                require_transparent(buffer)
            without_views(buffer, [other for other in readers if other is not reader])


def _require_fresh_copy(writes: list[Access], reads: list[Access], container: Block, depth: int) -> None:
    if not writes:
        return
    passed = statements_between(statement_of(reads[0].op, container), statement_of(reads[-1].op, container))
    late = [write for write in writes if any(statement.is_ancestor(write.op) for statement in passed)]
    remedy = "List in consumer_blocks only readers that no write of the buffer comes between."
    require_none_precedes(late, reads, depth, "the copy would be older than that", remedy)


def _read_through(
    step: Step,
    block: stir.BlockOp,
    read_buffer_index: int | str,
    storage_scope: str,
    chosen: list[stir.BlockOp],
    loop: tirx.ForOp | None,
) -> stir.BlockOp:
    scope = scope_of(block)
    _require_same_scope(block, chosen)
    named = numbered_buffer(block, "reads", read_buffer_index)
    if not chosen:
        step.claim(_blocks_using(named, scope))
    buffer = without_views(named, chosen or _blocks_using(named, scope))
    analysis = scope_analysis(block)
    accesses = analysis.accesses_to(buffer)
    writes = [access for access in accesses if access.writes]
    readers = chosen
    if not chosen:
        readers = [
            other for other in _blocks_using(buffer, scope) if other is block or not _inside(writes, [other])
        ]
    _expose_writers(buffer, accesses, readers)
    reads = [access for access in _inside(accesses, readers) if not access.writes]
    if not reads:
        raise ScheduleError(f"finds that none of the consumer blocks reads {name_of(buffer)}", block)
    if loop is not None:
        container = loop.body
    elif writes:
        holders = [child_block_around(read.op, scope) or read.op for read in reads]
        container = container_of(*holders, *(write.op for write in writes))
    else:
        container = scope.regions[0].block
    context = analysis.inside(container)
    if step.checked:
        _require_fresh_copy(writes, reads, container, len(context.loops))
    if container is step.function.body.block and not writes:
        region = whole([context.resolve(extent) for extent in shape_of(buffer)])
    else:
        region = bounding_image(reads, context)
    if loop is not None and not writes and storage_scope.startswith("shared"):
        region = for_all_threads(region, context, 0)

    first = statement_of(reads[0].op, container)
    buffer_name, block_name = cache_names(buffer, storage_scope)
    cache = declare(buffer_name, buffer, scope, storage_scope)
    for reader in readers:
        redirect(reader, buffer, cache, stores=False)
    copy = copy_block(block_name, buffer, cache, reads[0].op)
    if loop is None and not writes:
        first = start_for(first)
    emit_over(copy, region, context, Emitter.before(first), keep_units=True)
    return copy


@primitive(Primitives.cache_write, moves=True)
def cache_write(
    step: Step,
    block: stir.BlockOp,
    write_buffer_index: int | str,
    storage_scope: str,
    consumer_blocks: list[stir.BlockOp] | None,
) -> stir.BlockOp:
    """Makes a block write a new buffer, and copies that to the old one before its next use.

        C[i] = A[i] + 1    ->    C_local[i] = A[i] + 1
                                 C[i] = C_local[i]

    What the block writes is a box, and it reads nothing that was in the buffer before. `consumer_blocks`
    read the new buffer directly.
    """
    chosen = [other for other in consumer_blocks or [] if other is not block]
    return _write_through(step, block, write_buffer_index, storage_scope, chosen, None)


def _innermost_shared_body(block: stir.BlockOp, others: list[Access]) -> Block:
    """The copy back must come before any other block can see the buffer."""
    innermost = scope_of(block).regions[0].block
    for other in others:
        body = container_of(block, other.op)
        if innermost.is_ancestor(body):
            innermost = body
    return innermost


def _last_statement_before(statement: Operation, accesses: list[Access]) -> Operation:
    """From `statement` on, the last nest of its run that comes before any of `accesses`."""
    assert statement.parent is not None
    holders = {statement.parent.find_ancestor_op_in_block(access.op) for access in accesses}
    while isinstance(statement.next_op, tirx.ForOp | stir.BlockOp) and statement.next_op not in holders:
        statement = statement.next_op
    return statement


def _write_through(
    step: Step,
    block: stir.BlockOp,
    write_buffer_index: int | str,
    storage_scope: str,
    chosen: list[stir.BlockOp],
    loop: tirx.ForOp | None,
) -> stir.BlockOp:
    scope = scope_of(block)
    _require_same_scope(block, chosen)
    buffer = without_views(numbered_buffer(block, "writes", write_buffer_index), [block, *chosen])
    analysis = scope_analysis(block)
    accesses = analysis.accesses_to(buffer)
    own = _inside(accesses, [block])
    direct = _inside(accesses, chosen)
    writes = [access for access in own if access.writes]
    others = [access for access in accesses if access not in own]
    container = _innermost_shared_body(block, others) if loop is None else loop.body
    context = analysis.inside(container)
    statement = statement_of(block, container)
    for other in others:
        if statement.is_ancestor(other.op) or (other.writes and direct):
            raise ScheduleError(f"cannot copy {other} back before {owner(other)} uses it", other.op)
    if step.checked:
        outside = len(analysis.inside(scope.regions[0].block).loops)
        has_rivals = any(other.writes for other in others)
        require_own_values(block, own, len(context.loops) if has_rivals else outside)
        for read in direct:
            if not is_covered(read, outside, writes):
                problem = f"cannot prove that {describe(block)} writes all that {owner(read)} reads of {read}"
                raise ScheduleError(
                    problem,
                    read.op,
                    remedy=remedies.with_arguments(
                        "Leave that block out of consumer_blocks.", lambda trial: {"consumer_blocks": []}
                    ),
                )
    region = written_region(block, writes, context)

    buffer_name, block_name = cache_names(buffer, storage_scope)
    cache = declare(buffer_name, buffer, scope, storage_scope)
    for user in (block, *chosen):
        redirect(user, buffer, cache)
    copy = copy_block(block_name, cache, buffer, writes[-1].op)
    if loop is None:
        statement = _last_statement_before(statement, [other for other in others if other not in direct])
    emit_over(copy, region, context, Emitter.after(statement), keep_units=True)
    return copy


def _as_auto_copy(copy: stir.BlockOp) -> stir.BlockOp:
    """One block for the whole copy, with the loops inside it."""
    outer = enclose([whole_nest(copy)], copy.label)
    edits.set_attribute(outer, "auto_copy", to_attribute(True))
    remove_axes(copy)
    move(copy.body.ops, Emitter.before(copy).guard(copy.predicate))
    erase(copy)
    return outer


@primitive(Primitives.read_at, moves=True, lists_loops=True)
def read_at(
    step: Step, loop: tirx.ForOp, block: stir.BlockOp, read_buffer_index: int | str, storage_scope: str
) -> stir.BlockOp:
    """A `cache_read` for one block, of what it reads in each iteration of a loop around it.

    The copy is one block with its loops inside, and has the annotation `auto_copy`.
    """
    require_around(loop, block)
    return _as_auto_copy(_read_through(step, block, read_buffer_index, storage_scope, [block], loop))


@primitive(Primitives.write_at, moves=True, lists_loops=True)
def write_at(
    step: Step, loop: tirx.ForOp, block: stir.BlockOp, write_buffer_index: int | str, storage_scope: str
) -> stir.BlockOp:
    """A `cache_write` that copies back in each iteration of a loop around the block. See `read_at`."""
    require_around(loop, block)
    return _as_auto_copy(_write_through(step, block, write_buffer_index, storage_scope, [], loop))


@primitive(Primitives.cache_inplace, moves=True)
def cache_inplace(
    step: Step, block: stir.BlockOp, read_buffer_index: int | str, storage_scope: str
) -> list[stir.BlockOp]:
    """Copies a buffer that the block updates in place before it, and back after it. Returns the two copies.

        A[i] = A[i] * 2    ->    A_local[i] = A[i]
                                 A_local[i] = A_local[i] * 2
                                 A[i] = A_local[i]

    The copies stand around the loops that the block has to itself, and cover a box around all that it
    touches.
    """
    buffer = without_views(numbered_buffer(block, "reads", read_buffer_index), [block])
    analysis = scope_analysis(block)
    statement = whole_nest(block)
    context = analysis.at(statement)
    own = _inside(analysis.accesses_to(buffer), [block])
    if not any(access.writes for access in own):
        problem = f"needs {describe(block)} to write {name_of(buffer)} too"
        raise ScheduleError(
            problem, block, remedy=remedies.cache_instead(block, "cache_read", name_of(buffer))
        )
    region = bounding_image(own, context)

    buffer_name, block_name = cache_names(buffer, storage_scope)
    cache = declare(buffer_name, buffer, scope_of(block), storage_scope)
    redirect(block, buffer, cache)
    copy_in = copy_block(block_name, buffer, cache, own[0].op)
    copy_out = copy_block(block_name, cache, buffer, own[0].op)
    emit_over(copy_in, region, context, Emitter.before(statement), keep_units=True)
    emit_over(copy_out, region, context, Emitter.after(statement), keep_units=True)
    return [copy_in, copy_out]
