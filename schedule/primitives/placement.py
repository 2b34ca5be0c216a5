"""The primitives that move a block into a loop of its consumers or of its producers."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.core.buffers import is_shared
from xtir.dialects.index import simplify
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import is_statement, walk
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import Access, Accessor
from xtir.passes.analysis.images import Image
from xtir.passes.analysis.regions import hull, is_covered, union
from xtir.passes.analysis.threads import for_all_threads
from xtir.schedule.core.conflicts import owner, require_none_precedes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import statement_of
from xtir.schedule.core.step import Mark, Step, primitive
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.checks.buffers import require_temporary
from xtir.schedule.primitives.checks.stages import Relocation, Stage, starts_its_chains
from xtir.schedule.primitives.edits.nests import emit_over, take_out
from xtir.schedule.primitives.inlining import compute_inline


def _involved(
    stage: Stage,
    own: Sequence[Access],
    theirs: Sequence[Access],
    loop: tirx.ForOp,
    domain: Image,
    *,
    complete: bool,
) -> Image:
    """A box of the instances whose `own` accesses may meet `theirs` in one iteration of `loop`.

    With `complete`, the axes along which instances depend on each other keep their whole range.
    """
    context = stage.analysis.inside(loop.body)
    distinct: dict[object, tuple[Access, Access]] = {}
    for mine, other in itertools.product(own, theirs):
        if mine.buffer is other.buffer:
            distinct[mine.indices, other.indices, other.context] = (mine, other)
    inverses = [(stage.facts.inverse(mine, other.indices), other) for mine, other in distinct.values()]
    spans = list(domain.spans)
    for number, axis in enumerate(stage.block.axes):
        if not all(axis.var in inverse for inverse, _ in inverses):
            continue
        if complete and axis in stage.facts.carrying:
            continue
        hulls = [
            hull(simplify(inverse[axis.var], other.facts), other, len(context.loops))
            for inverse, other in inverses
        ]
        needed = union(hulls, context.facts)
        if needed is not None:
            spans[number] = needed & spans[number]
    return Image(spans, domain.conditions, True)


def _place(stage: Stage, loop: tirx.ForOp, region: Image, position: int, keep_units: bool) -> None:
    """Put the block after `position` statements of the loop, under loops over `region`."""
    context = stage.analysis.inside(loop.body)
    if position:
        emitter = Emitter.after(_statements(loop)[position - 1])
    else:
        emitter = Emitter.before(_first_after_buffers(loop))
    emitter.location = stage.block.location
    take_out(stage.block)
    emit_over(stage.block, region, context, emitter, keep_units=keep_units)


def _first_after_buffers(loop: tirx.ForOp) -> Operation:
    return next(op for op in loop.body.ops if not isinstance(op, tirx.AllocOp))


def _statements(loop: tirx.ForOp) -> list[Operation]:
    return [op for op in loop.body.ops if is_statement(op)]


def _position(loop: tirx.ForOp, index: int, first: int, last: int) -> int:
    position = {-1: last, -2: first}.get(index, index)
    if not first <= position <= last:
        remedy = f"Pass an index from {first} to {last}, -2 for the first of these or -1 for the last."
        raise ScheduleError(
            f"cannot put the block at index {index} of loop {loop.label}", loop, remedy=remedy
        )
    return position


def _number(access: Access, loop: tirx.ForOp) -> int:
    """Which statement of the loop has the access. A value belongs to the statement after it."""
    op = statement_of(access.op, loop.body)
    return sum(statement.is_before_in_block(op) for statement in _statements(loop) if statement is not op)


def _reads_of_results(stage: Stage, loop: tirx.ForOp) -> list[Access]:
    """The block must be the only writer of temporaries that are read under the loop alone."""
    reads: list[Access] = []
    for buffer in stage.facts.outputs:
        require_temporary(buffer, stage.scope, stage.block)
        stage.require_sole_writer(buffer)
        reads += stage.others(buffer)
    for read in reads:
        if not loop.is_ancestor(read.op):
            problem = f"needs every reader of {read} under loop {loop.label}, but {owner(read)} is not"
            raise ScheduleError(problem, read.op)
    if not reads:
        raise ScheduleError(
            f"finds no consumer of {describe(stage.block)} under loop {loop.label}", stage.block
        )
    return reads


@primitive(Primitives.compute_at, moves=True, lists_loops=True)
def compute_at(
    step: Step, block: stir.BlockOp, loop: tirx.ForOp | Mark, preserve_unit_loops: bool, index: int
) -> None:
    """Moves a producer into a loop of its consumers, where it computes what one iteration reads.

        for i in range(64): B[i] = ...            for i in range(8):
        for i, j in T.grid(8, 8):            ->       for ax0 in range(8): B[i * 8 + ax0] = ...
            C[i, j] = B[i * 8 + j]                    for j in range(8): C[i, j] = B[i * 8 + j]

    The block is the only writer of temporaries that are read under the loop alone, its results do not
    depend on what they held, and its inputs do not change on the way. Regions may overlap, and are then
    computed again. `index` is the place among the loop's statements: -1 the last possible, -2 the first.
    A producer of shared memory computes what all the threads and virtual threads around the loop read.
    """
    if isinstance(loop, Mark):
        if loop is Mark.INLINE:
            compute_inline(step, block)
        return
    stage = Stage(block)
    facts = stage.facts
    move = Relocation(stage, loop)
    reads = _reads_of_results(stage, loop)
    move.require_direction(loop, forward=True)
    domain = stage.domain(move.context)
    if step.checked:
        stage.require_axis_order(move.context, domain)
        _require_recomputable(stage, move, domain, reads)
        inputs = [access for access in stage.accesses if access.buffer not in facts.outputs]
        remedy = remedies.cache_read_first(block)
        require_none_precedes(
            inputs, move.passed, move.depth, "after the move the read may come second", remedy
        )
    region = _involved(stage, facts.writes, reads, loop, domain, complete=True)
    if all(map(is_shared, facts.outputs)):
        region = for_all_threads(region, stage.analysis.inside(loop.body), move.depth)
    position = _position(loop, index, 0, min(_number(read, loop) for read in reads))
    _place(stage, loop, region, position, preserve_unit_loops)


def _require_recomputable(stage: Stage, move: Relocation, domain: Image, reads: Sequence[Access]) -> None:
    block = stage.block
    if not starts_its_chains(stage, domain, move.context):
        read = stage.facts.self_reads[0]
        problem = (
            f"cannot compute {describe(block)} piece by piece, "
            f"as it may read values of {read} from before it ran"
        )
        remedy = (
            remedies.earlier("Do this step before decompose_reduction.", "decompose_reduction")
            if block.init is None
            else remedies.earlier(
                "Do this step while the block has its reduction loops to itself.", *remedies.MOVES
            )
        )
        raise ScheduleError(problem, read.op, remedy=remedy)
    if move.depth <= len(stage.analysis.inside(stage.scope.regions[0].block).loops):
        return
    # Within loops that both share, a reader might be using what an earlier iteration left.
    for read in reads:
        if not is_covered(read, move.depth):
            problem = (
                f"cannot prove that {owner(read)} reads only what {describe(block)} wrote in the same "
                "iteration"
            )
            raise ScheduleError(
                problem,
                read.op,
                remedy=remedies.earlier("Move the block before it joins other loops.", *remedies.MOVES),
            )


@primitive(Primitives.reverse_compute_at, moves=True, lists_loops=True)
def reverse_compute_at(
    step: Step, block: stir.BlockOp, loop: tirx.ForOp, preserve_unit_loops: bool, index: int
) -> None:
    """Moves a consumer into a loop of its producers, where it handles what one iteration wrote.

        for i, j in T.grid(8, 8):                 for i in range(8):
            B[i, j] = ...                    ->       for j in range(8): B[i, j] = ...
        for i, j in T.grid(8, 8):                     for ax0 in range(8): C[i, ax0] = B[i, ax0] + 1
            C[i, j] = B[i, j] + 1

    The same instances of the block run as before, each after the last write of everything it reads. A block
    that only overwrites its outputs may also run earlier, on partial results. `index` is as for `compute_at`.
    """
    stage = Stage(block)
    facts = stage.facts
    move = Relocation(stage, loop)
    writes = stage.analysis.writes_in([loop], {access.buffer for access in facts.inputs})
    move.require_direction(loop, forward=False)
    domain = stage.domain(move.context)
    ahead: list[Accessor] = []
    if step.checked:
        stage.require_axis_order(move.context, domain)
        ahead = move.ahead()
    region = _involved(stage, facts.inputs, writes, loop, domain, complete=False)
    carrying = [number for number, axis in enumerate(block.axes) if axis in facts.carrying]
    has_whole_chains = all(region.spans[number] is domain.spans[number] for number in carrying)
    repeatable = has_whole_chains and starts_its_chains(stage, domain, move.context)
    first = _number(writes[-1], loop) + 1 if writes else 0
    position = _position(loop, index, first, len(_statements(loop)))
    _place(stage, loop, region, position, preserve_unit_loops)
    if step.checked:
        _require_same_effect(Stage(block), move, loop, domain, ahead, repeatable=repeatable)


def _require_same_effect(
    moved: Stage,
    move: Relocation,
    loop: tirx.ForOp,
    domain: Image,
    ahead: list[Accessor],
    *,
    repeatable: bool,
) -> None:
    analysis = moved.analysis
    block = moved.block
    context = analysis.inside(move.container)
    reached = moved.domain(context)
    if not reached.includes(domain, context.facts):
        problem = (
            f"would leave out instances of {describe(block)} that read nothing which loop {loop.label} writes"
        )
        raise ScheduleError(problem, block, remedy=remedies.move_producer(block))
    earlier = [analysis.access(op) for op in ahead]
    own = moved.accesses
    if reached.once:
        moved.require_axis_order(context, reached)
    else:
        # An instance runs again whenever its inputs change, so its last run is right, if only that is seen.
        seen = any(a.buffer in moved.facts.outputs for a in analysis.accesses(move.target) if a not in own)
        if not repeatable or seen or not _tolerates_partial_inputs(moved, move.depth):
            problem = (
                f"would run instances of {describe(block)} more than once, before their inputs are complete"
            )
            raise ScheduleError(
                problem,
                block,
                remedy=(
                    remedies.other_loop("Choose a loop whose iterations hold all that an instance reads."),
                    remedies.move_producer(block),
                    "Leave the block where it is.",
                ),
            )
        earlier = [access for access in earlier if not (access.writes and loop.is_ancestor(access.op))]
    require_none_precedes(
        own,
        earlier,
        move.depth,
        "before the move it was the other way round",
        remedies.other_loop("Choose an outer loop."),
    )


def _tolerates_partial_inputs(moved: Stage, depth: int) -> bool:
    """It must read no undefined value, and no value may steer an index, a loop or a check."""
    steered = (tirx.WhileOp, tirx.AssertOp, tirx.CheckIndexOp, tirx.OpaqueOp)
    if any(isinstance(op, steered) for op in walk(moved.block)):
        return False
    for access in moved.accesses:
        if access.loaded([*access.indices, *(loop.stop for loop in access.loops)]):
            return False
        if access.buffer in moved.facts.outputs:
            continue
        changes = any(
            other.writes and access.shared_depth(other) > depth for other in moved.others(access.buffer)
        )
        if changes and not is_covered(access, depth):
            return False
    return True
