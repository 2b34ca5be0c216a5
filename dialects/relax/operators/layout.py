"""Operators that rearrange elements by a rule on their indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from xtir.dialects.index import ONE, ZERO, Expr, const, maximum, minimum, simplify
from xtir.dialects.index.expr import flat_index, product
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.stages import (
    Dim,
    Dims,
    Ints,
    Number,
    Tensor,
    Tensors,
    axes_of,
    axis_of,
    cast,
    common_dtype,
    compute,
    expect,
    has_rank,
    has_shape,
    one_of,
    replaced,
    require,
    same,
    where,
)
from xtir.dialects.support.errors import XtirError

_MOST_SECTIONS = 4096


def equal_cuts(old: Dims, new: Dims) -> list[tuple[int, int]]:
    """Where the two shapes can be cut so that the parts hold equally many elements."""
    starts = {size: n for n, size in enumerate(accumulate(new, Expr.__mul__, initial=ONE))}
    cuts = [(n, starts.get(size)) for n, size in enumerate(accumulate(old, Expr.__mul__, initial=ONE))]
    inner = [(n, m) for n, m in cuts if m is not None and product(old[:n]) != 0]
    return [(0, 0), *inner, (len(old), len(new))]


def reshaped(x: Tensor, shape: Sequence[Expr]) -> Tensor:
    def element(*i: Expr) -> Any:
        cuts, found = equal_cuts(x.shape, tuple(shape)), list[Expr]()
        for (a, m), (b, n) in zip(cuts, cuts[1:]):
            flat = flat_index([ZERO if e == 1 else v for v, e in zip(i[m:n], shape[m:n])], shape[m:n])
            for axis in range(a, b):
                quotient = flat // product(x.shape[axis + 1 : b])
                found.append(quotient if axis == a else quotient % x.shape[axis])
        return x[found]

    return compute("reshape", shape, x.dtype, element)


@operator(is_view=True)
def reshape(x: Tensor, shape: Dims, allowzero: bool = False) -> Tensor:
    """An extent of -1 is inferred. The constant 0 is copied from `x`, unless `allowzero` is set."""
    total = product(x.shape)
    dims = [x.shape[axis_of(x, n)] if size == 0 and not allowzero else size for n, size in enumerate(shape)]
    require(dims.count(const(-1)) <= 1, "only one extent can be -1")
    if -1 in dims:
        known = product(size for size in dims if size != -1)
        require(known != 0, "an extent cannot be inferred beside one of 0")
        quotient, rest = total.divide(known)
        dims[dims.index(const(-1))] = quotient if rest == 0 else total // known
    same(total, product(dims), lambda: f"{x} does not have the elements for shape ({sizes.show(*shape)})")
    return reshaped(x, dims)


@operator(is_view=True)
def flatten(x: Tensor) -> Tensor:
    return reshaped(x, [product(x.shape)])


@operator("nn.", is_view=True)
def batch_flatten(data: Tensor) -> Tensor:
    return reshaped(data, [data.shape[axis_of(data, 0)], product(data.shape[1:])])


@operator(is_view=True)
def expand_dims(x: Tensor, axis: Ints) -> Tensor:
    new, old = axes_of(x, axis, len(axis)), iter(x.shape)
    return reshaped(x, [ONE if n in new else next(old) for n in range(x.ndim + len(new))])


@operator(is_view=True)
def squeeze(x: Tensor, axis: Ints | None = None) -> Tensor:
    """Without `axis`, drops the axes of extent 1. A call in which a symbolic extent is 1 is then refused."""
    if axis is None:
        dropped = [n for n, size in enumerate(x.shape) if size == 1]
        for size in x.shape:
            if size.terms:
                expect(
                    maximum(size - 2, -size),
                    f"{x} would lose another axis when {sizes.show(size)} is 1; "
                    "name the axes to squeeze, or compile for a fixed shape",
                )
    else:
        dropped = axes_of(x, axis)
    for n in dropped:
        same(ONE, x.shape[n], lambda n=n: f"{x} does not have extent 1 on axis {n}")
    return reshaped(x, [size for n, size in enumerate(x.shape) if n not in dropped])


@operator()
def permute_dims(x: Tensor, axes: Ints | None = None) -> Tensor:
    order = list(range(x.ndim))[::-1] if axes is None else axes_of(x, axes)
    has_rank(x, len(order))
    shape = [x.shape[n] for n in order]
    return compute("transpose", shape, x.dtype, lambda *i: x[[i[order.index(n)] for n in range(x.ndim)]])


@operator()
def broadcast_to(x: Tensor, shape: Dims) -> Tensor:
    require(x.ndim <= len(shape), f"{x} has more axes than ({sizes.show(*shape)})")
    for own, wanted in zip(x.shape[::-1], shape[::-1]):
        if own != 1:
            same(wanted, own, lambda: f"{x} does not broadcast to ({sizes.show(*shape)})")
    return compute("broadcast", shape, x.dtype, lambda *i: x.broadcast(i))


@operator()
def concat(tensors: Tensors, axis: int | None = 0) -> Tensor:
    if axis is None:
        tensors, axis = [flatten(x) for x in tensors], 0
    dtype, first = common_dtype(*tensors), tensors[0]
    along = axis_of(first, axis)
    for x in tensors[1:]:
        has_rank(x, first.ndim)
        has_shape(x, replaced(first.shape, along, x.shape[along]))
    parts = [x for x in tensors if x.shape[along] != 0] or [first]
    starts = list(accumulate((x.shape[along] for x in parts), initial=ZERO))

    def element(i: Dims, low: int, high: int) -> Any:
        if high - low == 1:
            return parts[low][replaced(i, along, i[along] - starts[low])]
        middle = (low + high) // 2
        return where([i[along] - starts[middle]], element(i, middle, high), element(i, low, middle))

    return compute(
        "concat", replaced(first.shape, along, starts[-1]), dtype, lambda *i: element(i, 0, len(parts))
    )


@operator()
def stack(tensors: Tensors, axis: int = 0) -> Tensor:
    for x in tensors[1:]:
        has_shape(x, tensors[0].shape)
    common_dtype(*tensors)
    return concat([expand_dims(x, (axis,)) for x in tensors], axis)


def _sliced(x: Tensor, cuts: dict[int, tuple[Expr, Expr, int]]) -> Tensor:
    """`cuts` has a start, a length and a step for some axes."""
    shape = [cuts[n][1] if n in cuts else size for n, size in enumerate(x.shape)]
    return compute(
        "slice",
        shape,
        x.dtype,
        lambda *i: x[[v * cuts[n][2] + cuts[n][0] if n in cuts else v for n, v in enumerate(i)]],
    )


@operator()
def split(x: Tensor, indices_or_sections: int | Dims, axis: int = 0) -> Tensors | Tensor:
    """Equal sections, of which the last may be shorter; or the parts between some indices."""
    size = x.shape[axis := axis_of(x, axis)]
    if isinstance(count := indices_or_sections, int):
        require(1 <= count <= _MOST_SECTIONS, f"the number of sections must be from 1 to {_MOST_SECTIONS}")
        indices_or_sections = tuple(size.ceildiv(count) * n for n in range(1, count))
    ends = [ZERO, *(minimum(maximum(index, ZERO), size) for index in indices_or_sections), size]
    ends = [sizes.simplified(end) for end in ends]
    parts = [_sliced(x, {axis: (a, maximum(b - a, ZERO), 1)}) for a, b in zip(ends, ends[1:])]
    return parts if len(parts) > 1 else parts[0]


def _bound(index: Expr, size: Expr, step: int, inside: bool) -> Expr:
    """A bound of a slice, as Python reads it."""
    low, high = (ZERO, size) if step > 0 else (const(-1), size - 1)
    if not index.terms and abs(index.offset) >= (sizes.BEYOND - 1 if size.terms else size.offset + 1):
        return high if index.offset > 0 else low
    if sizes.holds(-index - 1):
        index += size
    elif inside:
        expect(index, f"with assume_inbound, the bound {sizes.show(index)} must not be negative")
    elif not sizes.holds(index):
        index -= size * maximum(minimum(index, ZERO), const(-1))
    return index if inside else sizes.simplified(minimum(maximum(index, low), high))


@operator()
def strided_slice(
    x: Tensor, axes: Ints, begin: Dims, end: Dims, strides: Ints | None = None, assume_inbound: bool = False
) -> Tensor:
    """Python's slices. With `assume_inbound` the bounds are not clipped, and one outside is an error."""
    steps = (1,) * len(axes) if strides is None else strides
    require(
        len(axes) == len(begin) == len(end) == len(steps), "axes, begin, end and strides differ in length"
    )
    require(0 not in steps, "a stride cannot be zero")
    cuts: dict[int, tuple[Expr, Expr, int]] = {}
    for axis, first, last, step in zip(axes_of(x, axes), begin, end, steps):
        start = _bound(first, x.shape[axis], step, assume_inbound)
        stop = _bound(last, x.shape[axis], step, assume_inbound)
        distance = stop - start if step > 0 else start - stop
        if abs(step) >= sizes.BEYOND:
            length = minimum(distance, ONE)
            step = 1
        else:
            length = distance.ceildiv(abs(step))
        if not assume_inbound:
            length = sizes.simplified(maximum(length, ZERO))
            # The start matters only if there are elements.
            start = simplify(start, sizes.facts(start, length).assume([length - 1]))
        cuts[axis] = start, length, step if length != 1 else 1
    return _sliced(x, cuts)


