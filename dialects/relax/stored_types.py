"""What a definition may do with the types that are only stored: move their elements, or work on their codes.

A kernel holds such an element as its byte. `F.code(x[i])` gives that byte to compute with, and
`F.coded(byte)` makes an element of one.
"""

from __future__ import annotations

from collections.abc import Sequence

from xtir.dialects.index import Var
from xtir.dialects.relax.stages import Tensor, Term, Value, loads, only_stored
from xtir.dialects.support.dtypes import DType

_CHOICES = ("Select", "if_then_else")


def _check_computed(term: object) -> None:
    """A term that is computed with reads stored types by their codes alone."""
    pending = [term]
    seen: set[Term] = set()
    while pending:
        part = pending.pop()
        if not isinstance(part, Term) or part.op == "code" or part in seen:
            continue
        seen.add(part)
        if part.op == "load" and part.args[0].dtype.is_stored:
            raise only_stored(part.args[0].dtype)
        pending += part.args


def _check_moved(term: Value, dtype: DType) -> None:
    """An element of the stored type `dtype` is a copy, a number, or a choice among those."""
    if isinstance(term, int | float):
        return
    if not isinstance(term, Term):
        raise only_stored(dtype)
    if term.op in _CHOICES:
        condition, then, otherwise = term.args
        _check_computed(condition)
        _check_moved(then, dtype)
        _check_moved(otherwise, dtype)
    elif term.op == "Cast" and term.args[0] is dtype:
        _check_moved(term.args[1], dtype)
    elif term.op != "coded" and not (term.op == "load" and term.args[0].dtype is dtype):
        raise only_stored(dtype)


def check_no_arithmetic(results: Sequence[Tensor]) -> None:
    """Refuses a definition that computes with a stored type."""
    pending = list(results)
    seen: set[Tensor] = set()
    while pending:
        stage = pending.pop()
        if stage.body is None or stage in seen:
            continue
        seen.add(stage)
        term = stage.body(*(Var().expr for _ in (*stage.shape, *stage.steps)))
        pending += [load.args[0] for load in loads(term)]
        if not stage.dtype.is_stored:
            _check_computed(term)
        elif stage.combiner is None:
            _check_moved(term, stage.dtype)
        else:
            raise only_stored(stage.dtype)
