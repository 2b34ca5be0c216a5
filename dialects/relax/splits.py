"""How an operator runs on shards, from the index structure of its definition.

A guess comes from following one index through the loads. It is kept only if a `ShardProof` confirms it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from xtir.dialects.index import ZERO, Expr, Var
from xtir.dialects.relax import sizes
from xtir.dialects.relax.options import OperatorOptions, substituted
from xtir.dialects.relax.shard_proof import ShardProof, fresh_indices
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
    """With this, the split would be right if that extent divided, and cannot be taken."""


class _Guess(NamedTuple):
    """A split that is not proved yet."""

    split: Split
    result_axis: int | None
    """The axis of the first result that it splits, or None if it splits a reduction."""


class _Reduction(NamedTuple):
    stage: Tensor
    combiner: str


def _follow(stage: Tensor, axis: int, axes: dict[Tensor, int]) -> None:
    """Note the axis of each tensor that moves with an axis of `stage`. Its steps count on from its axes."""
    if stage in axes:
        return
    axes[stage] = axis
    if stage.body is None:
        return
    indices = fresh_indices([*stage.shape, *stage.steps])
    moving = indices[axis].vars
    for load in loads(stage.body(*indices)):
        source, *source_indices = load.args
        for source_axis, index in enumerate(source_indices):
            if isinstance(index, Expr) and index.vars & moving and source.shape[source_axis] != 1:
                _follow(source, source_axis, axes)
                break


def _is_count_of(divisor: Value, stage: Tensor) -> bool:
    """Whether it is the number of terms in the sum that `stage` is."""
    if stage.combiner != "sum" or not isinstance(divisor, Term) or divisor.op != "Cast":
        return False
    count = divisor.args[1]
    return isinstance(count, Expr) and count == math.prod(stage.steps)


def _reduction_in(stage: Tensor) -> _Reduction | None:
    """The reduction that a result is, perhaps converted or divided by its number of steps."""
    is_average = False
    dtype = stage.dtype
    while stage.combiner is None and stage.body is not None and stage.scan is None:
        indices = fresh_indices(stage.shape)
        term = stage.body(*indices)
        divisor = None
        if isinstance(term, Term) and term.op == "div" and not is_average:
            term, divisor = term.args
        if not isinstance(term, Term) or term.op != "load" or list(term.args[1:]) != indices:
            return None
        stage = term.args[0]
        if divisor is not None:
            if not _is_count_of(divisor, stage):
                return None
            is_average = True
    keeps_kind = stage.dtype is dtype or (dtype.is_float and stage.dtype.is_float)
    if stage.combiner is None or not keeps_kind:
        return None
    if is_average:
        return _Reduction(stage, "avg")
    return _Reduction(stage, stage.combiner)


def _local_options(
    options: OperatorOptions, extent: Expr, axis: int | None, parts: int
) -> Iterator[OperatorOptions]:
    """The options as they are, and then with one size divided: the extent of the result, or a count."""
    yield dict(options)
    for key, value in options.items():
        if isinstance(value, tuple) and value and isinstance(value[0], Expr):
            positions = [position for position, size in enumerate(value) if size == extent]
            # In a shape, the size at the split axis is the likeliest.
            positions.sort(key=lambda position: position != axis)
            for position in positions:
                yield {**options, key: tuple(replaced(value, position, extent // parts))}
        elif type(value) is int and value > 0 and value % parts == 0 and "axis" not in key:
            yield {**options, key: value // parts}


def _result_guesses(whole: Applied) -> Iterator[_Guess]:
    """One for each axis of the first result."""
    first = whole.results[0]
    for axis, size in enumerate(first.shape):
        if size == 1:
            continue
        axes: dict[Tensor, int] = {}
        for result in whole.results:
            if result.ndim == first.ndim:
                _follow(result, axis, axes)
        # A further result may have a value for each place along the axis, as the means of a batch norm do.
        for result in whole.results:
            if result.shape == (size,):
                _follow(result, 0, axes)
        operand_axes = tuple(axes.get(operand) for operand in whole.operands)
        result_axes = tuple(axes.get(result) for result in whole.results)
        yield _Guess(Split(operand_axes, result_axes), axis)


def _reduction_guesses(whole: Applied) -> Iterator[_Guess]:
    """One for each axis that is reduced, if the only result is a reduction."""
    reduction = _reduction_in(whole.results[0])
    if len(whole.results) > 1 or reduction is None:
        return
    stage = reduction.stage
    for step, size in enumerate(stage.steps):
        if size == 1:
            continue
        axes: dict[Tensor, int] = {}
        _follow(stage, stage.ndim + step, axes)
        operand_axes = tuple(axes.get(operand) for operand in whole.operands)
        yield _Guess(Split(operand_axes, (None,), reduction.combiner), None)


def _holds(whole: Applied, local: Applied, split: Split, parts: int) -> bool:
    """Whether `local` computes each rank's part of `whole`."""
    checked = {(equality.kept, equality.other) for equality in whole.equalities}
    needed = {(equality.kept, equality.other) for equality in local.equalities}
    if len(whole.results) != len(local.results) or not needed <= checked:
        return False
    for whole_result, local_result, axis in zip(whole.results, local.results, split.results):
        if whole_result.ndim != local_result.ndim:
            return False
        joined_shape = list(local_result.shape)
        if axis is not None:
            joined_shape[axis] *= parts
        if whole_result.shape != tuple(joined_shape):
            return False
    proof = ShardProof(whole, local, parts)
    if split.combiner is None:
        return all(map(proof.stages_agree, whole.results, local.results))
    total = _reduction_in(whole.results[0])
    partial = _reduction_in(local.results[0])
    if total is None or partial is None or total.combiner != partial.combiner:
        return False
    return proof.stages_agree(total.stage, partial.stage, is_partial=True)