@operator()
def flip(data: Tensor, axis: int) -> Tensor:
    size = data.shape[axis := axis_of(data, axis)]
    return _sliced(data, {axis: (size - 1, size, -1)})


@operator()
def tile(data: Tensor, repeats: Dims) -> Tensor:
    rank = max(data.ndim, len(repeats))
    shape, counts = ((ONE,) * (rank - len(dims)) + dims for dims in (data.shape, repeats))

    def element(*i: Expr) -> Any:
        return data.broadcast([v if count == 1 else v % size for v, size, count in zip(i, shape, counts)])

    return compute("tile", map(Expr.__mul__, shape, counts), data.dtype, element)


@operator()
def repeat(data: Tensor, repeats: int, axis: int | None = None) -> Tensor:
    x = flatten(data) if axis is None else data
    along = axis_of(x, axis or 0)
    shape = replaced(x.shape, along, x.shape[along] * repeats)
    return compute("repeat", shape, x.dtype, lambda *i: x[replaced(i, along, i[along] // repeats)])


def padded(x: Tensor, widths: Sequence[tuple[Expr, Expr]], value: Any) -> Tensor:
    """`x` with constants before and after each axis; `x` itself if there are none."""
    if all(width == 0 for pair in widths for width in pair):
        return x

    def element(*i: Expr) -> Any:
        inner = [v - before for v, (before, _) in zip(i, widths)]
        tests = [v for v, (before, _) in zip(inner, widths) if before != 0]
        tests += [size - v - 1 for v, size, (_, after) in zip(inner, x.shape, widths) if after != 0]
        return where(tests, x[inner], cast(value, x.dtype))

    return compute("pad", [size + a + b for size, (a, b) in zip(x.shape, widths)], x.dtype, element)


@operator("nn.")
def pad(data: Tensor, pad_width: Dims, pad_mode: str = "constant", pad_value: Number = 0.0) -> Tensor:
    """`pad_width` has the widths before and after each axis in turn. A negative one crops."""
    if len(pad_width) != 2 * data.ndim:
        raise XtirError(f"{data} needs {2 * data.ndim} widths, not {len(pad_width)}")
    widths = list(zip(pad_width[::2], pad_width[1::2]))
    if one_of("pad_mode", pad_mode, "constant", "reflect", "replicate", "circular") == "constant":
        finite = not isinstance(pad_value, float) or math.isfinite(pad_value)
        require(finite or data.dtype.is_float, f"{pad_value} is not a value of {data.dtype}")
        return padded(data, widths, pad_value)

    def source(index: Expr, size: Expr, before: Expr, after: Expr) -> Expr:
        """What is cropped is not repeated."""
        start = sizes.simplified(maximum(-before, ZERO))
        return start + repeated(index - before - start, size - start + sizes.simplified(minimum(after, ZERO)))

    def repeated(index: Expr, size: Expr) -> Expr:
        if pad_mode == "reflect":
            return minimum(index % (size * 2 - 2), (size * 2 - 2) - index % (size * 2 - 2))
        return index % size if pad_mode == "circular" else minimum(maximum(index, ZERO), size - 1)

    def element(*i: Expr) -> Any:
        return data[[v if a == b == 0 else source(v, n, a, b) for v, n, (a, b) in zip(i, data.shape, widths)]]

    return compute("pad", [size + a + b for size, (a, b) in zip(data.shape, widths)], data.dtype, element)


def _triangle(name: str, sign: int) -> None:
    def definition(x: Tensor, k: Dim = ZERO) -> Tensor:
        require(x.ndim >= 2, f"{x} must have at least 2 axes")
        zero = cast(0, x.dtype)
        return compute(name, x.shape, x.dtype, lambda *i: where([(i[-1] - i[-2] - k) * sign], x[i], zero))

    operator(name)(definition)


_triangle("tril", -1)
_triangle("triu", 1)
