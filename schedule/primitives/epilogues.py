"""The primitive that folds an elementwise block into the reduction before it."""

from __future__ import annotations

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.index import Expr, Var, minimum, simplify_conditions
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find, instantiate, remove_dead_code
from xtir.dialects.sched import Primitives
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Access, Accessor, variables_in
from xtir.passes.analysis.images import Image
from xtir.passes.analysis.regions import image_within
from xtir.schedule.core.conflicts import owner, require_none_precedes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.checks.buffers import require_temporary, require_transparent
from xtir.schedule.primitives.checks.stages import (
    Relocation,
    Stage,
    require_solved,
    scope_analysis,
    starts_its_chains,
)
from xtir.schedule.primitives.edits.bodies import computation_of, sole_store
from xtir.schedule.primitives.edits.buffers import discard, without_views
from xtir.schedule.primitives.edits.nests import remove, simplify_body


def _sole_result(source: Stage, stage: Stage) -> list[Access]:
    """The epilogue's reads of the one element that an instance of the reduction works on."""
    reduction = source.block
    own = [access for access in source.facts.accesses if access.buffer in source.facts.outputs]
    steps = {axis.var for axis in reduction.axes if axis.kind == "R"}
    moves = any(steps & variables_in(access.indices) for access in own)
    places = {(access.buffer, access.op.exprs) for access in own}
    if reduction.init is None or moves or len(places) != 1 or own[0].op.lanes:
        raise ScheduleError(
            f"needs {describe(reduction)} to be a reduction into one element, with an init", reduction
        )
    buffer = own[0].buffer
    require_temporary(buffer, stage.scope, reduction)
    for other in source.others(buffer):
        if other.writes or not stage.block.is_ancestor(other.op):
            problem = (
                f"needs {describe(stage.block)} to be the only other user of {other}, but "
                f"{owner(other)} is one"
            )
            raise ScheduleError(problem, other.op, remedy=remedies.move(stage.block))
    reads = [access for access in stage.facts.accesses if access.buffer is buffer]
    if not reads or any(read.op.exprs != reads[0].op.exprs or read.op.lanes for read in reads):
        raise ScheduleError(
            f"needs {describe(stage.block)} to read one element of {name_of(buffer)}", stage.block
        )
    if all(read.op.parent is not stage.block.body for read in reads):
        problem = f"needs every instance of {describe(stage.block)} to read {name_of(buffer)}"
        raise ScheduleError(problem, reads[0].op, remedy=remedies.move_producer(stage.block))
    return reads


def _bias(store: tirx.StoreOp, reads: list[Access], source: Stage) -> SSAValue | None:
    """The other term, if the epilogue only adds one to a sum."""
    total = store.value.owner
    updates = source.facts.updates
    if not updates or not isinstance(total, arith.AddfOp | arith.AddiOp) or total.name != updates[0].combiner:
        return None
    result = reads[0].op.results[0]
    if len(reads) != 1 or result.get_user_of_unique_use() is not total or not store.value.has_one_use():
        return None
    return total.rhs if total.lhs is result else total.lhs


def _run_after_last_step(
    source: Stage, steps: Image, epilogue: stir.BlockOp, store: tirx.StoreOp, inverse: dict[Var, Expr]
) -> None:
    reduction = source.block
    is_last: list[Expr] = []
    for axis, span in zip(reduction.axes, steps.spans):
        if axis.kind == "R":
            is_last.append(axis.var.expr - minimum(*span.highs))
    facts = source.facts.analysis.inside(reduction.body).facts
    emitter = Emitter(reduction.body.add_op, store.location).guard(simplify_conditions(is_last, facts))
    instantiate([*computation_of(epilogue.body, store), store], inverse, emitter)


def _require_order_kept(source: Stage, added: list[tirx.AccessOp], ahead: list[Accessor], depth: int) -> None:
    """`added` are the epilogue's accesses in their new place, and `ahead` those that ran before them."""
    after = scope_analysis(source.block)
    result = source.facts.writes[0].buffer
    moved = [after.access(op) for op in added]
    finals = [access for access in moved if access.op.buffer is result]
    updates = [after.access(write.op) for write in source.facts.writes]
    remedy = remedies.earlier(
        "Fuse the epilogue before the reduction loops are reordered or shared.", *remedies.RESHAPES
    )
    require_none_precedes(finals, updates, depth, "the epilogue would see a partial result", remedy)
    earlier = [after.access(op) for op in ahead]
    require_none_precedes(
        moved, earlier, depth, "before it was the other way round", "Keep the two blocks apart."
    )