def _misfit(whole: Applied, split: Split, parts: int) -> Misfit | None:
    """The first axis to be split whose extent does not divide."""
    sides = [(False, whole.operands, split.operands), (True, whole.results, split.results)]
    for is_result, tensors, axes in sides:
        for number, (tensor, axis) in enumerate(zip(tensors, axes)):
            if axis is not None and tensor.shape[axis] % parts != 0:
                return Misfit(is_result, number, axis)
    return None


def cut(type: TensorType, axis: int | None, parts: int) -> TensorType:
    """The type of one of equal parts along an axis."""
    if axis is None:
        return type
    shape = replaced(type.shape, axis, type.shape[axis] // parts)
    return TensorType.of(shape, type.dtype, type.device)


def _as_multiples(extents: Collection[Expr], parts: int) -> dict[Var, Expr]:
    """A multiple for each symbolic size, large enough that it divides into `parts` after any division."""
    factor = 1
    for extent in extents:
        for call in extent.calls():
            if call.divides:
                factor = math.lcm(factor, call.rhs.offset or 1)
    return {size: size.expr * (parts * factor) for size in sizes.symbols(extents)}


def _checked(
    apply: Apply, given: Sequence[TensorType], options: OperatorOptions, guess: _Guess, parts: int
) -> Split | None:
    """The split with its options or its misfit, or None if the guess is wrong.

    The proof takes each symbolic size to be a multiple of `parts`, which is more than a call needs.
    """
    split = guess.split
    result_extent = ZERO
    if guess.result_axis is not None:
        result_extent = apply(given, options).results[0].shape[guess.result_axis]
    operand_extents = [type.shape[axis] for type, axis in zip(given, split.operands) if axis is not None]
    multiples = _as_multiples({result_extent, *operand_extents}, parts)

    scaled: list[TensorType] = []
    for type in given:
        shape = [size.substitute(multiples) for size in type.shape]
        scaled.append(TensorType.of(shape, type.dtype))
    whole = apply(scaled, substituted(options, multiples))
    misfit = _misfit(whole, split, parts)
    if misfit is not None:
        return split._replace(misfit=misfit)

    shards = [cut(type, axis, parts) for type, axis in zip(scaled, split.operands)]
    for local_options in _local_options(options, result_extent, guess.result_axis, parts):
        try:
            local = apply(shards, substituted(local_options, multiples))
        except XtirError:
            continue
        if _holds(whole, local, split, parts):
            return split._replace(options=local_options)
    return None


_KNOWN: WeakKeyDictionary[Applied, dict[int, list[Split]]] = WeakKeyDictionary()
"""The splits that have been found, by the number of parts."""


def splits_of(apply: Apply, given: Sequence[TensorType], options: OperatorOptions, parts: int) -> list[Split]:
    """The ways to run an operator on `parts` ranks. Those that need no communication come first."""
    given = [type.placed(None) for type in given]
    whole = apply(given, options)
    known = _KNOWN.setdefault(whole, {})
    if parts not in known:
        guesses = [*_result_guesses(whole), *_reduction_guesses(whole)]
        checked = [_checked(apply, given, options, guess, parts) for guess in guesses]
        known[parts] = [split for split in checked if split is not None]
    return known[parts]


def matching(splits: Sequence[Split], axes: Sequence[int | None]) -> list[Split]:
    """Those that take each sharded operand as it is. One that is whole can be cut for free."""

    def matches(split: Split) -> bool:
        return all(axis is None or axis == needed for axis, needed in zip(axes, split.operands))

    return [split for split in splits if matches(split)]
