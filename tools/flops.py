"""Counts the floating-point operations and the bytes of a function from its loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from xtir.dialects import stir, tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import var
from xtir.dialects.index import Expr, Var, const
from xtir.dialects.index.expr import product
from xtir.dialects.kernels import scalar
from xtir.dialects.kernels.rewriting import ancestors
from xtir.dialects.support import dtypes
from xtir.passes.analysis.accesses import Analysis, Context, Loop

_BINARY = ("addf", "subf", "mulf", "divf", "maximumf", "minimumf")
_COSTS = {
    **dict.fromkeys((f"arith.{name}" for name in _BINARY), 1),
    **dict.fromkeys(scalar.FUNCTIONS.values(), 1),
    "math.fma": 2,
}
_MOST_STEPS = 200_000
"""How many iterations of loops with dependent bounds are enumerated before the count is given up."""


class _Unknown(Exception):
    """The count depends on the data, or is too long to work out."""


class _Counter:
    def __init__(self) -> None:
        self.steps = 0

    def iterations(self, loops: Sequence[Loop], known: Mapping[Var, Expr]) -> int:
        if not loops:
            return 1
        loop, *inner = loops
        if not any(loop.var in other.extent.vars for other in inner):
            extent = loop.extent.substitute(known)
            if extent.vars:
                raise _Unknown
            return max(extent.offset, 0) * self.iterations(inner, known)
        start = loop.start.substitute(known)
        stop = loop.stop.substitute(known)
        self.steps += max(stop.offset - start.offset, 0) // loop.step
        if start.vars or stop.vars or self.steps > _MOST_STEPS:
            raise _Unknown
        values = range(start.offset, stop.offset, loop.step)
        return sum(self.iterations(inner, {**known, loop.var: const(value)}) for value in values)


def _cost(op: Operation) -> int:
    if isinstance(op, tirx.ReduceOp) and dtypes.of(op.results[0].type).is_float:
        return dtypes.lanes(op.operands[0].type) - 1
    cost = _COSTS.get(scalar.opcode(op), 0)
    if not cost:
        return 0
    return cost * max(dtypes.lanes(op.results[0].type), 1)


def sizes_in(original: FuncOp, scheduled: FuncOp, sizes: Mapping[Var, int]) -> dict[Var, int]:
    """The sizes of a scheduled function, as those of the one that it was made from."""
    return {var(a): sizes[var(b)] for a, b in zip(original.args, scheduled.args) if var(b) in sizes}


def _is_in_optional_loop(context: Context) -> bool:
    """Whether a loop around this place runs only for some data."""
    return any(not guard.exact and guard.depth < len(context.loops) for guard in context.guards)


def count_flops(function: FuncOp, sizes: Mapping[Var, int]) -> int | None:
    """Arithmetic and elementary functions count one each; None if the data decide how often a loop runs.

    Other conditions are taken to hold, and an init counts once for each element that it starts.
    """
    analysis = Analysis(function)
    known = {size: const(value) for size, value in sizes.items()}
    costs: dict[tuple[Loop, ...], int] = {}
    for op in function.walk():
        if cost := _cost(op):
            if _is_in_optional_loop(analysis.at(op)):
                return None
            loops = _repeating(analysis, op)
            costs[loops] = costs.get(loops, 0) + cost
    try:
        return sum(cost * _Counter().iterations(loops, known) for loops, cost in costs.items())
    except _Unknown:
        return None


def count_bytes(function: FuncOp, sizes: Mapping[Var, int]) -> dict[int, int]:
    """For the number of each argument: its bytes, or fewer if there are not so many accesses."""
    analysis = Analysis(function)
    known = {size: const(value) for size, value in sizes.items()}
    found: dict[int, int] = {}
    for argument in filter(buffers.is_buffer, function.args):
        elements = product(buffers.shape_of(argument)).substitute(known).offset
        certain = [a for a in analysis.accesses_to(argument) if not _is_in_optional_loop(a.context)]
        counts = (product(loop.extent for loop in access.loops) for access in certain)
        accesses = sum(count.substitute(known).constant or elements for count in counts)
        found[argument.index] = min(elements, accesses) * buffers.dtype_of(argument).bytes
    return found


def _repeating(analysis: Analysis, op: Operation) -> tuple[Loop, ...]:
    """The loops around `op`, less those of the reductions whose init it is in."""
    context = analysis.at(op)
    reduced: set[Var] = set()
    for parent in ancestors(op):
        if isinstance(parent, stir.InitOp):
            for condition in parent.conditions:
                reduced |= context.resolve(condition).vars
    return tuple(loop for loop in context.loops if loop.var not in reduced)
