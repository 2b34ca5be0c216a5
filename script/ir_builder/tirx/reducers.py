"""TVM's reductions across threads: `T.comm_reducer`, and the `T.tvm_thread_allreduce` in its scope."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xtir.dialects import gpux, tirx
from xtir.dialects.core.combiners import can_combine
from xtir.dialects.gpux import THREAD_AXES
from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.kernels.scalar import OPCODES, opcode_for
from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.attributes import plain
from xtir.script.ir_builder.base import IRBuilder, listed
from xtir.script.ir_builder.tirx.elements import BufferValue, masked_store
from xtir.script.ir_builder.tirx.expr import Operand, PrimExpr, Value, Var, cast, choice, convert, truth
from xtir.script.ir_builder.tirx.frames import HintFrame, SBlockFrame, lowering, thread_loops_around
from xtir.script.ir_builder.tirx.lowering import Lowering


class CommReducer:
    """A function that combines two lists of values in any order, and the list that changes nothing."""

    def __init__(self, combiner: Callable[..., Any], identity: Sequence[Operand]) -> None:
        if not callable(combiner):
            raise ScriptError("T.comm_reducer takes a lambda, and a list of the values that change nothing")
        self.combiner = combiner
        self.identity = [convert(value) for value in listed(identity)]

    def combined(self, left: Sequence[PrimExpr], right: Sequence[PrimExpr]) -> list[PrimExpr]:
        results = listed(self.combiner(*left, *right))
        if len(results) != len(left):
            raise ScriptError(f"the reducer must give {len(left)} values, but gives {len(results)}")
        return [cast(result, like.type) for result, like in zip(results, left)]

    def opcodes(self, values: Sequence[PrimExpr]) -> list[str] | None:
        """The op that combines each value, if all are combined apart, and as `gpux.allreduce` can."""
        left, right = ([Var("", value.type) for value in values] for _ in range(2))
        found: list[str] = []
        for result, x, y in zip(self.combined(left, right), left, right):
            op = result.op.removeprefix("logical_")
            if op not in OPCODES or set(map(id, result.args)) != {id(x), id(y)}:
                return None
            found.append(str(opcode_for(op, x.type)))
            if not can_combine(found[-1], x.type):
                return None
        return found


class ReduceScope(HintFrame):
    """`T.attr(reducer, "reduce_scope", 0)`."""

    def __init__(self, reducer: CommReducer) -> None:
        super().__init__({})
        self.reducer = reducer

    @property
    def has_effect(self) -> bool:
        return True


def _thread_loop(thread: Operand) -> tirx.ForOp | None:
    """The loop whose variable it is. TVM leaves a constant of an axis that has one thread."""
    index = lowering().index(thread)
    for frame in reversed(IRBuilder.current().frames):
        if isinstance(frame, SBlockFrame):
            index = frame.in_loop_terms(index)
    if not index.terms:
        return None
    for loop in thread_loops_around():
        if loop.axis in THREAD_AXES and loop.var.expr == index:
            return loop
    raise ScriptError("T.tvm_thread_allreduce ends with the variables of loops over threadIdx")


def _position(loops: Sequence[tirx.ForOp]) -> tuple[Expr, int]:
    """The number of a thread among those of `loops`, and how many they are."""
    position = ZERO
    count = 1
    for loop in sorted(loops, key=lambda loop: loop.axis):
        if loop.extent.terms:
            raise ScriptError("a reduction across threads needs a constant number of them")
        position += (loop.var.expr - loop.start) * count
        count *= loop.extent.offset
    return position, count


def _in_a_tree(reducer: CommReducer, values: list[PrimExpr], loops: list[tirx.ForOp]) -> list[PrimExpr]:
    """What no single op combines goes through shared memory, where half as many threads work in each step."""
    lower = lowering()
    emitter = lower.emitter
    member, members = _position(loops)
    axes = {loop.axis for loop in loops}
    others = {loop.axis: loop for loop in thread_loops_around() if loop.axis in set(THREAD_AXES) - axes}
    group, groups = _position(list(others.values()))
    shape = [const(groups), const(members)]
    scratch = [emitter.value(tirx.AllocOp.get("partials", value.type, shape, "shared")) for value in values]

    def read(place: Expr, at: Lowering) -> list[PrimExpr]:
        loads = [at.emitter.value(tirx.LoadOp.get(buffer, [group, place])) for buffer in scratch]
        return [Value(load, value.type) for load, value in zip(loads, values)]

    def write(results: list[PrimExpr], at: Lowering) -> None:
        for stored, buffer in zip([at.value(result) for result in results], scratch):
            at.emitter.add(tirx.StoreOp.get(stored, buffer, [group, member]))
        emitter.add(gpux.BarrierOp.get("shared"))

    write(values, lower)
    while members > 1:
        left = (members + 1) // 2
        step = lowering(emitter.guard([members - left - 1 - member]))
        write(reducer.combined(read(member, step), read(member + left, step)), step)
        members = left
    return read(ZERO, lower)


class Allreduce:
    """`T.tvm_thread_allreduce(n, *values, condition, *results, *threads)`, with n values and results."""

    def __init__(self, *arguments: Any, dtype: object = None) -> None:
        count = plain(arguments[0]) if arguments else 0
        if not isinstance(count, int) or not 0 < count <= (len(arguments) - 2) // 2:
            raise ScriptError(
                "T.tvm_thread_allreduce takes a number n, n values, a condition, n results and the threads"
            )
        self.values = [convert(value) for value in arguments[1 : count + 1]]
        self.condition = truth(arguments[count + 1])
        self.results = arguments[count + 2 : 2 * count + 2]
        self.threads = arguments[2 * count + 2 :]

    def emit(self) -> None:
        scope = IRBuilder.current().find(ReduceScope)
        if scope is None or len(scope.reducer.identity) != len(self.values):
            raise ScriptError(
                'T.tvm_thread_allreduce stands under T.attr(T.comm_reducer(...), "reduce_scope", 0), '
                "with a reducer of as many values"
            )
        if any(value.lanes for value in self.values):
            raise ScriptError("T.tvm_thread_allreduce combines scalars")
        values = self.values
        if self.condition.op != "const" or not self.condition.args[0]:
            pairs = zip(values, scope.reducer.identity)
            values = [
                choice("if_then_else", self.condition, value, cast(no, value.type)) for value, no in pairs
            ]
        loops = [loop for loop in dict.fromkeys(map(_thread_loop, self.threads)) if loop is not None]
        for result, total in zip(self.results, _totals(scope.reducer, values, loops)):
            masked_store(
                result[[0] * len(result.shape)] if isinstance(result, BufferValue) else result, total, None
            )


def _totals(reducer: CommReducer, values: list[PrimExpr], loops: list[tirx.ForOp]) -> list[PrimExpr]:
    opcodes = reducer.opcodes(values)
    if opcodes is None and loops:
        return _in_a_tree(reducer, values, loops)
    lower = lowering()
    totals = [lower.value(value) for value in values]
    if opcodes is not None and loops:
        axes = sorted({loop.axis for loop in loops})
        totals = [lower.emitter.value(gpux.AllreduceOp.get(*pair, axes)) for pair in zip(opcodes, totals)]
    return [Value(total, value.type) for total, value in zip(totals, values)]