@primitive(Primitives.fuse_reduction_epilogue, moves=True)
def fuse_reduction_epilogue(step: Step, reduction_block: stir.BlockOp, epilogue_block: stir.BlockOp) -> None:
    """Folds an elementwise block into the reduction whose results it reads.

        with T.init(): S[i] = 0                with T.init(): C[i] = 0
        S[i] += A[i, k]                 ->     C[i] += A[i, k]
        C[i] = T.max(S[i], 0)                  if k == 7: C[i] = T.max(C[i], 0)

    A bias that is added to a sum becomes its starting value. Any other epilogue runs once, after the last
    step. The epilogue is one store, and the only reader of the reduction's temporary, one instance for each
    element. The temporary stays only if the output has another type or is also an input.
    """
    store = sole_store(epilogue_block)
    for buffer in stir.block_buffers(reduction_block, "writes"):
        require_transparent(without_views(buffer))
    stage = Stage(epilogue_block)
    source = Stage(reduction_block)
    move = Relocation(stage, reduction_block)
    move.require_direction(reduction_block, forward=False)
    reads = _sole_result(source, stage)
    result = source.facts.writes[0]
    inverse = stage.facts.inverse(reads[0], result.op.exprs)
    require_solved(stage, inverse, reads[0])
    steps = source.domain(move.context)
    ahead: list[Accessor] = []
    if step.checked:
        if not starts_its_chains(source, steps, move.context):
            problem = (
                f"needs the whole reduction of {describe(reduction_block)} to run before "
                f"{describe(epilogue_block)}"
            )
            remedy = remedies.earlier(
                "Fuse the epilogue before it joins the reduction's loops.", *remedies.MOVES
            )
            raise ScheduleError(problem, reduction_block, remedy=remedy)
        _require_one_to_one(stage, source, move, reads[0])
        ahead = [op for op in move.ahead() if op.buffer is not result.buffer]

    output = store.buffer
    place = [e.substitute(inverse) for e in store.exprs]
    is_busy = any(access.buffer is output for access in (*move.passed, *stage.facts.self_reads))
    in_place = buffers.dtype_of(output) is buffers.dtype_of(result.buffer) and not is_busy
    bias = _bias(store, reads, source)
    old = find(reduction_block, tirx.AccessOp)
    if in_place and bias is not None and len(source.facts.writes) == 2:
        _start_from(bias, epilogue_block, store, inverse, result)
    else:
        _run_after_last_step(source, steps, epilogue_block, store, inverse)
    added = [op for op in find(reduction_block, tirx.AccessOp) if op not in old]
    remove(epilogue_block)
    if step.checked:
        _require_order_kept(source, added, ahead, move.depth)
    if in_place:
        for op in find(reduction_block, tirx.AccessOp):
            if op.buffer is result.buffer:
                op.retarget(output, place)
        discard(result.buffer)
    simplify_body(reduction_block)


def _reads_all_results(read: Access, write: Access, move: Relocation) -> bool:
    """Whether the two touch the same elements in each pass through the region that holds both."""
    wanted = image_within(read.indices, read, move.context)
    made = image_within(write.indices, write, move.context)
    if wanted is None or made is None:
        return False
    facts = move.context.facts
    if not move.depth:
        facts = facts.assume(made.conditions)
    return wanted.includes(made, facts) and made.includes(wanted, facts)


def _require_one_to_one(stage: Stage, source: Stage, move: Relocation, read: Access) -> None:
    """Each result must have one instance of the epilogue, and each instance a result."""
    domain = stage.domain(move.context)
    write = source.analysis.access(source.facts.writes[-1].op)
    matched = _reads_all_results(stage.analysis.access(read.op), write, move)
    if not matched or not domain.once or stage.facts.carrying or not source.domain(move.context).once:
        problem = (
            f"needs {describe(stage.block)} to have one independent instance for each result of "
            f"{describe(source.block)}"
        )
        raise ScheduleError(problem, stage.block, remedy=remedies.move(stage.block))


def _start_from(
    bias: SSAValue, epilogue: stir.BlockOp, store: tirx.StoreOp, inverse: dict[Var, Expr], result: Access
) -> None:
    seed = result.op
    total = store.value.owner
    init = seed.parent_op()
    assert isinstance(seed, tirx.StoreOp) and isinstance(total, Operation) and init is not None
    emitter = Emitter.before(seed)
    value = instantiate(computation_of(epilogue.body, store), inverse, emitter).get(bias, bias)
    if scalar.constant_value(seed.value) != 0:
        value = emitter.op(total.name, seed.value, value)
    edits.set_operand(seed, 1, value)
    remove_dead_code(init)
