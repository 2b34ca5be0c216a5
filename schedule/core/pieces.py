"""Schedules a long function piece by piece, as a strategy weighs each stage against all the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.index import Facts
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, erase, free_values, users, walk
from xtir.dialects.sched import SchedOp
from xtir.dialects.sched.handles import SBlockRV
from xtir.dialects.support import dtypes
from xtir.dialects.support.names import name_of, set_name
from xtir.passes.manager.module import PrimFunc
from xtir.schedule.core.schedule import Schedule
from xtir.schedule.core.state import Erased
from xtir.schedule.core.step import Referent
from xtir.schedule.core.trace import rebuilt

Strategy = Callable[[Schedule, list[SBlockRV]], None]

_LONGEST_WHOLE = 32
_SHORTEST_PIECE = 6
_LONGEST_PIECE = 12
"""In loop nests."""


def _start(func: PrimFunc) -> tuple[Schedule, list[SBlockRV]]:
    sch = Schedule(func)
    return sch, sch.get_child_blocks(sch.get_sblock("root"))


def _is_nest(op: Operation) -> bool:
    return any(isinstance(inner, stir.BlockOp) for inner in walk(op))


def _can_be_passed(value: SSAValue, facts: Facts) -> bool:
    """Whether a piece that gets `value` knows no more of it than the function does. A view could alias."""
    alloc = value.owner
    if isinstance(alloc, tirx.AllocOp):
        from_arguments = not any(isinstance(size.owner, Operation) for size in alloc.operands)
        return from_arguments and all(map(facts.evident, alloc.shape))
    is_number = not buffers.is_buffer(value) and value.type != dtypes.INDEX
    return is_number or isinstance(value.owner, arith.ConstantOp) or not isinstance(value.owner, Operation)


def _are_neighbours(nest: Operation, later: Operation) -> bool:
    following = nest.next_op
    while isinstance(following, tirx.AllocOp | arith.ConstantOp):
        following = following.next_op
    return following is later


def _cut(whole: FuncOp) -> list[list[Operation]] | None:
    """Runs of neighbouring nests. Each ends where the fewest buffers are passed on."""
    nests = [op for op in whole.body.ops if _is_nest(op)]
    if len(nests) <= _LONGEST_WHOLE or any(nest.results for nest in nests):
        return None
    facts = function.entry_facts(whole)
    used = [set(free_values(nest)) for nest in nests]
    if not all(_can_be_passed(value, facts) for value in set().union(*used)):
        return None

    def passed_on(start: int, end: int) -> int:
        return len(set().union(*used[start:end]) & set().union(*used[end : end + _LONGEST_PIECE]))

    runs: list[list[Operation]] = []
    start = 0
    while start < len(nests):
        limit = min(len(nests), start + _LONGEST_PIECE)
        latest = start + 1
        while latest < limit and _are_neighbours(nests[latest - 1], nests[latest]):
            latest += 1
        earliest = min(start + _SHORTEST_PIECE, latest)
        end = min(range(latest, earliest - 1, -1), key=partial(passed_on, start))
        runs.append(nests[start:end])
        start = end
    return runs


class _Piece:
    """A function of some nests. The buffers that they share with the rest are its parameters."""

    def __init__(self, whole: FuncOp, nests: Sequence[Operation], sizes: set[SSAValue]) -> None:
        self.nests = nests
        self.private: list[Operation] = []
        """The allocations that only these nests use."""
        inside = {op for nest in nests for op in walk(nest)}
        own: list[Operation] = []
        shared: list[SSAValue] = []
        for value in free_values(*nests):
            definition = value.owner
            if isinstance(definition, tirx.AllocOp) and inside.issuperset(users(value)):
                self.private.append(definition)
                own.append(definition)
            elif isinstance(definition, arith.ConstantOp):
                own.append(definition)
            elif value.type != dtypes.INDEX:
                shared.append(value)
        indices = [argument for argument in whole.args if argument.type == dtypes.INDEX]
        self.arguments = [*indices, *shared]
        self.function = FuncOp(whole.sym_name.data, ([value.type for value in self.arguments], []))
        values: dict[SSAValue, SSAValue] = dict(zip(self.arguments, self.function.args))
        for old, new in values.items():
            set_name(new, name_of(old))
        scalars = {values[index]: dtypes.of(dtypes.INDEX) for index in indices if index not in sizes}
        function.update_signature(self.function, scalars)

        self.copies: dict[Operation, Operation] = {}
        emitter = Emitter(self.function.body.block.add_op)
        for buffer in filter(buffers.is_buffer, shared):
            if any(extent.terms for extent in buffers.shape_of(buffer)):
                shape = tirx.AssumeShapeOp.make(buffers.shape_of(buffer), [buffer])
                emitter.add(clone(shape, values))
                shape.erase()
        for op in (*own, *nests):
            emitter.add(clone(op, values, self.copies))
        emitter.add(ReturnOp())

    def put_back(self, scheduled: FuncOp) -> dict[Operation, Operation]:
        """Replace the nests in the whole function. Returns what has become of the ops of `scheduled`."""
        values: dict[SSAValue, SSAValue] = dict(zip(scheduled.args, self.arguments))
        emitter = Emitter.before(self.nests[-1])
        copies: dict[Operation, Operation] = {}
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
    copies: dict[Operation, Operation] = {}
    whole = clone(sch.mod["main"].op, ops=copies)
    handle_of = {copies[sch.op_of(block)]: block.value for block in blocks}
    sizes = {size.value for size in function.sizes(whole)}
    steps: list[SchedOp] = []
    referents: dict[SSAValue, Referent | Erased] = {}
    for nests in _cut(whole) or ():
        piece = _Piece(whole, nests, sizes)
        part, own = _start(PrimFunc(piece.function))
        first = len(part.trace.ops)
        originals = [op for op in piece.copies if op in handle_of]
        handles = {block.value: handle_of[op] for block, op in zip(own, originals, strict=True)}
        strategy(part, own)
        steps += [rebuilt(op, handles) for op in part.trace.ops[first:]]
        placed = piece.put_back(part.mod["main"].op)
        for old, new in handles.items():
            referent = part._state.peek(old)
            if isinstance(referent, Operation):
                referents[new] = placed.get(referent, referent)
            elif referent is not None:
                referents[new] = referent
    sch._state.adopt(whole, steps, referents)
    return sch
