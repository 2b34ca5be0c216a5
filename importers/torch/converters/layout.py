"""Converts the operators that rearrange elements by a rule on their indices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

from xtir.dialects.index import ZERO, Expr, const, maximum, minimum
from xtir.dialects.index.expr import product
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operators.slicing import python_slice
from xtir.dialects.relax.stages import replaced
from xtir.importers.common.shapes import expect, shape
from xtir.importers.torch.call import Call, Operand, Size, Value, converts, unsupported
from xtir.importers.torch.symbols import expression
from xtir.importers.torch.tensors import (
    along,
    axis_of,
    broadcast,
    cast,
    inverse,
    operand_of,
    per_axis,
    permute,
    reshape,
)
from xtir.script.ir_builder import relax as R


@converts("view", "_unsafe_view")
def _view(call: Call, x: Value, extents: Sequence[Size]) -> Value:
    traced = [call.symbols.find(extent) for extent in call.result.shape]
    return reshape(x, [own if known is None else known for own, known in zip(extents, traced)])


@converts("unsqueeze")
def _unsqueeze(call: Call, x: Value, dim: int) -> Value:
    extents = shape(x)
    extents.insert(dim % (len(extents) + 1), const(1))
    return reshape(x, extents)


@converts("squeeze.dim", "squeeze.dims")
def _squeeze(call: Call, x: Value, dims: int | Sequence[int]) -> Value:
    ones = {axis for axis, extent in enumerate(call.traced(0).shape) if expression(extent) == 1}
    dropped = ones.intersection(axis_of(x, dim) for dim in per_axis(dims, 1))
    return reshape(x, [size for axis, size in enumerate(shape(x)) if axis not in dropped])


@converts("permute")
def _permute(call: Call, x: Value, dims: Sequence[int]) -> Value:
    order = [axis_of(x, dim) for dim in dims]
    source = operand_of(x, "permute_dims")
    if source is None:
        return permute(x, order)
    earlier = x.value.owner.options["axes"] or range(x.ty.ndim)[::-1]  # pyright: ignore
    return permute(source, [axis_of(x, earlier[axis]) for axis in order])


@converts("expand")
def _expand(call: Call, x: Value, extents: Sequence[Size], implicit: bool) -> Value:
    own = [*[1] * (len(extents) - x.ty.ndim), *shape(x)]
    return broadcast(x, [size if extent == -1 else extent for size, extent in zip(own, extents)])


@converts("repeat")
def _repeat(call: Call, x: Value, repeats: Sequence[Size]) -> Value:
    return R.tile(x, repeats) if repeats else x


@converts("flip")
def _flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return reduce(R.flip, dims, x) if x.ty.ndim else x


@converts("cat")
def _concatenate(call: Call, tensors: Sequence[Value], dim: int) -> Value:
    """An empty vector may stand among tensors of any shape."""
    parts = [cast(x, call.dtype) for x in tensors if shape(x) != [0]]
    if not parts:
        return tensors[0]
    return parts[0] if len(parts) == 1 else R.concat(parts, dim)


def sliced(x: Value, axis: int, start: Size, length: Size, step: int = 1) -> Value:
    """A slice that lies inside the axis."""
    if start == 0 and step == 1 and length == shape(x)[axis]:
        return x
    return R.strided_slice(x, [axis], [start], [start + length * step], [step], assume_inbound=True)


@converts("slice.Tensor")
def _slice(call: Call, x: Value, dim: int, start: Size | None, end: Size | None, step: int) -> Value:
    """PyTorch's guards often show that a bound is not clipped, so its length is the simpler one."""
    size = shape(x)[dim]
    start = const(0 if start is None else start)
    end = const(sizes.BEYOND if end is None else end)
    first, length, _ = python_slice(size, start, end, step, False)
    traced = call.symbols.find(call.result.shape[dim])
    if traced is None or traced == 0 or step >= sizes.BEYOND or (traced == length and step != 1):
        return R.strided_slice(x, [dim], [start], [end], [step])
    if step == 1 and sizes.holds(end - sizes.BEYOND):
        first = size - traced
    return sliced(x, dim, first, traced, step)


def _position(index: Size, size: Expr) -> Expr:
    """An index that may count from the back."""
    index = const(index)
    expect(minimum(index + size, size - 1 - index), f"the index {sizes.show(index)} is out of range")
    return sizes.simplified(index - size * maximum(minimum(index, ZERO), const(-1)))


@converts("select.int")
def _select(call: Call, x: Value, dim: int, index: Size) -> Value:
    axis = axis_of(x, dim)
    return reshape(sliced(x, axis, _position(index, shape(x)[axis]), 1), replaced(shape(x), axis))


@converts("split_with_sizes")
def _split(call: Call, x: Value, lengths: Sequence[Size], dim: int) -> list[Value]:
    starts = list(accumulate(lengths, initial=0))
    excess = shape(x)[dim] - starts[-1]
    expect(minimum(excess, -excess), "the parts of a split must add up to its axis")
    return [sliced(x, dim, start, length) for start, length in zip(starts, lengths)]


@converts("slice_scatter")
def _slice_scatter(
    call: Call, x: Value, source: Value, dim: int, start: Size | None, end: Size | None, step: int
) -> Value:
    end = sizes.BEYOND if end is None else end
    return R.slice_scatter(x, cast(source, call.dtype), 0 if start is None else start, end, step, dim)


@converts("select_scatter")
def _select_scatter(call: Call, x: Value, source: Value, dim: int, index: Size) -> Value:
    position = _position(index, shape(x)[dim])
    row = reshape(cast(source, call.dtype), replaced(shape(x), axis_of(x, dim), const(1)))
    return R.slice_scatter(x, row, position, position + 1, 1, dim)


