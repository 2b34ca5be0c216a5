"""How an operator runs on shards, from the index structure of its definition.

A guess comes from following one index through the loads. It is kept only if the definition, run on the
shards, gives the terms of the whole with each split index moved by the shard's offset.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from xtir.dialects.errors import XtirError
from xtir.dialects.index import ZERO, Expr, Facts, Var, simplify
from xtir.dialects.relax import sizes
from xtir.dialects.relax.stages import Tensor, Term, replaced
from xtir.dialects.relax.types import TensorType

if TYPE_CHECKING:
    from xtir.dialects.relax.operator import Applied, Operator


class Split(NamedTuple):
    """One way to divide an op among the ranks along a mesh axis."""

    operands: tuple[int | None, ...]
    results: tuple[int | None, ...]
    """The axis that is split of each, or None where each rank has all of it."""
    combiner: str | None = None
    """With this, the ranks hold partial results, which combine so."""
    local: Any = None
    """What the op needs to run on the shards: an operator's options, or a kernel's extents."""
    misfit: tuple[bool, int, int] | None = None
    """What does not divide, if anything: whether it is a result, its number, and its axis."""


def _loads(term: Any, seen: set[int]) -> Iterator[Term]:
    if isinstance(term, Term) and id(term) not in seen:
        seen.add(id(term))
        yield from [term] * (term.op == "load")
        for operand in term.args:
            yield from _loads(operand, seen)


def _indices(extents: Sequence[Expr]) -> list[Expr]:
    return [ZERO if size == 1 else Var().expr for size in extents]


def _follow(stage: Tensor, axis: int, axes: dict[Tensor, int]) -> None:
    """Note the axis of each tensor that moves with an axis of `stage`. Its steps count on from its axes."""
    if stage in axes:
        return
    axes[stage] = axis
    if stage.body is not None:
        at = _indices([*stage.shape, *stage.steps])
        for load in _loads(stage.body(*at), set()):
            source, *places = load.args
            moved = (n for n, p in enumerate(places) if isinstance(p, Expr) and p.vars & at[axis].vars)
            if (found := next((n for n in moved if source.shape[n] != 1), None)) is not None:
                _follow(source, found, axes)


def _peeled(stage: Tensor) -> tuple[Tensor, str] | None:
    """The reduction that a result is, perhaps converted or divided by its number of steps."""
    combiner, dtype = "", stage.dtype
    while stage.combiner is None and stage.body is not None and stage.scan is None:
        term = stage.body(*(at := _indices(stage.shape)))
        divisor = None
        if isinstance(term, Term) and term.op == "div" and not combiner:
            term, divisor = term.args
        if not isinstance(term, Term) or term.op != "load" or list(term.args[1:]) != at:
            return None
        stage = term.args[0]
        if divisor is not None:
            count = divisor.args[1] if isinstance(divisor, Term) and divisor.op == "Cast" else None
            if stage.combiner != "sum" or not isinstance(count, Expr) or count != math.prod(stage.steps):
                return None
            combiner = "avg"
    if stage.combiner is None or (stage.dtype is not dtype and not (dtype.is_float and stage.dtype.is_float)):
        return None
    return stage, combiner or stage.combiner


class _Proof:
    """Compares the stages of the whole with those of one shard, whose number is symbolic."""

    def __init__(self, whole: Applied, local: Applied, parts: int) -> None:
        self.operands, self.parts, self.part = dict(zip(whole.operands, local.operands)), parts, Var()
        self.proved: dict[tuple[Tensor, Tensor, bool], bool] = {}

    def offsets(self, whole: Sequence[Expr], local: Sequence[Expr]) -> list[Expr] | None:
        if len(whole) != len(local) or any(a not in (b, b * self.parts) for a, b in zip(whole, local)):
            return None
        return [ZERO if a == b else self.part.expr * b for a, b in zip(whole, local)]

    def stages(self, whole: Tensor, local: Tensor, partial: bool = False) -> bool:
        if whole.body is None or local.body is None:
            return self.operands.get(whole) is local
        if (key := (whole, local, partial)) not in self.proved:
            self.proved[key] = True  # a scan reads itself
            self.proved[key] = self._bodies(whole, local, partial)
        return self.proved[key]

    def _bodies(self, whole: Tensor, local: Tensor, partial: bool) -> bool:
        assert whole.body is not None and local.body is not None
        extents = [*local.shape, *local.steps]
        offsets = self.offsets([*whole.shape, *whole.steps], extents)
        if offsets is None or (whole.combiner, whole.dtype) != (local.combiner, local.dtype):
            return False
        if (whole.steps != local.steps) != partial or sum(offset != 0 for offset in offsets) > 1:
            return False
        facts = sizes.facts(*extents).with_range(self.part, ZERO, ZERO + self.parts)
        for index, extent in zip(at := _indices(extents), extents):
            facts = facts.with_range(next(iter(index.vars)), ZERO, extent) if index.terms else facts
        terms = whole.body(*map(Expr.__add__, at, offsets)), local.body(*at)
        return self._terms(*terms, facts, {})

    def _terms(self, a: Any, b: Any, facts: Facts, seen: dict[tuple[int, int], bool]) -> bool:
        if isinstance(a, Expr) or isinstance(b, Expr):
            return self._moved(a, b, ZERO, facts)
        if not isinstance(a, Term) or not isinstance(b, Term):
            return not isinstance(a, Term) and not isinstance(b, Term) and repr(a) == repr(b)
        if (key := (id(a), id(b))) not in seen:
            seen[key] = a.op == b.op and len(a.args) == len(b.args) and self._operands(a, b, facts, seen)
        return seen[key]

    def _operands(self, a: Term, b: Term, facts: Facts, seen: dict[tuple[int, int], bool]) -> bool:
        if a.op != "load":
            return all(self._terms(x, y, facts, seen) for x, y in zip(a.args, b.args))
        offsets = self.offsets(a.args[0].shape, b.args[0].shape)
        return (
            offsets is not None
            and all(
                self._terms(x, y, facts, seen) if offset == 0 else self._moved(x, y, offset, facts)
                for x, y, offset in zip(a.args[1:], b.args[1:], offsets)
            )
            and self.stages(a.args[0], b.args[0])
        )

    def _moved(self, a: Any, b: Any, offset: Expr, facts: Facts) -> bool:
        if not isinstance(a, Expr | int) or not isinstance(b, Expr | int):
            return False
        if (difference := simplify(ZERO + a, facts) - simplify(ZERO + b, facts) - offset) == 0:
            return True
        return facts.proves(difference) and facts.proves(-difference)


def _local_options(
    options: Mapping[str, Any], extent: Expr, axis: int, parts: int
) -> Iterator[dict[str, Any]]:
    """The options as they are, and then with one size divided: the extent of the result, or a count."""
    yield dict(options)
    for key, value in options.items():
        if isinstance(value, tuple) and value and isinstance(value[0], Expr):
            for n in sorted(range(len(value)), key=lambda n: n != axis):
                if value[n] == extent:
                    yield {**options, key: tuple(replaced(value, n, extent // parts))}
        elif type(value) is int and value > 0 and value % parts == 0 and "axis" not in key:
            yield {**options, key: value // parts}


def _scaled(value: Any, mapping: Mapping[Var, Expr]) -> Any:
    if isinstance(value, tuple):
        return tuple(_scaled(item, mapping) for item in value)
    return sizes.simplified(value.substitute(mapping)) if isinstance(value, Expr) else value


def _guesses(whole: Applied) -> Iterator[tuple[dict[Tensor, int], int, str | None]]:
    first = whole.results[0]
    for axis in (axis for axis, size in enumerate(first.shape) if size != 1):
        axes: dict[Tensor, int] = {}
        for result in (r for r in whole.results if r.ndim == first.ndim):
            _follow(result, axis, axes)
        for result in (r for r in whole.results if r.shape == first.shape[axis : axis + 1]):
            _follow(result, 0, axes)
        yield axes, axis, None
    if len(whole.results) == 1 and (peeled := _peeled(first)) is not None:
        stage, combiner = peeled
        for step in (step for step, size in enumerate(stage.steps) if size != 1):
            _follow(stage, stage.ndim + step, axes := {})
            yield axes, -1, combiner


def _holds(whole: Applied, local: Applied, guess: Split, parts: int) -> bool:
    proof = _Proof(whole, local, parts)
    if len(whole.results) != len(local.results) or any(
        (e.kept, e.other) not in [(own.kept, own.other) for own in whole.equalities] for e in local.equalities
    ):
        return False
    for a, b, axis in zip(whole.results, local.results, guess.results):
        if a.shape != tuple(size * parts if n == axis else size for n, size in enumerate(b.shape)):
            return False
    if guess.combiner is None:
        return all(map(proof.stages, whole.results, local.results))
    ours, theirs = _peeled(whole.results[0]), _peeled(local.results[0])
    return bool(ours and theirs and ours[1] == theirs[1] and proof.stages(ours[0], theirs[0], partial=True))


def _checked(
    operator: Operator,
    given: Sequence[TensorType],
    options: Mapping[str, Any],
    guess: Split,
    axis: int,
    parts: int,
) -> Split | None:
    """The proof takes each symbolic size to be a multiple of `parts`, which is more than a call needs."""
    results = operator.apply(given, options).results
    extent = ZERO if axis < 0 else results[0].shape[axis]
    cut = {extent, *(t.shape[n] for t, n in zip(given, guess.operands) if n is not None)}
    earlier = math.lcm(*(call.rhs.offset or 1 for size in cut for call in size.calls() if call.divides))
    multiples = {size: size.expr * (parts * earlier) for size in sizes.symbols(cut)}
    given = [TensorType.of(_scaled(t.shape, multiples), t.dtype) for t in given]
    whole = operator.apply(given, {key: _scaled(value, multiples) for key, value in options.items()})
    for is_result, tensors, axes in (
        (False, whole.operands, guess.operands),
        (True, whole.results, guess.results),
    ):
        for number, (tensor, n) in enumerate(zip(tensors, axes)):
            if n is not None and tensor.shape[n] % parts != 0:
                return guess._replace(misfit=(is_result, number, n))
    shards = [
        t if n is None else TensorType.of(replaced(t.shape, n, t.shape[n] // parts), t.dtype)
        for t, n in zip(given, guess.operands)
    ]
    for local in _local_options(options, extent, axis, parts):
        try:
            applied = operator.apply(shards, {key: _scaled(value, multiples) for key, value in local.items()})
        except XtirError:
            continue
        if _holds(whole, applied, guess, parts):
            return guess._replace(local=local)
    return None


_KNOWN: dict[Any, list[Split]] = {}
_MOST_KNOWN = 4096


def splits_of(
    operator: Operator, given: Sequence[TensorType], options: Mapping[str, Any], parts: int
) -> list[Split]:
    """The ways to run it on `parts` ranks. Those that need no communication come first."""
    given = [type.placed(None) for type in given]
    if (key := (operator, tuple(given), tuple(options.items()), parts)) not in _KNOWN:
        whole, found = operator.apply(given, options), list[Split]()
        for axes, axis, combiner in _guesses(whole):
            results = tuple(None if combiner else axes.get(result) for result in whole.results)
            guess = Split(tuple(map(axes.get, whole.operands)), results, combiner)
            found += filter(None, [_checked(operator, given, options, guess, axis, parts)])
        if len(_KNOWN) > _MOST_KNOWN:
            _KNOWN.clear()
        _KNOWN[key] = found
    return _KNOWN[key]


def matching(splits: Sequence[Split], axes: Sequence[int | None]) -> list[Split]:
    """Those that take each sharded operand as it is. One that is whole can be cut for free."""
    return [s for s in splits if all(axis in (None, own) for axis, own in zip(axes, s.operands))]
