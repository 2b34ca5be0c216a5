"""Which 16-bit tensors of a graph are held in float32.

A 16-bit result that only operators read is not rounded, so a sum or a square between two of them cannot
overflow. This is decided on the graph, and not for each fused kernel, so that results do not depend on fusion
and the reference executor agrees with compiled code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from xdsl.ir import Attribute, Operation, SSAValue

from xtir.dialects.dtypes import DType
from xtir.dialects.index import Var
from xtir.dialects.relax import types
from xtir.dialects.relax.operator import OperatorOp
from xtir.dialects.relax.stages import Tensor, Term, accumulator, is_half
from xtir.dialects.relax.values import ItemOp, MatchCastOp
from xtir.dialects.rewriting import walk

_COMMUTES_WITH_ROUNDING = ("Cast", "Select", "if_then_else", "min", "max", "abs", "negative")


def widened(type: Attribute) -> Attribute:
    """`type` with float32 in the place of each 16-bit float."""
    return types.map_tensors(type, lambda leaf: leaf.holding(accumulator(leaf.dtype)))


def _float_dtypes(type: Attribute) -> set[DType]:
    tensors = [leaf for leaf in types.leaves(type) if isinstance(leaf, types.TensorType)]
    return {tensor.dtype for tensor in tensors if tensor.dtype.is_float}


def _has_halves(value: SSAValue) -> bool:
    return any(map(is_half, _float_dtypes(value.type)))


def _element(stage: Tensor) -> object:
    """The term of a stage at some place."""
    assert stage.body is not None
    count = stage.ndim + len(stage.steps)
    return stage.body(*(Var(f"i{number}").expr for number in range(count)))


def _parts(term: object) -> Iterator[Term]:
    """Each term in `term`, once."""
    pending = [term]
    seen: set[int] = set()
    while pending:
        part = pending.pop()
        if isinstance(part, Term) and id(part) not in seen:
            seen.add(id(part))
            pending += part.args
            yield part


def _loaded(term: object) -> list[Tensor]:
    return [part.args[0] for part in _parts(term) if part.op == "load"]


def _stages(op: OperatorOp) -> Iterator[tuple[Tensor, object]]:
    """Each stage of an operator's definition, with its term."""
    pending = list(op.applied().results)
    seen: set[Tensor] = set()
    while pending:
        stage = pending.pop()
        if stage.body is not None and stage not in seen:
            seen.add(stage)
            term = _element(stage)
            pending += _loaded(term)
            yield stage, term


def _only_picks(op: OperatorOp) -> bool:
    """Whether it only moves and chooses floats, so that rounding before it and after it are the same."""
    given = set[DType]().union(*map(_float_dtypes, op.operand_types))
    if given != _float_dtypes(op.result.type):
        return False
    for stage, term in _stages(op):
        if stage.combiner in ("sum", "prod"):
            return False
        for part in _parts(term):
            computes = part.op != "load" and part.op not in _COMMUTES_WITH_ROUNDING
            if computes and any(tensor.dtype.is_float for tensor in _loaded(part)):
                return False
    return True


def is_contraction(op: OperatorOp) -> bool:
    """Whether it sums products of two tensors."""
    for stage, term in _stages(op):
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
    ops = [op for op in walk(graph) if any(map(_has_halves, (*op.operands, *op.results)))]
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
        return _only_picks(op)
    return isinstance(op, MatchCastOp | ItemOp)
