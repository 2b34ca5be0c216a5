"""Replaces ops by their expansions."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from xtir.dialects.core import edits
from xtir.dialects.core.traits import HasExpansion
from xtir.dialects.kernels import function
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone, walk
from xtir.dialects.support.errors import XtirError

Keeps = Callable[[Operation], bool]
"""Whether an op stays although it has an expansion, as when there is an instruction for it."""

_DEEPEST_EXPANSION = 64


def _keeps_nothing(op: Operation) -> bool:
    return False


def _emit_expansion(op: HasExpansion) -> list[Operation]:
    """Put the expansion in the place of `op`, and return its ops."""
    emitted: list[Operation] = []
    before = Emitter.before(op)
    value = op.expand(Emitter(lambda new: emitted.append(before.add(new)), op.location))
    given = () if value is None else (value.type,)
    if given != tuple(op.result_types):
        raise XtirError(f"the expansion of {op.name} must give a value of the type of its result", op)
    for new in emitted:
        try:
            function.verify_op(new)
            function.check_supported_ops([new])
        except XtirError as error:
            raise XtirError(f"in the expansion of {op.name}: {error.message}", op) from None
    if value is not None:
        edits.replace_value(op.results[0], value)
    edits.erase(op)
    return [inner for new in emitted for inner in walk(new)]


def expand(op: Operation, keeps: Keeps = _keeps_nothing, depth: int = 0) -> None:
    """Replace `op` by its expansion if it has one, and so on for the ops of that."""
    if not isinstance(op, HasExpansion) or keeps(op):
        return
    if depth == _DEEPEST_EXPANSION:
        raise XtirError(f"the expansion of {op.name} does not come to an end", op)
    for inner in _emit_expansion(op):
        expand(inner, keeps, depth + 1)


def partly_expanded(source: FuncOp, keeps: Keeps = _keeps_nothing) -> FuncOp:
    """The function with its ops expanded. It is a copy, unless nothing changes."""
    if not any(isinstance(op, HasExpansion) and not keeps(op) for op in walk(source)):
        return source
    copy = clone(source)
    for op in walk(copy):
        expand(op, keeps)
    return copy


def expanded(source: FuncOp, keeps: Keeps = _keeps_nothing) -> FuncOp:
    """As `partly_expanded`, for what has to know every op: an executor, a back end or a printer."""
    result = partly_expanded(source, keeps)
    require_known(result)
    return result


def require_known(source: FuncOp) -> None:
    for op in walk(source.body.block):
        if not function.is_known(op):
            problem = f"xtir does not know {op.name}, and it has no expansion"
            raise XtirError(f"{problem}; lower it in a pass of your own", op)
