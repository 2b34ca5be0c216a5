"""The primitive that folds an elementwise block into the reduction before it."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from xtir.dialects import buffers, edits, scalar, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import Expr, Var, minimum, simplify_conditions
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import find, instantiate, remove_dead_code
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import Access
from xtir.passes.analysis.regions import image_within
from xtir.schedule.core.conflicts import owner, require_none_precedes
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.step import Step, primitive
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
    reduction, facts = source.block, source.facts
    own = [access for access in facts.accesses if access.buffer in facts.outputs]
    moving = any(
        axis.kind == "R" and axis.var in e.vars for axis in reduction.axes for a in own for e in a.indices
    )
    if reduction.init is None or moving or len({(a.buffer, a.op.exprs) for a in own}) != 1 or own[0].op.lanes:
        raise ScheduleError(
            f"needs {describe(reduction)} to be a reduction into one element, with an init", reduction
        )
    buffer = own[0].buffer
    require_temporary(buffer, stage.scope, reduction)
    for other in (a for a in source.others(buffer) if a.writes or not stage.block.is_ancestor(a.op)):
        problem = (
            f"needs {describe(stage.block)} to be the only other user of {other}, but {owner(other)} is one"
        )
        raise ScheduleError(problem, other.op, remedy="Move the block with reverse_compute_at instead.")
    reads = [access for access in stage.facts.accesses if access.buffer is buffer]
    if not reads or any(read.op.exprs != reads[0].op.exprs or read.op.lanes for read in reads):
        raise ScheduleError(
            f"needs {describe(stage.block)} to read one element of {name_of(buffer)}", stage.block
        )
    if all(read.op.parent is not stage.block.body for read in reads):
        problem = f"needs every instance of {describe(stage.block)} to read {name_of(buffer)}"
        raise ScheduleError(problem, reads[0].op, remedy="Move the reduction with compute_at instead.")
    return reads


def _bias(store: tirx.StoreOp, reads: list[Access], source: Stage) -> SSAValue | None:
    """The other term, if the epilogue only adds one to a sum."""
    total, updates, result = store.value.owner, source.facts.updates, reads[0].op.results[0]
    if updates and isinstance(total, Operation) and total.name == updates[0].combiner and "add" in total.name:
        if (
            len(reads) == 1
            and result.has_one_use()
            and result in total.operands
            and store.value.has_one_use()
        ):
            return total.operands[total.operands[0] is result]
    return None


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
    stage, source = Stage(epilogue_block), Stage(reduction_block)
    move = Relocation(stage, reduction_block)
    move.require_direction(reduction_block, forward=False)
    reads = _sole_result(source, stage)
    result = source.facts.writes[0]
    inverse = stage.facts.inverse(reads[0], result.op.exprs)
    require_solved(stage, inverse, reads[0], "reads")
    steps = source.domain(move.context)
    if step.checked:
        if not starts_its_chains(source, steps, move.context):
            problem = (
                f"needs the whole reduction of {describe(reduction_block)} to run before "
                f"{describe(epilogue_block)}"
            )
            raise ScheduleError(
                problem, reduction_block, remedy="Fuse the epilogue before it joins the reduction's loops."
            )
        _require_one_to_one(stage, source, move, reads[0])
    ahead = [op for op in move.ahead() if op.buffer is not result.buffer] if step.checked else []

    bias, old = _bias(store, reads, source), find(reduction_block, tirx.AccessOp)
    busy = any(a.buffer is store.buffer for a in (*move.passed, *stage.facts.self_reads))
    in_place = buffers.dtype_of(store.buffer) is buffers.dtype_of(result.buffer) and not busy
    if in_place and bias is not None and len(source.facts.writes) == 2:
        _start_from(bias, epilogue_block, store, inverse, result)
    else:
        ends = [(axis, span) for axis, span in zip(reduction_block.axes, steps.spans) if axis.kind == "R"]
        last = [axis.var.expr - minimum(*span.highs) for axis, span in ends]
        emitter = Emitter(reduction_block.body.add_op, store.location)
        emitter = emitter.guard(
            simplify_conditions(last, source.facts.analysis.inside(reduction_block.body).facts)
        )
        instantiate([*computation_of(epilogue_block.body, store), store], inverse, emitter)
    added = [op for op in find(reduction_block, tirx.AccessOp) if op not in old]
    finals = [op for op in added if op.buffer is result.buffer]
    output, place = store.buffer, [e.substitute(inverse) for e in store.exprs]
    remove(epilogue_block)
    if step.checked:
        after = scope_analysis(reduction_block)
        updates = [after.access(write.op) for write in source.facts.writes]
        remedy = "Fuse the epilogue before the reduction loops are reordered or shared."
        require_none_precedes(
            [after.access(op) for op in finals],
            updates,
            move.depth,
            "the epilogue would see a partial result",
            remedy,
        )
        early, late = [after.access(op) for op in added], [after.access(op) for op in ahead]
        require_none_precedes(
            early, late, move.depth, "before it was the other way round", "Keep the two blocks apart."
        )
    if in_place:
        for op in (op for op in find(reduction_block, tirx.AccessOp) if op.buffer is result.buffer):
            op.retarget(output, place)
        discard(result.buffer)
    simplify_body(reduction_block)


def _require_one_to_one(stage: Stage, source: Stage, move: Relocation, read: Access) -> None:
    """Each result must have one instance of the epilogue, and each instance a result."""
    context, domain = move.context, stage.domain(move.context)
    ends = (
        stage.analysis.access(read.op),
        source.accesses[source.facts.accesses.index(source.facts.writes[-1])],
    )
    wanted, made = (image_within(access.indices, access, context) for access in ends)
    facts = context.facts.assume(made.conditions if made is not None and not move.depth else ())
    matched = (
        wanted is not None
        and made is not None
        and wanted.includes(made, facts)
        and made.includes(wanted, facts)
    )
    if not matched or not domain.once or stage.facts.carrying or not source.domain(context).once:
        problem = (
            f"needs {describe(stage.block)} to have one independent instance for each result of "
            f"{describe(source.block)}"
        )
        raise ScheduleError(problem, stage.block, remedy="Move the block with reverse_compute_at instead.")


def _start_from(
    bias: SSAValue, epilogue: stir.BlockOp, store: tirx.StoreOp, inverse: dict[Var, Expr], result: Access
) -> None:
    assert isinstance(seed := result.op, tirx.StoreOp) and isinstance(total := store.value.owner, Operation)
    emitter = Emitter.before(seed)
    value = instantiate(computation_of(epilogue.body, store), inverse, emitter).get(bias, bias)
    if scalar.constant_value(seed.value) != 0:
        value = emitter.op(total.name, seed.value, value)
    edits.set_operand(seed, 1, value)
    assert (init := seed.parent_op()) is not None
    remove_dead_code(init)
