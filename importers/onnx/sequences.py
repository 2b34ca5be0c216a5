"""ONNX's sequences and optionals, in terms of tensors. An optional that has an element is that element."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xtir.dialects.index import ONE, ZERO, Expr, const
from xtir.dialects.relax import sizes
from xtir.dialects.support.errors import XtirError
from xtir.importers.common.late_sizes import bound
from xtir.importers.common.shapes import expect
from xtir.importers.onnx.node import Size, Unsupported, Value, shape
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.loops import iterated
from xtir.script.ir_builder.sizes import to_size

_MOST_AXES = 8
Pattern = Sequence[Expr | None]
"""The extents that all elements are known to have, with None for any other."""


class Absent:
    """An optional with no element."""


def scalar(size: Size) -> Value:
    return R.reshape(R.shape_to_tensor([size]), [])


def part(x: Value, axis: int, start: Size, stop: Size) -> Value:
    return R.strided_slice(x, [axis], [start], [stop], assume_inbound=True)


def common(first: Pattern | None, second: Pattern | None) -> Pattern | None:
    if first is None or second is None:
        return second if first is None else first
    if len(first) != len(second):
        raise Unsupported("the tensors of a sequence that changes at run time must have one rank")
    return [own if own == other else None for own, other in zip(first, second)]


class TensorSequence(ABC):
    @property
    @abstractmethod
    def length(self) -> Expr: ...

    @abstractmethod
    def at(self, position: Expr) -> Value:
        """The position is within the sequence."""

    @abstractmethod
    def packed(self) -> Packed: ...

    def concatenated(self, axis: int, is_new: bool) -> Value:
        return self.packed().concatenated(axis, is_new)

    def spliced(self, start: Expr, stop: Expr, new: Sequence[Value]) -> TensorSequence:
        """With `new` in the place of the elements from `start` up to `stop`."""
        return self.packed().spliced(start, stop, new)


@dataclass
class Listed(TensorSequence):
    """One whose elements are all known as the model is imported."""

    dtype: str
    items: Sequence[Value]

    @property
    def length(self) -> Expr:
        return const(len(self.items))

    def at(self, position: Expr) -> Value:
        return self.packed().at(position) if position.terms else self.items[position.offset]

    def packed(self) -> Packed:
        empty = Packed(R.zeros([0], self.dtype), R.zeros([0, _MOST_AXES], "int64"), None)
        return empty.spliced(ZERO, ZERO, self.items)

    def concatenated(self, axis: int, is_new: bool) -> Value:
        return R.concat([R.expand_dims(item, axis) if is_new else item for item in self.items], axis)

    def spliced(self, start: Expr, stop: Expr, new: Sequence[Value]) -> TensorSequence:
        if start.terms or stop.terms:
            return super().spliced(start, stop, new)
        return Listed(self.dtype, [*self.items[: start.offset], *new, *self.items[stop.offset :]])


@dataclass
class Parts(TensorSequence):
    """A tensor that is split along an axis, into a number of parts that only a call knows."""

    whole: Value
    axis: int
    lengths: Value | None
    """Of each part. With none, each has one position, and lacks the axis."""

    @property
    def length(self) -> Expr:
        return shape(self.whole)[self.axis] if self.lengths is None else shape(self.lengths)[0]

    def at(self, position: Expr) -> Value:
        if self.lengths is None:
            return R.take(self.whole, scalar(position), self.axis)
        place = R.shape_to_tensor([position])
        found = [
            R.take(values, place) for values in (R.cumsum(self.lengths, 0, exclusive=True), self.lengths)
        ]
        start, length = bound(R.concat(found), "the length of a part")
        expect(shape(self.whole)[self.axis] - start - length, "the parts are longer than the tensor")
        return part(self.whole, self.axis, start, start + length)

    def packed(self) -> Packed:
        def append(step: Any, state: Any) -> None:
            so_far = Packed(*state, pattern=None)
            R.step(so_far.spliced(so_far.length, so_far.length, [self.at(to_size(step))]).tensors)

        flat, table = iterated(self.length, Listed(self.whole.ty.dtype, []).packed().tensors, append).var[0]
        pattern: list[Expr | None] = list(shape(self.whole))
        pattern[self.axis : self.axis + 1] = [] if self.lengths is None else [None]
        return Packed(flat, table, pattern)


@dataclass
class Packed(TensorSequence):
    """Any sequence. Each change copies all of it."""

    flat: Value
    """The elements of all its tensors, one after the other."""
    table: Value
    """A row for each tensor, with its extents and then ones."""
    pattern: Pattern | None
    """None until a tensor has been put in."""

    @property
    def tensors(self) -> tuple[Value, Value]:
        return self.flat, self.table

    @property
    def length(self) -> Expr:
        return shape(self.table)[0]

    def packed(self) -> Packed:
        return self

    def _offset(self, position: Expr) -> Expr:
        if position == 0 or position == self.length:
            return ZERO if position == 0 else shape(self.flat)[0]
        return bound(R.sum(R.prod(part(self.table, 0, 0, position), 1)), "an offset")[0]

    def _extents(self, position: Expr) -> list[Expr]:
        if self.pattern is None:
            raise Unsupported("a sequence is read before anything shows the rank of its tensors")
        found = bound(R.take(self.table, scalar(position), 0), "an extent")
        return [own if known is None else known for known, own in zip(self.pattern, found)]

    def at(self, position: Expr) -> Value:
        extents = self._extents(position)
        start = self._offset(position)
        return R.reshape(part(self.flat, 0, start, start + math.prod(extents)), extents, allowzero=True)

    def spliced(self, start: Expr, stop: Expr, new: Sequence[Value]) -> Packed:
        pattern = self.pattern
        rows: list[Value] = []
        for tensor in new:
            extents = shape(tensor)
            if len(extents) > _MOST_AXES:
                raise Unsupported(
                    f"a tensor in a sequence that changes at run time has up to {_MOST_AXES} axes"
                )
            pattern = common(pattern, extents)
            row = R.shape_to_tensor([*extents, *[ONE] * (_MOST_AXES - len(extents))])
            rows.append(R.expand_dims(row, 0))

        def replaced(whole: Value, start: Expr, stop: Expr, middle: Sequence[Value]) -> Value:
            return R.concat([part(whole, 0, 0, start), *middle, part(whole, 0, stop, shape(whole)[0])])

        flat = replaced(self.flat, self._offset(start), self._offset(stop), [R.flatten(x) for x in new])
        return replace(self, flat=flat, table=replaced(self.table, start, stop, rows), pattern=pattern)

    def concatenated(self, axis: int, is_new: bool) -> Value:
        expect(self.length - 1, "the sequence to concatenate is empty")
        extents = self._extents(ZERO)
        rank = len(extents) + is_new
        if not -rank <= axis < rank:
            raise XtirError(f"there is no axis {axis} among {rank}")
        axis %= rank
        joined = np.arange(_MOST_AXES) == (-1 if is_new else axis)
        others = R.where(R.const(joined), 0, self.table)
        (uneven,) = bound(R.sum(R.max(others, 0) - R.min(others, 0)), "a difference")
        expect(-uneven, "the tensors to concatenate differ in shape")
        if is_new:
            order = [*range(1, axis + 1), 0, *range(axis + 1, rank)]
            return R.permute_dims(R.reshape(self.flat, [self.length, *extents], allowzero=True), order)
        lengths = R.take(self.table, R.const(axis, "int64"), 1)
        (total,) = bound(R.sum(lengths), "a length")
        outer, inner = (
            sizes.simplified(const(math.prod(own))) for own in (extents[:axis], extents[axis + 1 :])
        )
        rows = R.reshape(self.flat, [outer * total, inner], allowzero=True)
        if outer != 1:
            rows = R.take(rows, _interleaving(lengths, outer, total), 0)
        return R.reshape(rows, [*extents[:axis], total, *extents[axis + 1 :]], allowzero=True)


def _interleaving(lengths: Value, outer: Expr, total: Expr) -> Value:
    """Where each row of a concatenation is, among those of tensors of shape (outer, length) in a row."""
    ends = R.cumsum(lengths, 0)
    places = R.arange(total, dtype="int64")
    owner = R.sum((R.expand_dims(places, 1) >= ends).astype("int64"), 1)
    own_length = R.take(lengths, owner)
    start = R.take(ends, owner) - own_length
    return R.expand_dims(R.arange(outer, dtype="int64"), 1) * own_length + (
        start * (scalar(outer) - 1) + places
    )


def returned(value: object, name: str) -> object:
    """An output of the whole model. A sequence is a tuple."""
    if isinstance(value, Listed):
        return tuple(value.items)
    if isinstance(value, TensorSequence | Absent):
        raise Unsupported(f"the output {name!r} must be a tensor, or a sequence whose length is fixed")
    return value
