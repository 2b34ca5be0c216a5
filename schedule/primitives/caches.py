"""The primitives that put a copy of a buffer between it and its readers or its writer."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Block

from xtir.dialects import edits, stir, tirx
from xtir.dialects.buffers import shape_of
from xtir.dialects.emitter import Emitter
from xtir.dialects.ir import to_attribute
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import erase, move, remove_axes
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import Access
from xtir.passes.analysis.regions import bounding_image, is_covered
from xtir.passes.analysis.threads import for_all_threads
from xtir.schedule.core.conflicts import owner, require_none_precedes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import (
    child_blocks,
    container_of,
    numbered_buffer,
    scope_of,
    statement_of,
    statements_between,
    whole_nest,
)
from xtir.schedule.core.step import Step, primitive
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
    for other in (
        other for other in consumers if other is scope_of(block) or not scope_of(block).is_ancestor(other)
    ):
        raise ScheduleError(
            f"needs the consumer {describe(other)} to be inside {describe(scope_of(block))}", other
        )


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
    buffer = without_views(numbered_buffer(block, "reads", read_buffer_index), chosen or child_blocks(scope))
    analysis = scope_analysis(block)
    accesses = analysis.accesses_to(buffer)
    writes = [access for access in accesses if access.writes]
    readers = chosen or [b for b in child_blocks(scope) if b is block or not _inside(writes, [b])]
    for writer in (reader for reader in readers if _inside(writes, [reader])):
        if any(isinstance(access.op, tirx.OpaqueAccessOp) for access in _inside(accesses, [writer])):
            require_transparent(buffer)
        without_views(buffer, [reader for reader in readers if reader is not writer])
    if not (reads := [access for access in _inside(accesses, readers) if not access.writes]):
        raise ScheduleError(f"finds that none of the consumer blocks reads {name_of(buffer)}", block)
    outermost = [next(b for b in child_blocks(scope) if b.is_ancestor(read.op)) for read in reads]
    container = (
        container_of(*outermost, *(write.op for write in writes)) if writes else scope.regions[0].block
    )
    container = container if loop is None else loop.body
    context = analysis.inside(container)
    first, last = (statement_of(read.op, container) for read in (reads[0], reads[-1]))
    if step.checked:
        late = [
            write for write in writes if any(s.is_ancestor(write.op) for s in statements_between(first, last))
        ]
        remedy = "List in consumer_blocks only readers that no write of the buffer comes between."
        require_none_precedes(late, reads, len(context.loops), "the copy would be older than that", remedy)
    everything = whole([context.resolve(e) for e in shape_of(buffer)])
    region = (
        everything if container is step.function.body.block and not writes else bounding_image(reads, context)
    )

    if loop is not None and not writes and storage_scope.startswith("shared"):
        region = for_all_threads(region, context, 0)
    buffer_name, block_name = cache_names(buffer, storage_scope)
    cache = declare(buffer_name, buffer, scope, storage_scope)
    for reader in readers:
        redirect(reader, buffer, cache, stores=False)
    copy = copy_block(block_name, buffer, cache, reads[0].op)
    first = first if writes or loop is not None else start_for(first)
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
    own, direct = _inside(accesses, [block]), _inside(accesses, chosen)
    writes, others = [a for a in own if a.writes], [a for a in accesses if a not in own]
    # The copy back must come before any other block can see the buffer.
    candidates: list[Block] = [scope.regions[0].block, *(container_of(block, other.op) for other in others)]
    container = max(candidates, key=lambda body: sum(outer.is_ancestor(body) for outer in candidates))
    container = container if loop is None else loop.body
    context, statement = analysis.inside(container), statement_of(block, container)
    rivals = [other for other in others if other.writes]
    for other in (other for other in others if statement.is_ancestor(other.op) or (other.writes and direct)):
        raise ScheduleError(f"cannot copy {other} back before {owner(other)} uses it", other.op)
    if step.checked:
        outside = len(analysis.inside(candidates[0]).loops)
        require_own_values(block, own, len(context.loops) if rivals else outside)
        for read in (read for read in direct if not is_covered(read, outside, writes)):
            problem = f"cannot prove that {describe(block)} writes all that {owner(read)} reads of {read}"
            raise ScheduleError(problem, read.op, remedy="Leave that block out of consumer_blocks.")
    region = written_region(block, writes, context)

    buffer_name, block_name = cache_names(buffer, storage_scope)
    cache = declare(buffer_name, buffer, scope, storage_scope)
    for user in (block, *chosen):
        redirect(user, buffer, cache)
    copy = copy_block(block_name, cache, buffer, writes[-1].op)
    while loop is None and isinstance(following := statement.next_op, tirx.ForOp | stir.BlockOp):
        if any(following.is_ancestor(other.op) for other in others if other not in direct):
            break
        statement = following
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
    analysis, statement = scope_analysis(block), whole_nest(block)
    own, context = _inside(analysis.accesses_to(buffer), [block]), analysis.at(statement)
    if not any(access.writes for access in own):
        problem = f"needs {describe(block)} to write {name_of(buffer)} too"
        raise ScheduleError(problem, block, remedy="Use cache_read.")
    region, (buffer_name, block_name) = bounding_image(own, context), cache_names(buffer, storage_scope)
    cache = declare(buffer_name, buffer, scope_of(block), storage_scope)
    redirect(block, buffer, cache)
    copies = [copy_block(block_name, *ends, own[0].op) for ends in ((buffer, cache), (cache, buffer))]
    for copy, emitter in zip(copies, (Emitter.before(statement), Emitter.after(statement))):
        emit_over(copy, region, context, emitter, keep_units=True)
    return copies
