"""Operators that take evenly spaced elements along some axes."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from xtir.dialects.index import ONE, ZERO, Expr, const, maximum, minimum, simplify
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.stages import (
    Dims,
    Ints,
    Tensor,
    Tensors,
    Term,
    axes_of,
    axis_of,
    compute,
    expect,
    require,
)

_MOST_SECTIONS = 4096


class _Slice(NamedTuple):
    """The elements that are taken along one axis."""

    start: Expr
    length: Expr
    step: int = 1


def _sliced(x: Tensor, slices: Mapping[int, _Slice]) -> Tensor:
    """`slices` is by axis. The other axes are kept whole."""
    shape = list(x.shape)
    for axis, taken in slices.items():
        shape[axis] = taken.length

    def element(*i: Expr) -> Term:
        source = list(i)
        for axis, taken in slices.items():
            source[axis] = i[axis] * taken.step + taken.start
        return x[source]

    return compute("slice", shape, x.dtype, element)


def _section_starts(size: Expr, count: int) -> Dims:
    """Where each of `count` equal sections starts, but for the first."""
    require(1 <= count <= _MOST_SECTIONS, f"the number of sections must be from 1 to {_MOST_SECTIONS}")
    length = size.ceildiv(count)
    return tuple(length * section for section in range(1, count))


@operator()
def split(x: Tensor, indices_or_sections: int | Dims, axis: int = 0) -> Tensors | Tensor:
    """Equal sections, of which the last may be shorter; or the parts between some indices."""
    axis = axis_of(x, axis)
    size = x.shape[axis]
    if isinstance(indices_or_sections, int):
        indices = _section_starts(size, indices_or_sections)
    else:
        indices = indices_or_sections
    clipped = [minimum(maximum(index, ZERO), size) for index in indices]
    bounds = [sizes.simplified(bound) for bound in (ZERO, *clipped, size)]
    parts: Tensors = []
    for start, end in pairwise(bounds):
        length = maximum(end - start, ZERO)
        parts.append(_sliced(x, {axis: _Slice(start, length)}))
    if len(parts) == 1:
        return parts[0]
    return parts


def _is_beyond_either_end(index: Expr, size: Expr) -> bool:
    """Whether a bound is a constant, such as the largest int64, that lies outside the axis for all sizes."""
    if index.terms:
        return False
    if size.terms:
        return abs(index.offset) >= sizes.BEYOND - 1
    return abs(index.offset) > size.offset


def _bound(index: Expr, size: Expr, step: int, assume_inbound: bool) -> Expr:
    """A bound of a slice, as Python reads it."""
    if step > 0:
        lowest = ZERO
        highest = size
    else:
        lowest = const(-1)
        highest = size - 1
    if _is_beyond_either_end(index, size):
        return highest if index.offset > 0 else lowest

    is_negative = sizes.holds(-index - 1)
    if is_negative:
        if assume_inbound:
            problem = f"the bound {sizes.show(index)} must not lie before an axis of {sizes.show(size)}"
            expect(index + size - lowest, f"with assume_inbound, {problem}")
        index += size
    elif assume_inbound:
        expect(index, f"with assume_inbound, the bound {sizes.show(index)} must not be negative")
    elif not sizes.holds(index):
        minus_one_if_negative = maximum(minimum(index, ZERO), const(-1))
        index -= size * minus_one_if_negative

    if assume_inbound:
        return index
    return sizes.simplified(minimum(maximum(index, lowest), highest))


def python_slice(size: Expr, begin: Expr, end: Expr, step: int, assume_inbound: bool) -> _Slice:
    """What `[begin:end:step]` takes of an axis of `size`."""
    start = _bound(begin, size, step, assume_inbound)
    stop = _bound(end, size, step, assume_inbound)
    distance = stop - start if step > 0 else start - stop
    if abs(step) >= sizes.BEYOND:
        length = minimum(distance, ONE)
        step = 1
    else:
        length = distance.ceildiv(abs(step))
    if not assume_inbound:
        length = sizes.simplified(maximum(length, ZERO))
        # The start matters only if there are elements.
        has_elements = sizes.facts(start, length).assume([length - 1])
        start = simplify(start, has_elements)
    if length == 1:
        step = 1
    return _Slice(start, length, step)


@operator()
def strided_slice(
    x: Tensor, axes: Ints, begin: Dims, end: Dims, strides: Ints | None = None, assume_inbound: bool = False
) -> Tensor:
    """Python's slices. With `assume_inbound` the bounds are not clipped, and one outside is an error."""
    if strides is None:
        strides = (1,) * len(axes)
    have_one_length = len(axes) == len(begin) == len(end) == len(strides)
    require(have_one_length, "axes, begin, end and strides differ in length")
    require(0 not in strides, "a stride cannot be zero")
    slices: dict[int, _Slice] = {}
    for axis, start, stop, step in zip(axes_of(x, axes), begin, end, strides):
        slices[axis] = python_slice(x.shape[axis], start, stop, step, assume_inbound)
    return _sliced(x, slices)


@operator()
def flip(data: Tensor, axis: int) -> Tensor:
    axis = axis_of(data, axis)
    size = data.shape[axis]
    backwards = _Slice(start=size - 1, length=size, step=-1)
    return _sliced(data, {axis: backwards})
