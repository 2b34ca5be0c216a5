"""The primitives that remove a temporary by computing its elements where they are used."""

from __future__ import annotations

from xdsl.ir import SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.buffers import shape_of
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import simplify_conditions
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import (
    enclosing,
    erase,
    find,
    instantiate,
    is_statement,
    replace_value,
    walk,
)
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import Access, Accessor
from xtir.passes.analysis.regions import covers, image_within
from xtir.schedule.core.conflicts import owner, require_none_precedes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import container_of, statement_of, statements_between
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks.buffers import require_temporary, require_transparent
from xtir.schedule.primitives.checks.stages import Relocation, Stage, require_solved, scope_analysis
from xtir.schedule.primitives.edits.bodies import computation_of, sole_store
from xtir.schedule.primitives.edits.buffers import discard, keep_bounds_checks
from xtir.schedule.primitives.edits.nests import remove, simplify_body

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


@primitive(Primitives.compute_inline, moves=True)
def compute_inline(step: Step, block: stir.BlockOp) -> None:
    """Computes a block's value wherever it is read, and removes the block and its buffer.

        B[i] = A[i] * 2
        C[i] = B[i + 1] + 1    ->    C[i] = A[i + 1] * 2 + 1

    The block is one store, the only one to a temporary, with indices that determine its axes. It has written
    every element that is read, and its inputs do not change until then. Arithmetic is never rearranged.
    """
    store = sole_store(block)
    stage, buffer = Stage(block), store.buffer
    require_temporary(buffer, stage.scope, block)
    require_transparent(buffer)
    stage.require_sole_writer(buffer)
    if stage.facts.self_reads:
        problem = f"cannot inline {describe(block)}, which reads the buffer that it writes"
        raise ScheduleError(problem, store, remedy="Move it with compute_at instead.")
    loads = [read.op for read in stage.others(buffer) if isinstance(read.op, tirx.LoadOp)]
    for load in (load for load in loads if load.lanes):
        raise ScheduleError(
            "cannot inline into a load of a vector", load, remedy="Write it as a T.vectorized loop."
        )
    reads = [
        stage.analysis.access(load)
        for load in [load for load in loads[::-1] if not _reuse_earlier_load(load)]
    ]
    own = stage.facts.writes[0]
    require_solved(stage, stage.facts.inverse(own, store.exprs), own, "writes")
    computation = computation_of(block.body, store)
    if len(reads) * len(walk(block)) > _MOST_INLINED_OPS:
        raise ScheduleError(
            f"would copy more than {_MOST_INLINED_OPS} ops",
            block,
            remedy="Move the block with compute_at instead.",
        )
    hazards = [_check_read(stage, store, read) if step.checked else ([], 0) for read in reads]

    inlined: list[list[tirx.LoadOp]] = []
    for read in reads:
        values = instantiate(computation, stage.facts.inverse(own, read.op.exprs), Emitter.before(read.op))
        inlined.append([v.owner for v in values.values() if isinstance(v.owner, tirx.LoadOp)])
        certain = [load for load in inlined[-1] if load.parent is read.op.parent]
        keep_bounds_checks(
            read, [pair for load in certain for pair in zip(load.exprs, shape_of(load.buffer))]
        )
        replace_value(read.op.results[0], values.get(store.value, store.value))
    consumers = list({enclosing(read.op, stir.BlockOp): None for read in reads})
    for read in reads:
        erase(read.op)
    if any(writes for writes, _ in hazards):
        after = scope_analysis(block)
        for (writes, depth), copies in zip(hazards, inlined):
            early, late = [after.access(op) for op in writes], [after.access(op) for op in copies]
            require_none_precedes(
                early,
                late,
                depth,
                "the block used the value from before that",
                "Copy that input with cache_read first.",
            )
    remove(block)
    discard(buffer)
    for consumer in filter(None, consumers):
        simplify_body(consumer)