def _matrices_last(x: Value, dim1: int, dim2: int) -> list[int]:
    axes = [axis_of(x, dim1), axis_of(x, dim2)]
    return [*(axis for axis in range(x.ty.ndim) if axis not in axes), *axes]


def _diagonal_places(matrices: Value, offset: int) -> tuple[Value, Value]:
    """The matrices flattened, and the places of a diagonal in each."""
    *outer, rows, columns = shape(matrices)
    first_row, first_column = max(-offset, 0), max(offset, 0)
    length = maximum(minimum(rows - first_row, columns - first_column), ZERO)
    places = R.arange(length) * cast(columns + 1, "int64") + cast(columns * first_row + first_column, "int64")
    return reshape(matrices, [*outer, rows * columns]), places


@converts("diagonal")
def _diagonal(call: Call, x: Value, offset: int, dim1: int, dim2: int) -> Value:
    return R.take(*_diagonal_places(permute(x, _matrices_last(x, dim1, dim2)), offset), -1)


@converts("diagonal_scatter")
def _diagonal_scatter(call: Call, x: Value, source: Value, offset: int, dim1: int, dim2: int) -> Value:
    order = _matrices_last(x, dim1, dim2)
    matrices = permute(x, order)
    flat, places = _diagonal_places(matrices, offset)
    updated = R.scatter_elements(flat, broadcast(places, shape(source)), cast(source, call.dtype), -1)
    return permute(reshape(updated, shape(matrices)), inverse(order))


@converts("unfold")
def _unfold(call: Call, x: Value, dim: int, length: Size, step: Size) -> Value:
    if not x.ty.ndim:
        return broadcast(x, [length])
    axis = axis_of(x, dim)
    windows = R.sliding_windows(x, length, step, axis)
    return permute(windows, [*replaced(range(windows.ty.ndim), axis + 1), axis + 1])


def _storage_order(call: Call) -> list[int]:
    """The axes of the first operand in the order that PyTorch stores them, which must leave no gaps."""
    tensor = call.traced(0)
    strides = [call.symbols.size(stride) for stride in tensor.stride()]
    extents = [call.symbols.size(extent) for extent in tensor.shape]
    order = [axis for axis, extent in enumerate(extents) if extent == 1]
    covered = const(1)
    while len(order) < len(extents):
        following = [axis for axis, stride in enumerate(strides) if axis not in order and stride == covered]
        if not following:
            raise unsupported("as_strided on a tensor with gaps or overlaps")
        order.insert(0, following[0])
        covered *= extents[following[0]]
    return order


def _storage_places(
    call: Call, x: Value, extents: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> Value:
    """Where the elements of a view lie among those of `x`. The rest of its storage cannot be seen."""
    start = ZERO if offset is None else offset - call.symbols.size(call.traced(0).storage_offset())
    last = sum(((extent - 1) * stride for extent, stride in zip(extents, strides)), start)
    if 0 not in extents and not (sizes.holds(start) and sizes.holds(product(shape(x)) - 1 - last)):
        raise unsupported("a view that may reach beyond its operand")
    places = cast(start, "int64")
    for axis, (extent, stride) in enumerate(zip(extents, strides)):
        places = places + along(R.arange(extent) * cast(stride, "int64"), axis, len(extents))
    return places


@converts("as_strided", "as_strided_copy")
def _as_strided(call: Call, x: Value, *view: Any) -> Value:
    return R.take(R.flatten(permute(x, _storage_order(call))), _storage_places(call, x, *view), 0)


@converts("as_strided_scatter")
def _as_strided_scatter(call: Call, x: Value, source: Value, *view: Any) -> Value:
    order = _storage_order(call)
    stored = permute(x, order)
    places = R.flatten(_storage_places(call, x, *view))
    updated = R.scatter_elements(R.flatten(stored), places, R.flatten(cast(source, call.dtype)))
    return permute(reshape(updated, shape(stored)), inverse(order))


def _widths(x: Value, padding: Sequence[Size]) -> list[Size]:
    """PyTorch lists the last axis first, and leaves out the leading ones."""
    pairs = list(zip(padding[::2], padding[1::2]))
    pairs += [(0, 0)] * (x.ty.ndim - len(pairs))
    return [width for pair in reversed(pairs) for width in pair]


@converts("constant_pad_nd")
def _pad(call: Call, x: Value, padding: Sequence[Size], value: Operand) -> Value:
    if isinstance(value, int | float):
        value = cast(value, call.dtype).data.item() + 0  # pyright: ignore[reportAttributeAccessIssue]
    return R.nn.pad(x, _widths(x, padding), pad_value=value) if padding else x


def _repeating_pad(mode: str, call: Call, x: Value, padding: Sequence[Size]) -> Value:
    """Unlike Relax, PyTorch crops after it has padded."""
    widths = [const(width) for width in _widths(x, padding)]
    padded = R.nn.pad(x, [sizes.simplified(maximum(width, ZERO)) for width in widths], mode)
    if all(map(sizes.holds, widths)):
        return padded
    return R.nn.pad(padded, [sizes.simplified(minimum(width, ZERO)) for width in widths])


for _rank in (1, 2, 3):
    converts(f"reflection_pad{_rank}d")(partial(_repeating_pad, "reflect"))
    converts(f"replication_pad{_rank}d")(partial(_repeating_pad, "replicate"))
converts("tril")(lambda call, x, diagonal: R.tril(x, diagonal))
converts("triu")(lambda call, x, diagonal: R.triu(x, diagonal))
