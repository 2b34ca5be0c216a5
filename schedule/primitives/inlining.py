"""The primitives that remove a temporary by computing its elements where they are used."""

from __future__ import annotations

from xdsl.ir import Block, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core.buffers import shape_of
from xtir.dialects.index import Expr, simplify_conditions
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import (
    enclosing,
    erase,
    find,
    instantiate,
    is_statement,
    replace_value,
    walk,
)
from xtir.dialects.sched import Primitives
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Access, Accessor, Analysis, users_of
from xtir.passes.analysis.images import Image
from xtir.passes.analysis.regions import covers, image_within
from xtir.schedule.core.conflicts import owner, require_none_precedes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import container_of, scope_of, statement_of, statements_between
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.checks.buffers import require_temporary, require_transparent
from xtir.schedule.primitives.checks.stages import Relocation, Stage, require_solved, scope_analysis
from xtir.schedule.primitives.edits.bodies import computation_of, sole_store
from xtir.schedule.primitives.edits.buffers import discard, keep_bounds_checks
from xtir.schedule.primitives.edits.nests import equalities, remove, simplify_body

_MOST_INLINED_OPS = 20_000


def _reuse_earlier_load(load: tirx.LoadOp) -> bool:
    """Replace a load by an equal one of the same statement, so that `x * x` computes x once."""
    earlier = load.prev_op
    while earlier is not None and not is_statement(earlier):
        if isinstance(earlier, tirx.LoadOp) and earlier.buffer is load.buffer and earlier.exprs == load.exprs:
            replace_value(load.value, earlier.value)
            erase(load)
            return True
        earlier = earlier.prev_op
    return False


def _distinct_reads(stage: Stage, buffer: SSAValue) -> list[Access]:
    """The loads of a buffer, from the last to the first, after equal ones have been merged."""
    loads = [read.op for read in stage.others(buffer) if isinstance(read.op, tirx.LoadOp)]
    for load in loads:
        if load.lanes:
            remedy = "Write it as a T.vectorized loop."
            raise ScheduleError("cannot inline into a load of a vector", load, remedy=remedy)
    kept = [load for load in reversed(loads) if not _reuse_earlier_load(load)]
    return [stage.analysis.access(load) for load in kept]


def _inline_into(read: Access, stage: Stage, store: tirx.StoreOp) -> list[tirx.LoadOp]:
    """Compute the value of a load just before it. Returns the new loads."""
    axes = stage.facts.inverse(stage.facts.writes[0], read.op.exprs)
    values = instantiate(computation_of(stage.block.body, store), axes, Emitter.before(read.op))
    loads = [value.owner for value in values.values() if isinstance(value.owner, tirx.LoadOp)]
    checked: list[tuple[Expr, Expr]] = []
    for load in loads:
        if load.parent is read.op.parent:
            checked += zip(load.exprs, shape_of(load.buffer))
    keep_bounds_checks(read, checked)
    replace_value(read.op.results[0], values.get(store.value, store.value))
    return loads


@primitive(Primitives.compute_inline, moves=True)
def compute_inline(step: Step, block: stir.BlockOp) -> None:
    """Computes a block's value wherever it is read, and removes the block and its buffer.

        B[i] = A[i] * 2
        C[i] = B[i + 1] + 1    ->    C[i] = A[i + 1] * 2 + 1

    The block is one store, the only one to a temporary, with indices that determine its axes. It has written
    every element that is read, and its inputs do not change until then. Arithmetic is never rearranged.
    """
    store = sole_store(block)
    buffer = store.buffer
    require_temporary(buffer, scope_of(block), block)
    step.claim(users_of(buffer))
    stage = Stage(block)
    require_transparent(buffer)
    stage.require_sole_writer(buffer)
    if stage.facts.self_reads:
        problem = f"cannot inline {describe(block)}, which reads the buffer that it writes"
        raise ScheduleError(problem, store, remedy=remedies.move(block))
    reads = _distinct_reads(stage, buffer)
    own = stage.facts.writes[0]
    require_solved(stage, stage.facts.inverse(own, store.exprs), own)
    if len(reads) * len(walk(block)) > _MOST_INLINED_OPS:
        remedy = remedies.move(block)
        raise ScheduleError(f"would copy more than {_MOST_INLINED_OPS} ops", block, remedy=remedy)
    hazards: list[tuple[list[Accessor], int]] = []
    if step.checked:
        hazards = [_check_read(stage, store, read) for read in reads]

    inlined = [_inline_into(read, stage, store) for read in reads]
    consumers = dict.fromkeys(enclosing(read.op, stir.BlockOp) for read in reads)
    for read in reads:
        erase(read.op)
    if any(writes for writes, _ in hazards):
        after = scope_analysis(block)
        for (writes, depth), loads in zip(hazards, inlined):
            early = [after.access(op) for op in writes]
            late = [after.access(op) for op in loads]
            remedy = remedies.cache_read_first(stage.block)
            require_none_precedes(early, late, depth, "the block used the value from before that", remedy)
    remove(block)
    discard(buffer)
    for consumer in consumers:
        if consumer is not None:
            simplify_body(consumer)


