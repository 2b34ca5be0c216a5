"""Schedules a long function piece by piece, as a step takes time in proportion to its function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import buffers, dtypes, function, stir, tirx
from xtir.dialects.emitter import Emitter
from xtir.dialects.index import Facts
from xtir.dialects.names import name_of, set_name
from xtir.dialects.rewriting import clone, erase, free_values, walk
from xtir.dialects.sched import SchedOp
from xtir.dialects.sched.handles import SBlockRV
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.core.trace import rebuilt
from xtir.script.module import PrimFunc

Strategy = Callable[[Schedule, list[SBlockRV]], None]

_LONGEST_WHOLE = 32
_SHORTEST_PIECE, _LONGEST_PIECE = 6, 12
"""In loop nests."""


def _start(func: PrimFunc) -> tuple[Schedule, list[SBlockRV]]:
    sch = Schedule(func)
    return sch, sch.get_child_blocks(sch.get_sblock("root"))


def _is_nest(op: Operation) -> bool:
    return any(isinstance(inner, stir.BlockOp) for inner in walk(op))


def _can_be_passed(value: SSAValue, facts: Facts) -> bool:
    """Whether a piece that gets `value` knows no more of it than the function does. A view could alias."""
    if isinstance(alloc := value.owner, tirx.AllocOp):
        from_arguments = not any(isinstance(size.owner, Operation) for size in alloc.operands)
        return from_arguments and all(map(facts.evident, alloc.shape))
    is_number = not buffers.is_buffer(value) and value.type != dtypes.INDEX
    return is_number or isinstance(value.owner, arith.ConstantOp) or not isinstance(value.owner, Operation)


def _cut(whole: FuncOp) -> list[list[Operation]] | None:
    """Runs of neighbouring nests. Each ends where the fewest buffers are passed on."""
    nests, facts = [op for op in whole.body.ops if _is_nest(op)], function.entry_facts(whole)
    if len(nests) <= _LONGEST_WHOLE:
        return None
    used = [set(free_values(nest)) for nest in nests]
    if any(nest.results for nest in nests) or not all(_can_be_passed(v, facts) for v in set().union(*used)):
        return None

    def passed_on(start: int, end: int) -> int:
        return len(set().union(*used[start:end]) & set().union(*used[end : end + _LONGEST_PIECE]))

    runs, start = list[list[Operation]](), 0
    while start < len(nests):
        ends = [start + 1]
        while ends[-1] < min(len(nests), start + _LONGEST_PIECE):
            following = nests[ends[-1] - 1].next_op
            while isinstance(following, tirx.AllocOp | arith.ConstantOp):
                following = following.next_op
            if following is not nests[ends[-1]]:
                break
            ends.append(ends[-1] + 1)
        end = min(ends[_SHORTEST_PIECE - 1 :] or ends[-1:], key=lambda end: (passed_on(start, end), -end))
        runs.append(nests[start:end])
        start = end
    return runs


class _Piece:
    """A function of some nests. The buffers that they share with the rest are its parameters."""

    def __init__(self, whole: FuncOp, nests: Sequence[Operation], sizes: set[SSAValue]) -> None:
        inside = {op for nest in nests for op in walk(nest)}
        used = list({value: None for nest in nests for value in free_values(nest)})
        self.nests, self.copies = nests, dict[Operation, Operation]()
        self.private = [
            value.owner
            for value in used
            if isinstance(value.owner, tirx.AllocOp) and all(use.operation in inside for use in value.uses)
        ]
        own = [v.owner for v in used if v.owner in self.private or isinstance(v.owner, arith.ConstantOp)]
        shared = [value for value in used if value.type != dtypes.INDEX and value.owner not in own]
        self.arguments = [*(a for a in whole.args if a.type == dtypes.INDEX), *shared]
        self.function = FuncOp(whole.sym_name.data, ([value.type for value in self.arguments], []))
        values: dict[SSAValue, SSAValue] = dict(zip(self.arguments, self.function.args))
        for old, new in values.items():
            set_name(new, name_of(old))
        passed = [a for a in self.arguments if a.type == dtypes.INDEX and a not in sizes]
        function.update_signature(self.function, {values[a]: dtypes.of(dtypes.INDEX) for a in passed})
        self.function.body.block.add_op(end := ReturnOp())
        emitter = Emitter.before(end)
        for buffer in filter(buffers.is_buffer, shared):
            if any(extent.terms for extent in buffers.shape_of(buffer)):
                shape = tirx.AssumeShapeOp.make(buffers.shape_of(buffer), [buffer])
                emitter.add(clone(shape, values))
                shape.erase()
        for op in (*own, *nests):
            assert isinstance(op, Operation)
            emitter.add(clone(op, values, self.copies))

    def put_back(self, scheduled: FuncOp) -> dict[Operation, Operation]:
        """Replace the nests in the whole function. Returns what has become of the ops of `scheduled`."""
        values: dict[SSAValue, SSAValue] = dict(zip(scheduled.args, self.arguments))
        emitter, copies = Emitter.before(self.nests[-1]), dict[Operation, Operation]()
        for op in scheduled.body.ops:
            if not isinstance(op, tirx.AssumeShapeOp | ReturnOp):
                emitter.add(clone(op, values, copies))
        for op in (*self.nests, *self.private):
            erase(op)
        return copies


def schedule_in_pieces(func: PrimFunc, strategy: Strategy) -> Schedule:
    """Apply `strategy` to a schedule and its outermost blocks: once, or for each piece of a long function.

    The strategy must name no block and leave the parameters' layouts alone. Then the steps of the pieces, one
    after the other, are a trace of the whole function.
    """
    sch, blocks = _start(func)
    if _cut(func.op) is None:
        strategy(sch, blocks)
        return sch
    copies = dict[Operation, Operation]()
    whole = clone(sch.mod["main"].op, ops=copies)
    handle_of = {copies[sch.get(block)]: block.value for block in blocks}
    sizes = {size.value for size in function.sizes(whole)}
    steps, meanings = list[SchedOp](), dict[SSAValue, Any]()
    for nests in _cut(whole) or ():
        piece = _Piece(whole, nests, sizes)
        part, own = _start(PrimFunc(piece.function))
        first = len(part.trace.ops)
        originals = [op for op in piece.copies if op in handle_of]
        handles = {block.value: handle_of[op] for block, op in zip(own, originals, strict=True)}
        strategy(part, own)
        steps += [rebuilt(op, handles) for op in part.trace.ops[first:]]
        placed = piece.put_back(part.mod["main"].op)
        found: dict[SSAValue, Any] = {new: part._state.peek(old) for old, new in handles.items()}
        meanings |= {handle: placed.get(meaning, meaning) for handle, meaning in found.items()}
    sch._state.adopt(whole, steps, meanings)
    return sch
