"""The primitives that pad a computation."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import ONE, ZERO, Expr, Var, simplify
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import find, walk
from xtir.dialects.sched import Primitives
from xtir.dialects.support.names import name_of
from xtir.passes.analysis.accesses import Access, is_temporary, variables_in
from xtir.passes.analysis.reductions import Update
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import own_nest, whole_nest
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks import remedies
from xtir.schedule.primitives.checks.buffers import require_own_values, written_region
from xtir.schedule.primitives.checks.stages import Stage
from xtir.schedule.primitives.edits.bodies import inline_views
from xtir.schedule.primitives.edits.buffers import (
    block_over,
    copy_block,
    declare,
    redirect,
    whole,
    without_views,
)
from xtir.schedule.primitives.edits.nests import emit_over, has_own_loop

_KEEP_ZEROS = (
    "extf",
    "truncf",
    "extsi",
    "extui",
    "trunci",
    "sitofp",
    "uitofp",
    "fptosi",
    "fptoui",
    "negf",
    "addf",
    "subf",
    "addi",
    "subi",
)


def _is_finite_constant(value: SSAValue) -> bool:
    constant = scalar.constant_value(value)
    return constant is not None and math.isfinite(constant)


def _vanishes(value: SSAValue, axis: Var) -> bool:
    """Whether `value` is zero when every load that `axis` indexes gives zero."""
    op = value.owner
    if isinstance(op, tirx.LoadOp):
        return axis.expr in op.exprs
    if not isinstance(op, Operation) or not op.name.startswith("arith.") or not op.operands:
        return False
    name = op.name.removeprefix("arith.")
    zeros = [_vanishes(operand, axis) for operand in op.operands]
    if name == "mulf":  # zero times infinity is not zero
        return any(zeros) and all(
            zero or _is_finite_constant(operand) for zero, operand in zip(zeros, op.operands)
        )
    if name == "muli":
        return any(zeros)
    return name in _KEEP_ZEROS and all(zeros)


def _adds_nothing(update: Update, axis: Var) -> bool:
    if update.combiner not in ("arith.addf", "arith.addi"):
        return False
    operands = [operand for op in update.chain for operand in op.operands]
    terms = [operand for operand in operands if operand.owner not in (update.load, *update.chain)]
    return all(_vanishes(term, axis) for term in terms)


def _require_harmless(stage: Stage, axis: stir.Axis) -> None:
    """The new values of the axis must have elements of their own, or add nothing."""
    if all(axis.var.expr in write.op.exprs for write in stage.facts.writes):
        return
    updates = stage.facts.updates
    if not updates or not all(_adds_nothing(update, axis.var) for update in updates):
        raise ScheduleError(
            f"would change the result of {describe(stage.block)}, "
            f"as zeros along {axis.name} are not neutral in it",
            stage.facts.writes[-1].op,
            remedy=(
                *remedies.reindex_first(stage.block),
                "Pad a reduce axis only in a sum of products whose factors it all indexes; "
                "split adds a predicate instead.",
            ),
        )


def _require_straight_body(stage: Stage) -> None:
    block = stage.block
    accesses = stage.facts.analysis.accesses(block)
    is_steered = any(
        access.loaded(access.indices) or len(access.loops) > len(block.axes) for access in accesses
    )
    unwanted = (tirx.AssertOp, tirx.CheckIndexOp, tirx.AllocOp, tirx.OpaqueAccessOp)
    if is_steered or any(isinstance(op, unwanted) for op in walk(block)):
        problem = (
            f"cannot pad {describe(block)}, which has loops, checks, buffers or loaded indices of its own"
        )
        raise ScheduleError(problem, block)


def _own_loop(block: stir.BlockOp, axis: stir.Axis) -> tirx.ForOp:
    for loop in own_nest(block):
        if loop.is_canonical and has_own_loop(block, axis, loop):
            return loop
    problem = (
        f"needs axis {axis.name} of {describe(block)} to be bound to a loop of its own over its whole range"
    )
    raise ScheduleError(
        problem,
        block,
        remedy=remedies.earlier("Pad before splitting, fusing or moving the block.", *remedies.RESHAPES),
    )


def _padded_axes(
    block: stir.BlockOp, accesses: Sequence[Access], padded: Mapping[Var, stir.Axis]
) -> dict[int, stir.Axis]:
    """The padded axis that indexes each axis of one buffer."""
    found: dict[int, stir.Axis] = {}
    for number, indices in enumerate(zip(*(access.op.exprs for access in accesses))):
        if any(index.vars & padded.keys() for index in indices):
            axis = indices[0].atom
            if not isinstance(axis, Var) or any(index != indices[0] for index in indices):
                problem = (
                    f"needs axis {number} of {accesses[0]} to be indexed by one padded axis and nothing else"
                )
                raise ScheduleError(
                    problem,
                    accesses[-1].op,
                    remedy=remedies.reindex_first(block),
                )
            found[number] = padded[axis]
    return found


def _has_room(
    buffer: SSAValue, stage: Stage, padded: Mapping[Var, stir.Axis], rounded: Mapping[Var, Expr]
) -> bool:
    """Whether a parameter is read in panels that cover the padding, and what is computed there is dropped."""
    if is_temporary(buffer) or buffer in stage.facts.outputs:
        return False
    points = [access.op.exprs for access in stage.accesses if access.buffer is buffer]
    indices = list(itertools.chain(*points))
    used = variables_in(indices) & padded.keys()
    in_panels = any(call.vars & used for index in indices for call in index.calls())
    is_dropped = all(axis.expr in write.op.exprs for axis in used for write in stage.facts.writes)
    if not in_panels or not is_dropped:
        return False
    facts = stage.nest_context.facts
    for axis in stage.block.axes:
        facts = facts.with_range(axis.var, axis.start, rounded[axis.var])
    return all(facts.proves_all(whole(buffers.shape_of(buffer)).contains(point)) for point in points)


def _padded_copy(
    buffer: SSAValue, stage: Stage, axes: Mapping[int, stir.Axis], rounded: Mapping[Var, Expr]
) -> SSAValue:
    shape = list(buffers.shape_of(buffer))
    for number, axis in axes.items():
        if not stage.nest_context.facts.proves(shape[number] - axis.stop):
            raise ScheduleError(
                f"cannot prove that the padded axes stay inside {name_of(buffer)}", stage.block
            )
        shape[number] = rounded[axis.var]
    return declare(f"{name_of(buffer)}_pad", buffer, stage.scope, buffers.scope_of(buffer), shape)


@primitive(Primitives.pad_einsum, moves=True)
def pad_einsum(step: Step, block: stir.BlockOp, padding: list[int]) -> None:
    """Rounds each axis of a block up to a multiple of its `padding`, on padded copies of the buffers.

        for i, k in T.grid(5, 13):           A_pad = A, and zeros beyond k = 13
            C[i] += A[i, k] * X[k]     ->    X_pad = X, and zeros
                                             for i, k in T.grid(5, 16): C[i] += A_pad[i, k] * X_pad[k]

    A padded axis has a loop of its own and appears in indices alone. It either indexes every output, which
    is then copied back, or belongs to a sum to which zeros add nothing. A parameter that is read in panels,
    as `W[j // 16, k, j % 16]`, is used as it is if they cover the padding.
    """
    if len(padding) != len(block.axes) or min(padding, default=1) < 1:
        raise ScheduleError(
            f"needs a positive number for each of the {len(block.axes)} axes of {describe(block)}", block
        )
    inline_views(block)
    for buffer in [op.buffer for op in find(block, tirx.AccessOp)]:
        if isinstance(buffer.owner, tirx.ViewOp | tirx.ReshapeOp):
            without_views(buffer)
    stage = Stage(block)
    context = stage.nest_context
    rounded = {
        axis.var: simplify(axis.stop.ceildiv(n) * n, context.facts) for axis, n in zip(block.axes, padding)
    }
    padded = {axis.var: axis for axis in block.axes if rounded[axis.var] != axis.stop}
    loops = {variable: _own_loop(block, axis) for variable, axis in padded.items()}
    if padded and step.checked:
        _require_straight_body(stage)
        for axis in padded.values():
            _require_harmless(stage, axis)

    before = Emitter.before(whole_nest(block))
    after = Emitter.after(whole_nest(block))
    for buffer in dict.fromkeys(access.buffer for access in (*stage.facts.inputs, *stage.facts.writes)):
        if _has_room(buffer, stage, padded, rounded):
            continue
        accesses = [access for access in stage.accesses if access.buffer is buffer]
        axes = _padded_axes(block, accesses, padded)
        if not axes:
            continue
        copy = _padded_copy(buffer, stage, axes, rounded)
        name = f"{name_of(buffer)}_pad"
        if buffer in stage.facts.outputs:
            require_own_values(block, accesses, len(context.loops))
            region = written_region(block, [access for access in accesses if access.writes], context)
            emit_over(
                copy_block(name, copy, buffer, block), region, context, after, keep_units=True, prefix="i"
            )
        else:
            shape = buffers.shape_of(copy)
            fill, point, body = block_over(name, shape, block)
            inside = [axis.stop - 1 - point[number] for number, axis in axes.items()]
            body.add(tirx.StoreOp.get(_load_or_zero(buffer, point, inside, body), copy, point))
            emit_over(fill, whole(shape), context, before, keep_units=True, prefix="i")
        redirect(block, buffer, copy)
    for variable, loop in loops.items():
        loop.set_exprs([ZERO, rounded[variable], ONE])
    block.set_axes([axis._replace(stop=rounded[axis.var]) for axis in block.axes], block.predicate)


def _load_or_zero(buffer: SSAValue, point: Sequence[Expr], inside: Sequence[Expr], body: Emitter) -> SSAValue:
    dtype = buffers.dtype_of(buffer)
    branch = body.add(tirx.IfOp.get(body.test(inside), [dtype.value]))
    present = body.into(branch.then_body)
    present.add(tirx.YieldOp.get(present.value(tirx.LoadOp.get(buffer, point))))
    absent = body.into(branch.else_body)
    absent.add(tirx.YieldOp.get(absent.constant(0, dtype)))
    return branch.results[0]