def _check_read(stage: Stage, store: tirx.StoreOp, read: Access) -> tuple[list[Accessor], int]:
    """The writes to the block's inputs that must not come before the inlined loads, within so many loops."""
    write = stage.analysis.access(store)
    depth = write.shared_depth(read)
    if not read.facts.impossible and not covers(write, read, depth):
        raise ScheduleError(
            f"cannot prove that {describe(stage.block)} has just written all that {owner(read)} "
            f"reads of {read}",
            read.op,
            remedy=remedies.move(stage.block),
        )
    container = container_of(store, read.op)
    source = statement_of(store, container)
    inputs = [access for access in stage.accesses if not access.writes]
    passed = statements_between(source, statement_of(read.op, container))
    writes = stage.analysis.writes_in(passed, {access.buffer for access in inputs})
    near = [access for access in writes if source.is_ancestor(access.op)]
    remedy = remedies.cache_read_first(stage.block)
    require_none_precedes(inputs, near, depth, "inlined, the read would come second", remedy)
    return [access.op for access in writes if access not in near], depth


def _last_producer(block: stir.BlockOp) -> tuple[stir.BlockOp, SSAValue]:
    stage = Stage(block)
    order = stage.analysis.position
    earlier: dict[Accessor, SSAValue] = {}
    for read in stage.facts.inputs:
        for user in users_of(read.buffer):
            if (
                isinstance(user, Accessor)
                and tirx.is_write(user)
                and user in order
                and order.precedes(user, block)
            ):
                earlier[user] = read.buffer
    if earlier:
        last = order.sorted(earlier)[-1]
        producer = enclosing(last, stir.BlockOp)
        if producer is not None and producer is not stage.scope:
            return producer, earlier[last]
    raise ScheduleError(f"finds no block that produces an input of {describe(block)}", block)


def _sole_reads(
    stage: Stage, producer: stir.BlockOp, produced: tirx.StoreOp, buffer: SSAValue
) -> list[Access]:
    """The block's reads of a temporary, which must be of one element, and all that uses it."""
    for other in stage.others(buffer):
        if other.op is not produced:
            problem = f"would remove {other}, which {owner(other)} {other.verb} too"
            raise ScheduleError(problem, other.op, remedy=remedies.move(stage.block))
    reads = [access for access in stage.facts.accesses if access.buffer is buffer]
    if any(read.op.exprs != reads[0].op.exprs or read.op.lanes or read.writes for read in reads):
        problem = f"needs {describe(stage.block)} to read one element of {name_of(buffer)}"
        remedy = remedies.inline(producer)
        raise ScheduleError(problem, reads[-1].op, remedy=remedy)
    return reads


def _require_independent_instances(stage: Stage, domain: Image) -> None:
    if stage.facts.carrying or not domain.once:
        problem = (
            f"needs {describe(stage.block)} to write each element once, whatever the order of its instances"
        )
        raise ScheduleError(problem, stage.block, remedy=remedies.move(stage.block))


def _require_all_instances(
    after: Analysis, producer: stir.BlockOp, point: list[Expr], domain: Image, container: Block
) -> None:
    """`point` has the axes of the block that is gone, in terms of those of the producer."""
    site = after.site(producer.body)
    context = after.inside(container)
    reached = image_within(site.simplified(point), site, context)
    if reached is None or not reached.includes(domain, context.facts):
        problem = f"cannot prove that {describe(producer)} writes an element for every instance of the block"
        raise ScheduleError(problem, producer, remedy=remedies.inline(producer))


@primitive(Primitives.reverse_compute_inline, moves=True)
def reverse_compute_inline(step: Step, block: stir.BlockOp) -> None:
    """Folds a block into the last block that produces an input of it, and removes the buffer between them.

        B[i] = A[i] * 2        ->    C[i] = A[i] * 2 + 1
        C[i] = B[i] + 1

    Both are one store. The block is the temporary's only reader, at one place whose indices determine its
    axes. The producer gets a predicate if it computed more than the block read.
    """
    store = sole_store(block)
    producer, buffer = _last_producer(block)
    (producer,) = step.claim([producer])
    produced = sole_store(producer)
    stage = Stage(block)
    source = Stage(producer)
    move = Relocation(stage, producer)
    move.require_direction(producer, forward=False)
    require_temporary(buffer, stage.scope, producer)
    reads = _sole_reads(stage, producer, produced, buffer)
    inverse = stage.facts.inverse(reads[0], produced.exprs)
    require_solved(stage, inverse, reads[0])
    domain = stage.domain(move.context)
    ahead: list[Accessor] = []
    if step.checked:
        _require_independent_instances(stage, domain)
        _require_independent_instances(source, source.domain(move.context))
        ahead = [op for op in move.ahead() if op is not produced]

    point = [inverse[axis.var] for axis in block.axes]
    is_read = equalities([index.substitute(inverse) for index in reads[0].op.exprs], produced.exprs)
    bindings = {axis.var: axis.binding for axis in producer.axes}
    conditions = [condition.substitute(bindings) for condition in (*domain.contains(point), *is_read)]
    facts = stage.analysis.at(producer).facts
    producer.set_axes(producer.axes, simplify_conditions([*producer.predicate, *conditions], facts))
    for read in reads:
        replace_value(read.op.results[0], produced.value)
        erase(read.op)
    old = set(find(producer, tirx.AccessOp))
    instantiate([*computation_of(block.body, store), store], inverse, Emitter.before(produced))
    added = [op for op in find(producer, tirx.AccessOp) if op not in old]
    remove(block)
    discard(buffer)
    if step.checked:
        after = scope_analysis(producer)
        _require_all_instances(after, producer, point, domain, move.container)
        early = [after.access(op) for op in added]
        late = [after.access(op) for op in ahead]
        require_none_precedes(
            early, late, move.depth, "before it was the other way round", "Keep the two blocks apart."
        )
    simplify_body(producer)
