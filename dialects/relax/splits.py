"""How an operator runs on shards, from the index structure of its definition.

A guess comes from following one index through the loads. It is kept only if the definition, run on the
shards, gives the terms of the whole with each split index moved by the shard's offset.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from xtir.dialects.index import ZERO, Expr, Facts, Var, const, simplify
from xtir.dialects.relax import sizes
from xtir.dialects.relax.options import OperatorOptions, substituted
from xtir.dialects.relax.stages import Applied, Tensor, Term, Value, loads, replaced
from xtir.dialects.relax.types import TensorType
from xtir.dialects.support.errors import XtirError

Apply = Callable[[Sequence[TensorType], OperatorOptions], Applied]
"""Runs the definition of one operator."""


class Misfit(NamedTuple):
    """An axis of an operand or a result whose extent does not divide."""

    is_result: bool
    number: int
    axis: int


class Split(NamedTuple):
    """One way to divide an op among the ranks along a mesh axis."""

    operands: tuple[int | None, ...]
    results: tuple[int | None, ...]
    """The axis that is split of each, or None where each rank has all of it."""
    combiner: str | None = None
    """With this, the ranks hold partial results, which combine so."""
    options: OperatorOptions | None = None
    """Those of an operator on the shards."""
    dimension: int = 0
    """The one of a kernel that becomes shorter."""
    misfit: Misfit | None = None


def _indices(extents: Sequence[Expr]) -> list[Expr]:
    return [ZERO if size == 1 else Var().expr for size in extents]


def _follow(stage: Tensor, axis: int, axes: dict[Tensor, int]) -> None:
    """Note the axis of each tensor that moves with an axis of `stage`. Its steps count on from its axes."""
    if stage in axes:
        return
    axes[stage] = axis
    if stage.body is None:
        return
    at = _indices([*stage.shape, *stage.steps])
    for load in loads(stage.body(*at)):
        source, *places = load.args
        for number, place in enumerate(places):
            if isinstance(place, Expr) and place.vars & at[axis].vars and source.shape[number] != 1:
                _follow(source, number, axes)
                break


def _is_count_of(divisor: Value, stage: Tensor) -> bool:
    """Whether it is the number of terms in the sum that `stage` is."""
    if stage.combiner != "sum" or not isinstance(divisor, Term) or divisor.op != "Cast":
        return False
    count = divisor.args[1]
    return isinstance(count, Expr) and count == math.prod(stage.steps)


def _peeled(stage: Tensor) -> tuple[Tensor, str] | None:
    """The reduction that a result is, perhaps converted or divided by its number of steps."""
    is_average = False
    dtype = stage.dtype
    while stage.combiner is None and stage.body is not None and stage.scan is None:
        at = _indices(stage.shape)
        term = stage.body(*at)
        divisor = None
        if isinstance(term, Term) and term.op == "div" and not is_average:
            term, divisor = term.args
        if not isinstance(term, Term) or term.op != "load" or list(term.args[1:]) != at:
            return None
        stage = term.args[0]
        if divisor is not None:
            if not _is_count_of(divisor, stage):
                return None
            is_average = True
    keeps_kind = stage.dtype is dtype or (dtype.is_float and stage.dtype.is_float)
    if stage.combiner is None or not keeps_kind:
        return None
    return stage, "avg" if is_average else stage.combiner


def _is_moved(a: object, b: object, offset: Expr, facts: Facts) -> bool:
    if not isinstance(a, Expr | int) or not isinstance(b, Expr | int):
        return False
    return facts.proves_equal(simplify(const(a), facts), simplify(const(b), facts) + offset)


_Compared = dict[tuple[Term, Term], bool]


class _Proof:
    """Compares the stages of the whole with those of one shard, whose number is symbolic."""

    def __init__(self, whole: Applied, local: Applied, parts: int) -> None:
        self.operands = dict(zip(whole.operands, local.operands))
        self.parts = parts
        self.part = Var()
        self.proved: dict[tuple[Tensor, Tensor, bool], bool] = {}

    def offsets(self, whole: Sequence[Expr], local: Sequence[Expr]) -> list[Expr] | None:
        if len(whole) != len(local) or any(a not in (b, b * self.parts) for a, b in zip(whole, local)):
            return None
        return [ZERO if a == b else self.part.expr * b for a, b in zip(whole, local)]

    def stages(self, whole: Tensor, local: Tensor, partial: bool = False) -> bool:
        if whole.body is None or local.body is None:
            return self.operands.get(whole) is local
        key = (whole, local, partial)
        if key not in self.proved:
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
        facts = sizes.facts(*extents).with_range(self.part, ZERO, const(self.parts))
        at = _indices(extents)
        for index, extent in zip(at, extents):
            if isinstance(index.atom, Var):
                facts = facts.with_range(index.atom, ZERO, extent)
        moved = [index + offset for index, offset in zip(at, offsets)]
        return self._terms(whole.body(*moved), local.body(*at), facts, {})

    def _terms(self, a: object, b: object, facts: Facts, seen: _Compared) -> bool:
        if isinstance(a, Expr) or isinstance(b, Expr):
            return _is_moved(a, b, ZERO, facts)
        if not isinstance(a, Term) or not isinstance(b, Term):
            return not isinstance(a, Term) and not isinstance(b, Term) and repr(a) == repr(b)
        if (a, b) not in seen:
            seen[a, b] = a.op == b.op and len(a.args) == len(b.args) and self._operands(a, b, facts, seen)
        return seen[a, b]

    def _operands(self, a: Term, b: Term, facts: Facts, seen: _Compared) -> bool:
        if a.op != "load":
            return all(self._terms(x, y, facts, seen) for x, y in zip(a.args, b.args))
        offsets = self.offsets(a.args[0].shape, b.args[0].shape)
        if offsets is None:
            return False
        for x, y, offset in zip(a.args[1:], b.args[1:], offsets):
            agrees = self._terms(x, y, facts, seen) if offset == 0 else _is_moved(x, y, offset, facts)
            if not agrees:
                return False
        return self.stages(a.args[0], b.args[0])


def _local_options(
    options: OperatorOptions, extent: Expr, axis: int, parts: int
) -> Iterator[OperatorOptions]:
    """The options as they are, and then with one size divided: the extent of the result, or a count."""
    yield dict(options)
    for key, value in options.items():
        if isinstance(value, tuple) and value and isinstance(value[0], Expr):
            for n in sorted(range(len(value)), key=lambda n: n != axis):
                if value[n] == extent:
                    yield {**options, key: tuple(replaced(value, n, extent // parts))}
        elif type(value) is int and value > 0 and value % parts == 0 and "axis" not in key:
            yield {**options, key: value // parts}


def _guesses(whole: Applied) -> Iterator[tuple[Split, int]]:
    """Each with the axis of the first result that it splits, or -1 if it splits a reduction."""
    first = whole.results[0]
    for axis, size in enumerate(first.shape):
        if size == 1:
            continue
        axes: dict[Tensor, int] = {}
        for result in whole.results:
            if result.ndim == first.ndim:
                _follow(result, axis, axes)
        for result in whole.results:
            if result.shape == (size,):
                _follow(result, 0, axes)
        yield Split(tuple(map(axes.get, whole.operands)), tuple(map(axes.get, whole.results))), axis
    peeled = _peeled(first)
    if len(whole.results) > 1 or peeled is None:
        return
    stage, combiner = peeled
    for step, size in enumerate(stage.steps):
        if size != 1:
            axes = {}
            _follow(stage, stage.ndim + step, axes)
            yield Split(tuple(map(axes.get, whole.operands)), (None,), combiner), -1


def _holds(whole: Applied, local: Applied, guess: Split, parts: int) -> bool:
    checked = {(equality.kept, equality.other) for equality in whole.equalities}
    needed = {(equality.kept, equality.other) for equality in local.equalities}
    if len(whole.results) != len(local.results) or not needed <= checked:
        return False
    for a, b, axis in zip(whole.results, local.results, guess.results):
        if a.shape != tuple(size * parts if n == axis else size for n, size in enumerate(b.shape)):
            return False
    proof = _Proof(whole, local, parts)
    if guess.combiner is None:
        return all(map(proof.stages, whole.results, local.results))
    ours = _peeled(whole.results[0])
    theirs = _peeled(local.results[0])
    if ours is None or theirs is None or ours[1] != theirs[1]:
        return False
    return proof.stages(ours[0], theirs[0], partial=True)


def _misfit(whole: Applied, guess: Split, parts: int) -> Misfit | None:
    sides = {False: zip(whole.operands, guess.operands), True: zip(whole.results, guess.results)}
    for is_result, tensors in sides.items():
        for number, (tensor, axis) in enumerate(tensors):
            if axis is not None and tensor.shape[axis] % parts != 0:
                return Misfit(is_result, number, axis)
    return None


def cut(type: TensorType, axis: int | None, parts: int) -> TensorType:
    """The type of one of equal parts along an axis."""
    if axis is None:
        return type
    return TensorType.of(replaced(type.shape, axis, type.shape[axis] // parts), type.dtype, type.device)


def _checked(
    apply: Apply, given: Sequence[TensorType], options: OperatorOptions, guess: Split, axis: int, parts: int
) -> Split | None:
    """The proof takes each symbolic size to be a multiple of `parts`, which is more than a call needs."""
    extent = ZERO if axis < 0 else apply(given, options).results[0].shape[axis]
    extents = {extent, *(type.shape[n] for type, n in zip(given, guess.operands) if n is not None)}
    divisors = [call.rhs.offset or 1 for size in extents for call in size.calls() if call.divides]
    factor = parts * math.lcm(*divisors)
    multiples = {size: size.expr * factor for size in sizes.symbols(extents)}
    given = [TensorType.of([size.substitute(multiples) for size in type.shape], type.dtype) for type in given]
    whole = apply(given, substituted(options, multiples))
    misfit = _misfit(whole, guess, parts)
    if misfit is not None:
        return guess._replace(misfit=misfit)
    shards = [cut(type, n, parts) for type, n in zip(given, guess.operands)]
    for local in _local_options(options, extent, axis, parts):
        try:
            applied = apply(shards, substituted(local, multiples))
        except XtirError:
            continue
        if _holds(whole, applied, guess, parts):
            return guess._replace(options=local)
    return None


_KNOWN: WeakKeyDictionary[Applied, dict[int, list[Split]]] = WeakKeyDictionary()


def splits_of(apply: Apply, given: Sequence[TensorType], options: OperatorOptions, parts: int) -> list[Split]:
    """The ways to run an operator on `parts` ranks. Those that need no communication come first."""
    given = [type.placed(None) for type in given]
    whole = apply(given, options)
    known = _KNOWN.setdefault(whole, {})
    if parts not in known:
        found = [_checked(apply, given, options, guess, axis, parts) for guess, axis in _guesses(whole)]
        known[parts] = [split for split in found if split is not None]
    return known[parts]


def matching(splits: Sequence[Split], axes: Sequence[int | None]) -> list[Split]:
    """Those that take each sharded operand as it is. One that is whole can be cut for free."""
    return [s for s in splits if all(axis in (None, own) for axis, own in zip(axes, s.operands))]
