"""Takes an op that all threads must reach together out of the branches that only some of them take."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from xtir.dialects import gpux, stir, tirx
from xtir.dialects.core import buffers, edits
from xtir.dialects.index import ONE, ZERO, Expr, const
from xtir.dialects.index.expr import negate
from xtir.dialects.index.ranges import interval
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import ancestors, canonicalize, erase, find, is_pure, move, replace_value
from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import XtirError
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.threads import LaunchNest, Variance, has_warps, is_bound
from xtir.passes.stir.lower_opaque_block import dissolve


def converge(op: gpux.GpuOp, kernel: LaunchNest) -> None:
    """What stands around `op` keeps its conditions. An allreduce takes nothing from the threads that join."""
    while True:
        variance = Variance(kernel.root, buffers.is_per_thread)
        around = [outer for outer in ancestors(op) if kernel.body.is_ancestor(outer)][::-1]
        divergent = [outer for outer in around if variance.deciding(outer)]
        if not divergent:
            return
        blocks = [outer for outer in around if isinstance(outer, stir.BlockOp)]
        outermost = divergent[0]
        if blocks:
            dissolve(blocks[0])
        elif isinstance(outermost, tirx.ForOp):
            _run_equally_long(outermost, kernel, variance)
        elif isinstance(outermost, tirx.IfOp) and not outermost.results:
            _push_down(outermost, op, variance)
        else:
            raise _refusal(outermost)


def is_uneven(op: Operation, variance: Variance) -> bool:
    """Whether it is a loop that threads may run a different number of times."""
    if isinstance(op, tirx.WhileOp):
        return bool(variance.of(op.header, op.body))
    return isinstance(op, tirx.ForOp) and not is_bound(op) and bool(variance.deciding(op))


def _is_for_whole_warps(op: Operation) -> bool:
    if isinstance(op, gpux.ShuffleOp):
        return scalar.constant_value(op.mask) in (-1, 0xFFFFFFFF)
    return isinstance(op, gpux.BarrierOp) and op.is_for_warp and has_warps()


def converge_explicit(kernel: LaunchNest) -> None:
    """Have all threads reach the barriers and the shuffles that the program has itself."""
    for op in find(kernel.root, gpux.GpuOp):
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


def _longest_run(loop: tirx.ForOp, kernel: LaunchNest, variance: Variance) -> Expr:
    """A number of iterations that is the same for all threads, and that none exceeds."""
    context = Analysis(loop).at(loop)
    most = context.facts.upper_bound(context.resolve(loop.stop))
    if most is not None:
        return const(most)
    ranges = {threads.var: (ZERO, threads.stop) for threads in kernel.threads}
    bounds = interval(loop.stop, ranges, context.facts)
    if bounds is None or variance.of(*(variable.value for variable in bounds[1].vars)):
        raise _refusal(loop)
    return bounds[1]


def _run_equally_long(loop: tirx.ForOp, kernel: LaunchNest, variance: Variance) -> None:
    canonicalize(loop)
    is_own_iteration = loop.stop - 1 - loop.var.expr
    body = list(loop.body.ops)
    loop.set_exprs([ZERO, _longest_run(loop, kernel, variance), ONE])
    move(body, Emitter(loop.body.add_op, loop.location).guard([is_own_iteration]))


def _negation(condition: SSAValue, emitter: Emitter) -> SSAValue:
    if isinstance(test := condition.owner, tirx.TestOp):
        return emitter.test(negate(test.exprs))
    return emitter.op("arith.xori", condition, emitter.constant(1, dtypes.BOOL))


def _move_under(condition: SSAValue, ops: Sequence[Operation], emitter: Emitter) -> None:
    if ops:
        branch = emitter.add(tirx.IfOp.get(condition))
        move(ops, emitter.into(branch.then_body))


def _push_down(branch: tirx.IfOp, target: gpux.GpuOp, variance: Variance) -> None:
    """Replace a branch by branches around what comes before, in and after the statement with `target`."""
    emitter = Emitter.before(branch)
    condition = branch.condition
    if branch.else_body.first_op is not None:
        _move_under(_negation(condition, emitter), list(branch.else_body.ops), Emitter.after(branch))
        return
    ops = list(branch.then_body.ops)
    place = next(number for number, op in enumerate(ops) if op.is_ancestor(target))
    statement = ops[place]
    _keep_values(ops[:place], condition, emitter)
    move([statement], emitter)
    if statement is not target:
        _guard_inside(statement, condition, variance, emitter)
    elif isinstance(target, gpux.AllreduceOp):
        _contribute_only_if(condition, target)
    _move_under(condition, ops[place + 1 :], emitter)
    erase(branch)


def _contribute_only_if(condition: SSAValue, allreduce: gpux.AllreduceOp) -> None:
    emitter = Emitter.before(allreduce)
    dtype = dtypes.of(allreduce.value.type)
    nothing = emitter.constant(scalar.neutral(allreduce.combiner.data, dtype), dtype)
    edits.set_operand(allreduce, 0, emitter.op("arith.select", condition, allreduce.value, nothing))


def _guard_inside(statement: Operation, condition: SSAValue, variance: Variance, after: Emitter) -> None:
    """Have a loop or a branch, which all threads now enter, do nothing unless `condition` holds."""
    if isinstance(statement, tirx.WhileOp) or statement.results:
        raise _refusal(statement)
    if isinstance(statement, tirx.IfOp) and variance.deciding(statement):
        before = Emitter.before(statement)
        if statement.else_body.first_op is not None:
            otherwise = before.op("arith.andi", condition, _negation(statement.condition, before))
            _move_under(otherwise, list(statement.else_body.ops), after)
        edits.set_operand(statement, 0, before.op("arith.andi", condition, statement.condition))
        return
    for region in statement.regions:
        _move_under(condition, list(region.block.ops), Emitter(region.block.add_op, statement.location))


def _keep_values(ops: Sequence[Operation], condition: SSAValue, emitter: Emitter) -> None:
    """Emit `ops` under the condition, such that the values which later ops use stay in scope."""
    users = [use.operation for op in ops for result in op.results for use in result.uses]
    if all(any(op.is_ancestor(user) for op in ops) for user in users):
        _move_under(condition, ops, emitter)
        return
    statements: list[Operation] = []
    for op in ops:
        if not op.results:
            statements.append(op)
        elif is_pure(op) or isinstance(op, buffers.ShapeOp):
            move([op], emitter)
        else:
            _yield_or_zero(condition, [*statements, op], emitter)
            statements = []
    _move_under(condition, statements, emitter)


def _yield_or_zero(condition: SSAValue, ops: Sequence[Operation], emitter: Emitter) -> None:
    """Put `ops` in a branch that gives the value of the last one, or zero if it is not taken."""
    (value,) = ops[-1].results
    branch = emitter.add(tirx.IfOp.get(condition, [value.type]))
    replace_value(value, branch.results[0])
    taken = emitter.into(branch.then_body)
    move(ops, taken)
    taken.add(tirx.YieldOp.get(value))
    otherwise = emitter.into(branch.else_body)
    if value.type == dtypes.INDEX:
        zero = otherwise.index(ZERO)
    else:
        zero = otherwise.constant(0, dtypes.of(value.type), dtypes.lanes(value.type))
    otherwise.add(tirx.YieldOp.get(zero))
