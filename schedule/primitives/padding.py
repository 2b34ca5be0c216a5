"""The primitives that pad a computation."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from xtir.dialects import buffers, scalar, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import ONE, ZERO, Expr, Var, simplify
from xtir.dialects.names import name_of
from xtir.dialects.rewriting import find, inline_view
from xtir.dialects.sched import Primitives
from xtir.passes.analysis.accesses import Access, is_temporary
from xtir.schedule.core.errors import ScheduleError, describe
from xtir.schedule.core.lookups import own_nest, whole_nest
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.primitives.checks.buffers import require_own_values, written_region
from xtir.schedule.primitives.checks.stages import Stage
from xtir.schedule.primitives.edits.buffers import (
    block_over,
    copy_block,
    declare,
    redirect,
    whole,
    without_views,
)
from xtir.schedule.primitives.edits.nests import emit_over

_KEEP_ZERO = ("extf", "truncf", "extsi", "extui", "trunci", "sitofp", "uitofp", "fptosi", "fptoui", "negf")


def _vanishes(value: SSAValue, axis: Var) -> bool:
    """Whether `value` is zero when every load that `axis` indexes gives zero."""
    op = value.owner
    if isinstance(op, tirx.LoadOp):
        return axis.expr in op.exprs
    if not isinstance(op, Operation) or not op.name.startswith("arith.") or not op.operands:
        return False
    name, zeros = op.name.removeprefix("arith."), [_vanishes(operand, axis) for operand in op.operands]
    if name == "mulf":  # zero times infinity is not zero
        finite = [
            (c := scalar.constant_value(operand)) is not None and math.isfinite(c) for operand in op.operands
        ]
        return any(zeros) and all(a or b for a, b in zip(zeros, finite))
    return (
        any(zeros) if name == "muli" else name in (*_KEEP_ZERO, "addf", "subf", "addi", "subi") and all(zeros)
    )


def _require_harmless(stage: Stage, axis: stir.Axis) -> None:
    """The new values of the axis must have elements of their own, or add nothing."""
    if all(axis.var.expr in write.op.exprs for write in stage.facts.writes):
        return
    updates = stage.facts.updates or []
    terms = [
        o
        for u in updates
        for op in u.chain
        for o in op.operands
        if o.owner is not u.load and o.owner not in u.chain
    ]
    sums = all(update.combiner in ("arith.addf", "arith.addi") for update in updates)
    if not updates or not sums or not all(_vanishes(term, axis.var) for term in terms):
        raise ScheduleError(
            f"would change the result of {describe(stage.block)}, "
            f"as zeros along {axis.name} are not neutral in it",
            stage.facts.writes[-1].op,
            remedy=(
                "Pad a reduce axis only in a sum of products whose factors it all indexes; "
                "split adds a predicate instead."
            ),
        )


def _own_loop(block: stir.BlockOp, axis: stir.Axis) -> tirx.ForOp:
    for loop in own_nest(block):
        alone = loop.value.has_one_use() and sum(loop.var in e.vars for e in block.exprs) == 1
        if alone and loop.is_canonical and axis[2:] == (ZERO, loop.stop, loop.var.expr):
            return loop
    problem = (
        f"needs axis {axis.name} of {describe(block)} to be bound to a loop of its own over its whole range"
    )
    raise ScheduleError(problem, block, remedy="Pad before splitting, fusing or moving the block.")


def _padded_axes(accesses: Sequence[Access], padded: Mapping[Var, stir.Axis]) -> dict[int, stir.Axis]:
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
                    remedy="Give the buffer the block's own axes with reindex first.",
                )
            found[number] = padded[axis]
    return found


def _has_room(
    buffer: SSAValue, stage: Stage, padded: Mapping[Var, stir.Axis], rounded: Mapping[Var, Expr]
) -> bool:
    """Whether a parameter is read in panels that cover the padding, and what is computed there is dropped."""
    indices = [a.op.exprs for a in stage.accesses if a.buffer is buffer]
    used = {v for own in indices for e in own for v in e.vars if v in padded}
    in_panels = any(call.vars & used for own in indices for e in own for call in e.calls())
    is_dropped = all(v.expr in write.op.exprs for v in used for write in stage.facts.writes)
    if not in_panels or not is_dropped or is_temporary(buffer) or buffer in stage.facts.outputs:
        return False
    facts = stage.nest_context.facts
    for axis in stage.block.axes:
        facts = facts.with_range(axis.var, axis.start, rounded[axis.var])
    return all(facts.proves_all(whole(buffers.shape_of(buffer)).contains(own)) for own in indices)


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
    for view in find(block, tirx.ViewOp)[::-1]:
        inline_view(view)
    for buffer in [op.buffer for op in find(block, tirx.AccessOp)]:
        if isinstance(buffer.owner, tirx.ViewOp | tirx.ReshapeOp):
            without_views(buffer)
    stage = Stage(block)
    context, statement = stage.nest_context, whole_nest(block)
    rounded = {a.var: simplify(a.stop.ceildiv(n) * n, context.facts) for a, n in zip(block.axes, padding)}
    padded = {axis.var: axis for axis in block.axes if rounded[axis.var] != axis.stop}
    loops = {axis: _own_loop(block, padded[axis]) for axis in padded}
    if padded and step.checked:
        steered = any(
            a.loaded(a.indices) or len(a.loops) > len(block.axes)
            for a in stage.facts.analysis.accesses(block)
        )
        if steered or any(
            find(block, kind)
            for kind in (tirx.AssertOp, tirx.CheckIndexOp, tirx.AllocOp, tirx.OpaqueAccessOp)
        ):
            raise ScheduleError(
                f"cannot pad {describe(block)}, which has loops, checks, "
                "buffers or loaded indices of its own",
                block,
            )
        for axis in padded.values():
            _require_harmless(stage, axis)

    before, after = Emitter.before(statement), Emitter.after(statement)
    for buffer in dict.fromkeys(a.buffer for a in (*stage.facts.inputs, *stage.facts.writes)):
        accesses = [access for access in stage.accesses if access.buffer is buffer]
        if _has_room(buffer, stage, padded, rounded) or not (axes := _padded_axes(accesses, padded)):
            continue
        old, name = buffers.shape_of(buffer), f"{name_of(buffer)}_pad"
        if not context.facts.proves_all(old[number] - axis.stop for number, axis in axes.items()):
            raise ScheduleError(f"cannot prove that the padded axes stay inside {name_of(buffer)}", block)
        shape = [rounded[axes[number].var] if number in axes else extent for number, extent in enumerate(old)]
        copy = declare(name, buffer, stage.scope, buffers.scope_of(buffer), shape)
        if buffer in stage.facts.outputs:
            require_own_values(block, accesses, len(context.loops))
            region = written_region(block, [access for access in accesses if access.writes], context)
            emit_over(
                copy_block(name, copy, buffer, block), region, context, after, keep_units=True, prefix="i"
            )
        else:
            fill, point, body = block_over(name, shape, block)
            inside = [axis.stop - 1 - point[number] for number, axis in axes.items()]
            body.add(tirx.StoreOp.get(_load_or_zero(buffer, point, inside, body), copy, point))
            emit_over(fill, whole(shape), context, before, keep_units=True, prefix="i")
        redirect(block, buffer, copy)
    for axis, loop in loops.items():
        loop.set_exprs([ZERO, rounded[axis], ONE])
    block.set_axes([axis._replace(stop=rounded[axis.var]) for axis in block.axes], block.predicate)


def _load_or_zero(buffer: SSAValue, point: Sequence[Expr], inside: Sequence[Expr], body: Emitter) -> SSAValue:
    dtype = buffers.dtype_of(buffer)
    branch = body.add(tirx.IfOp.get(body.test(inside), [dtype.value]))
    present, absent = body.into(branch.then_body), body.into(branch.else_body)
    present.add(tirx.YieldOp.get(present.value(tirx.LoadOp.get(buffer, point))))
    absent.add(tirx.YieldOp.get(absent.constant(0, dtype)))
    return branch.results[0]