def _check_read(stage: Stage, store: tirx.StoreOp, read: Access) -> tuple[list[Accessor], int]:
    """The writes to the block's inputs that must not come before the inlined loads, within so many loops."""
    write, container = stage.analysis.access(store), container_of(store, read.op)
    depth = write.shared_depth(read)
    if not read.facts.impossible and not covers(write, read, depth):
        raise ScheduleError(
            f"cannot prove that {describe(stage.block)} has just written all that {owner(read)} "
            f"reads of {read}",
            read.op,
            remedy="Keep the buffer, and move the block with compute_at.",
        )
    source, inputs = (
        statement_of(store, container),
        [access for access in stage.accesses if not access.writes],
    )
    buffers = {access.buffer for access in inputs}
    passed = stage.analysis.accesses(*statements_between(source, statement_of(read.op, container)))
    writes = [access for access in passed if access.writes and access.buffer in buffers]
    near = [access for access in writes if source.is_ancestor(access.op)]
    require_none_precedes(
        inputs, near, depth, "inlined, the read would come second", "Copy that input with cache_read first."
    )
    return [access.op for access in writes if access not in near], depth


def _last_producer(stage: Stage) -> tuple[stir.BlockOp, SSAValue]:
    position = stage.analysis.position
    writes = [
        w
        for read in stage.facts.inputs
        for w in stage.others(read.buffer)
        if w.writes and position[w.op] < position[stage.block]
    ]
    last = max(writes, key=lambda write: position[write.op], default=None)
    producer = None if last is None else enclosing(last.op, stir.BlockOp)
    if last is None or producer is None or producer is stage.scope:
        raise ScheduleError(f"finds no block that produces an input of {describe(stage.block)}", stage.block)
    return producer, last.buffer


@primitive(Primitives.reverse_compute_inline, moves=True)
def reverse_compute_inline(step: Step, block: stir.BlockOp) -> None:
    """Folds a block into the last block that produces an input of it, and removes the buffer between them.

        B[i] = A[i] * 2        ->    C[i] = A[i] * 2 + 1
        C[i] = B[i] + 1

    Both are one store. The block is the temporary's only reader, at one place whose indices determine its
    axes. The producer gets a predicate if it computed more than the block read.
    """
    store = sole_store(block)
    producer, buffer = _last_producer(Stage(block))
    produced = sole_store(producer)
    stage, source = Stage(block), Stage(producer)
    move = Relocation(stage, producer)
    move.require_direction(producer, forward=False)
    require_temporary(buffer, stage.scope, producer)
    for other in (access for access in stage.others(buffer) if access.op is not produced):
        problem = f"would remove {other}, which {owner(other)} {'writes' if other.writes else 'reads'} too"
        raise ScheduleError(problem, other.op, remedy="Move the block with reverse_compute_at instead.")
    reads = [access for access in stage.facts.accesses if access.buffer is buffer]
    if any(read.op.exprs != reads[0].op.exprs or read.op.lanes or read.writes for read in reads):
        problem = f"needs {describe(block)} to read one element of {name_of(buffer)}"
        raise ScheduleError(
            problem, reads[-1].op, remedy=f"Inline {describe(producer)} with compute_inline instead."
        )
    inverse = stage.facts.inverse(reads[0], produced.exprs)
    require_solved(stage, inverse, reads[0], "reads")
    domain = stage.domain(move.context)
    if step.checked:
        for side, image in ((stage, domain), (source, source.domain(move.context))):
            if side.facts.carrying or not image.once:
                problem = (
                    f"needs {describe(side.block)} to write each element once, "
                    "whatever the order of its instances"
                )
                raise ScheduleError(
                    problem, side.block, remedy="Move the block with reverse_compute_at instead."
                )
    ahead = [op for op in move.ahead() if op is not produced] if step.checked else []

    point = [inverse[axis.var] for axis in block.axes]
    same = [
        (mine.substitute(inverse) - theirs) * sign
        for mine, theirs in zip(reads[0].op.exprs, produced.exprs)
        for sign in (1, -1)
    ]
    bindings = {axis.var: axis.binding for axis in producer.axes}
    conditions = [condition.substitute(bindings) for condition in (*domain.contains(point), *same)]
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
        site, context = after.site(producer.body), after.inside(move.container)
        reached = image_within(site.simplified(point), site, context)
        if reached is None or not reached.includes(domain, context.facts):
            problem = (
                f"cannot prove that {describe(producer)} writes an element for every instance of the block"
            )
            raise ScheduleError(
                problem, producer, remedy=f"Inline {describe(producer)} with compute_inline instead."
            )
        early, late = [after.access(op) for op in added], [after.access(op) for op in ahead]
        require_none_precedes(
            early, late, move.depth, "before it was the other way round", "Keep the two blocks apart."
        )
    simplify_body(producer)
