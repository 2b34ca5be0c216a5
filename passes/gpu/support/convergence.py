"""Takes an op that all threads must reach together out of the branches that only some of them take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard

from xdsl.ir import Block, Operation, SSAValue

from xtir.dialects import buffers, dtypes, edits, gpux, scalar, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.errors import XtirError
from xtir.dialects.index import ONE, ZERO, const
from xtir.dialects.index.expr import negate
from xtir.dialects.index.ranges import interval
from xtir.dialects.indexed import var
from xtir.dialects.rewriting import ancestors, canonicalize, erase, find, is_pure, move, replace_value
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.threads import LaunchNest, Variance, has_warps, is_bound
from xtir.passes.stir.lower_opaque_block import dissolve


def converge(op: tirx.OpaqueOp, kernel: LaunchNest) -> None:
    """What stands around `op` keeps its conditions. An allreduce takes nothing from the threads that join."""
    while True:
        variance = Variance(kernel.root, buffers.is_per_thread)
        around = [outer for outer in ancestors(op) if kernel.body.is_ancestor(outer)][::-1]
        if (divergent := next((outer for outer in around if variance.deciding(outer)), None)) is None:
            return
        if (block := next((outer for outer in around if isinstance(outer, stir.BlockOp)), None)) is not None:
            dissolve(block)
        elif isinstance(divergent, tirx.ForOp):
            _run_equally_long(divergent, kernel, variance)
        elif isinstance(divergent, tirx.IfOp) and not divergent.results:
            _push_down(divergent, op, variance)
        else:
            raise _refusal(divergent)


def is_uneven(op: Operation, variance: Variance) -> bool:
    """Whether it is a loop that threads may run a different number of times."""
    if isinstance(op, tirx.WhileOp):
        return bool(variance.of(op.header, op.body))
    return isinstance(op, tirx.ForOp) and not is_bound(op) and bool(variance.deciding(op))


def _is_for_whole_warps(op: Operation) -> TypeGuard[tirx.OpaqueOp]:
    if isinstance(op, gpux.ShuffleOp):
        return scalar.constant_value(op.operands[0]) in (-1, 0xFFFFFFFF)
    return isinstance(op, gpux.BarrierOp) and op.is_for_warp and has_warps()


def converge_explicit(kernel: LaunchNest) -> None:
    """Have all threads reach the barriers and the shuffles that the program has itself."""
    for op in find(kernel.root, tirx.OpaqueOp):
        if _is_for_whole_warps(op):
            # Warps need not wait for each other, so each may have a loop of its own length.
            variance = Variance(kernel.root, buffers.is_per_thread)
            if not any(is_uneven(outer, variance) or outer.results for outer in ancestors(op)):
                converge(op, kernel)
        elif isinstance(op, gpux.BarrierOp):
            converge(op, kernel)


def _refusal(at: Operation) -> XtirError:
    return XtirError(
        "the threads of a block must meet in here, but may run it a different number of times; "
        "give the loop a constant length and put a condition inside it, or use a local buffer",
        at,
    )


def _run_equally_long(loop: tirx.ForOp, kernel: LaunchNest, variance: Variance) -> None:
    canonicalize(loop)
    context, stop = Analysis(loop).at(loop), loop.stop
    if (most := context.facts.upper_bound(context.resolve(stop))) is not None:
        longest = const(most)
    else:
        bounds = interval(stop, {p.var: (ZERO, p.stop) for p in kernel.threads}, context.facts)
        if bounds is None or variance.of(*(variable.value for variable in bounds[1].vars)):
            raise _refusal(loop)
        longest = bounds[1]
    body = list(loop.body.ops)
    loop.set_exprs([ZERO, longest, ONE])
    move(body, Emitter(loop.body.add_op, loop.location).guard([stop - 1 - var(loop.value).expr]))


def _negation(condition: SSAValue, emitter: Emitter) -> SSAValue:
    if isinstance(test := condition.owner, tirx.TestOp):
        return emitter.test(negate(test.exprs))
    return emitter.op("arith.xori", condition, emitter.constant(1, dtypes.BOOL))


def _under(condition: SSAValue, ops: Sequence[Operation], emitter: Emitter) -> None:
    if ops := list(ops):
        move(ops, emitter.into(emitter.add(tirx.IfOp.get(condition)).then_body))


def _guard_body(body: Block, condition: SSAValue, owner: Operation) -> None:
    _under(condition, list(body.ops), Emitter(body.add_op, owner.location))


def _push_down(branch: tirx.IfOp, target: tirx.OpaqueOp, variance: Variance) -> None:
    """Replace a branch by branches around what comes before, in and after the statement with `target`."""
    emitter, condition = Emitter.before(branch), branch.condition
    if branch.else_body.first_op is not None:
        _under(_negation(condition, emitter), list(branch.else_body.ops), Emitter.after(branch))
        return
    ops = list(branch.then_body.ops)
    place = next(number for number, op in enumerate(ops) if op.is_ancestor(target))
    _keep_values(ops[:place], condition, emitter)
    move([statement := ops[place]], emitter)
    if statement is target:
        if isinstance(target, gpux.AllreduceOp):
            before, value = Emitter.before(target), target.operands[0]
            nothing = before.constant(scalar.neutral(target.combiner.data, t := dtypes.of(value.type)), t)
            edits.set_operand(target, 0, before.op("arith.select", condition, value, nothing))
    elif isinstance(statement, tirx.WhileOp) or statement.results:
        raise _refusal(statement)
    elif isinstance(statement, tirx.IfOp) and variance.deciding(statement):
        before = Emitter.before(statement)
        if statement.else_body.first_op is not None:
            otherwise = before.op("arith.andi", condition, _negation(statement.condition, before))
            _under(otherwise, list(statement.else_body.ops), emitter)
        edits.set_operand(statement, 0, before.op("arith.andi", condition, statement.condition))
    else:
        for region in statement.regions:
            _guard_body(region.block, condition, statement)
    _under(condition, ops[place + 1 :], emitter)
    erase(branch)


def _keep_values(ops: Sequence[Operation], condition: SSAValue, emitter: Emitter) -> None:
    """Emit `ops` under the condition, such that the values which later ops use stay in scope."""
    inside = lambda user: any(op.is_ancestor(user) for op in ops)  # noqa: E731
    if all(inside(use.operation) for op in ops for result in op.results for use in result.uses):
        return _under(condition, ops, emitter)
    run: list[Operation] = []
    for op in ops:
        if not op.results:
            run.append(op)
        elif is_pure(op) or isinstance(op, buffers.ShapeOp):
            move([op], emitter)
        else:
            holder, type = emitter.add(tirx.IfOp.get(condition, op.result_types)), op.results[0].type
            replace_value(op.results[0], holder.results[0])
            taken, other = emitter.into(holder.then_body), emitter.into(holder.else_body)
            move([*run, op], taken)
            taken.add(tirx.YieldOp.get(op.results[0]))
            zero = other.index(ZERO) if type == dtypes.INDEX else None
            other.add(tirx.YieldOp.get(zero or other.constant(0, dtypes.of(type), dtypes.lanes(type))))
            run = []
    return _under(condition, run, emitter)
