"""What a memref or a tensor stands for: some elements of a buffer, or one number everywhere."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from xtir.dialects import tirx
from xtir.dialects.core import buffers
from xtir.dialects.core.indexed import position
from xtir.dialects.index import Expr
from xtir.dialects.index.expr import product
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import clone
from xtir.dialects.support.dtypes import DType


def local(value: SSAValue, emitter: Emitter) -> SSAValue:
    """A constant is repeated in each block, as primitives move blocks past the ops around them."""
    if isinstance(value.owner, arith.ConstantOp):
        return emitter.value(clone(value.owner))
    return value


def _own_indices(rank: int) -> list[Expr]:
    return [position(axis).expr for axis in range(rank)]


@dataclass(frozen=True)
class Array:
    """Slices and reshapes copy nothing. They become part of the indices of each access."""

    dtype: DType
    shape: tuple[Expr, ...]

    def load(self, indices: Sequence[Expr], emitter: Emitter) -> SSAValue:
        raise NotImplementedError

    def _viewed(self, shape: Sequence[Expr], indices: Sequence[Expr]) -> Self:
        """An array of `shape`, whose elements lie at `indices` of this one."""
        return replace(self, shape=tuple(shape))

    def sliced(
        self, offsets: Sequence[Expr], sizes: Sequence[Expr], strides: Sequence[Expr], kept: Sequence[int]
    ) -> Self:
        """The axes that are not `kept` have the size one."""
        indices = list(offsets)
        for axis, index in zip(kept, _own_indices(len(kept))):
            indices[axis] += index * strides[axis]
        return self._viewed([sizes[axis] for axis in kept], indices)

    def collapsed(self, groups: Sequence[Sequence[int]]) -> Self:
        """Each group of neighbouring axes becomes one. Without groups, all the sizes are one."""
        indices = [extent * 0 for extent in self.shape]
        for group, flat in zip(groups, _own_indices(len(groups))):
            for axis in reversed(group[1:]):
                indices[axis] = flat % self.shape[axis]
                flat //= self.shape[axis]
            indices[group[0]] = flat
        return self._viewed([product([self.shape[axis] for axis in group]) for group in groups], indices)

    def expanded(self, groups: Sequence[Sequence[int]], shape: Sequence[Expr]) -> Self:
        """Each axis becomes a group of those of `shape`."""
        own = _own_indices(len(shape))
        indices: list[Expr] = []
        for first, *others in groups:
            flat = own[first]
            for axis in others:
                flat = flat * shape[axis] + own[axis]
            indices.append(flat)
        return self._viewed(shape, indices)


@dataclass(frozen=True)
class Splat(Array):
    """Without a `number`, its contents are undefined."""

    number: SSAValue | None

    def load(self, indices: Sequence[Expr], emitter: Emitter) -> SSAValue:
        if self.number is None:
            return emitter.constant(0, self.dtype)
        return local(self.number, emitter)


@dataclass(frozen=True)
class Window(Array):
    buffer: SSAValue
    place: tuple[Expr, ...]
    """The indices into the buffer, over a numbered variable for each of the window's own."""

    @staticmethod
    def whole(buffer: SSAValue) -> Window:
        shape = buffers.shape_of(buffer)
        return Window(buffers.dtype_of(buffer), shape, buffer, tuple(_own_indices(len(shape))))

    @property
    def is_whole(self) -> bool:
        return self == Window.whole(self.buffer)

    def _located(self, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        mapping = {position(axis): index for axis, index in enumerate(indices)}
        return tuple(index.substitute(mapping) for index in self.place)

    def _viewed(self, shape: Sequence[Expr], indices: Sequence[Expr]) -> Self:
        return replace(self, shape=tuple(shape), place=self._located(indices))

    def load(self, indices: Sequence[Expr], emitter: Emitter) -> SSAValue:
        return emitter.value(tirx.LoadOp.get(self.buffer, self._located(indices)))

    def store(self, value: SSAValue, indices: Sequence[Expr], emitter: Emitter) -> None:
        emitter.add(tirx.StoreOp.get(value, self.buffer, self._located(indices)))
