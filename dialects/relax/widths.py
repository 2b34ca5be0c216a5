"""Which 16-bit tensors of a graph are held in float32.

A 16-bit result that only operators read is not rounded, so a sum or a square between two of them cannot
overflow. This is decided on the graph, and not for each fused kernel, so that results do not depend on fusion
and the reference executor agrees with compiled code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from xdsl.ir import Attribute, Operation, SSAValue

from xtir.dialects.index import Var
from xtir.dialects.kernels.rewriting import walk
from xtir.dialects.relax import types
from xtir.dialects.relax.operator import OperatorOp
from xtir.dialects.relax.stages import Applied, Tensor, Term, Value, accumulator, is_half, loads, parts
from xtir.dialects.relax.values import ItemOp, MatchCastOp
from xtir.dialects.support.dtypes import DType

_COMMUTES_WITH_ROUNDING = ("Cast", "Select", "if_then_else", "min", "max", "abs", "negative")


def widened(type: Attribute) -> Attribute:
    """`type` with float32 in the place of each 16-bit float."""
    return types.map_tensors(type, lambda leaf: leaf.holding(accumulator(leaf.dtype)))


def _float_dtypes(tensors: Iterable[Tensor]) -> set[DType]:
    return {tensor.dtype for tensor in tensors if tensor.dtype.is_float}


def _has_halves(value: SSAValue) -> bool:
    return any(is_half(tensor.dtype) for tensor in types.tensors(value.type))


def _loaded(term: Value) -> list[Tensor]:
    return [load.args[0] for load in loads(term)]


def _stages(applied: Applied) -> Iterator[tuple[Tensor, Value]]:
    """Each stage of an operator's definition, with its term at some place."""
    pending = list(applied.results)
    seen: set[Tensor] = set()
    while pending:
        stage = pending.pop()
        if stage.body is not None and stage not in seen:
            seen.add(stage)
            term = stage.body(*(Var().expr for _ in (*stage.shape, *stage.steps)))
            pending += _loaded(term)
            yield stage, term


@lru_cache(maxsize=1024)
def _only_picks(applied: Applied) -> bool:
    """Whether it only moves and chooses floats, so that rounding before it and after it are the same."""
    if _float_dtypes(applied.operands) != _float_dtypes(applied.results):
        return False
    for stage, term in _stages(applied):
        if stage.combiner in ("sum", "prod"):
            return False
        for part in parts(term):
            computes = part.op != "load" and part.op not in _COMMUTES_WITH_ROUNDING
            if computes and any(tensor.dtype.is_float for tensor in _loaded(part)):
                return False
    return True


def is_contraction(op: OperatorOp) -> bool:
    """Whether it sums products of two tensors."""
    for stage, term in _stages(op.applied()):
        if stage.combiner == "sum" and isinstance(term, Term) and term.op == "Mul":
            left, right = term.args
            if _loaded(left) != _loaded(right):
                return True
    return False


def _never(op: OperatorOp) -> bool:
    return False


def unrounded(
    graph: Operation,
    rounds_operands: Callable[[OperatorOp], bool] = _never,
    rounds_result: Callable[[OperatorOp], bool] = _never,
) -> set[SSAValue]:
    """The values of `graph` whose 16-bit floats are held in float32.

    A value is rounded if `astype` makes it, or if anything but an operator uses it: a return, a kernel or
    a call. So is what such a value only picks its elements from. Parameters and constants stay as they are.
    """
    everything = walk(graph)
    if not any(_has_halves(result) for op in everything for result in op.results):
        return set()
    ops = [op for op in everything if any(map(_has_halves, (*op.operands, *op.results)))]
    picking = {op for op in ops if _passes_on(op)}
    rounded: set[SSAValue] = set()
    for op in reversed(ops):
        if isinstance(op, OperatorOp):
            if op.OPERATOR.name == "astype" or rounds_result(op):
                rounded.add(op.result)
            if rounds_operands(op):
                rounded.update(op.operands)
        elif op not in picking:
            rounded.update(op.operands)
        if op in picking and op.results[0] in rounded:
            rounded.update(op.operands)

    found: set[SSAValue] = set()
    for op in ops:
        if op in picking:
            has_more_digits = not found.isdisjoint(op.operands)
        else:
            has_more_digits = isinstance(op, OperatorOp)
        if has_more_digits and _has_halves(op.results[0]) and op.results[0] not in rounded:
            found.add(op.results[0])
    return found


def _passes_on(op: Operation) -> bool:
    if isinstance(op, OperatorOp):
        return _only_picks(op.applied())
    return isinstance(op, MatchCastOp | ItemOp)
