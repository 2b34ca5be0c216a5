"""Operators whose indices are data. One that is out of range is an error; a negative one counts back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xtir.dialects.index import Expr
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.layout import flatten
from xtir.dialects.relax.stages import (
    Dim,
    F,
    Number,
    Tensor,
    Term,
    axis_of,
    cast,
    compute,
    has_rank,
    holding,
    one_of,
    replaced,
    require,
    same,
)
from xtir.dialects.support.dtypes import FLOAT32, INT64


def _index(indices: Tensor, place: Any) -> Term:
    """An index as an int64. A large unsigned one must not turn negative."""
    index = indices[place]
    return cast(F.min(index, INT64.limits[1]) if indices.dtype.name == "uint64" else index, INT64)


def _looked_up(x: Tensor, place: Sequence[Any]) -> Term:
    """A load even from a constant of one element, so that its index is checked."""
    return Term("load", x, *place)


def _position(wide: Term, size: Expr) -> Term:
    """An index that is still out of range keeps its value, for the error to show."""
    return F.Select((wide < 0) & (wide + size >= 0), wide + size, wide)


@operator()
def take(x: Tensor, indices: Tensor, axis: int | None = None, mode: str = "fast") -> Tensor:
    """`mode` says what an index out of range gives: an error ("fast"), or as "wrap", "clip" or "nan" say."""
    holding("integers", indices)
    one_of("mode", mode, "fast", "wrap", "clip", "nan")
    require(mode != "nan" or x.dtype.is_float, f"mode 'nan' needs floats, but x is {x.dtype}")
    source = flatten(x) if axis is None and x.ndim != 1 else x
    size = source.shape[along := axis_of(source, axis or 0)]

    def element(*i: Expr) -> Any:
        index = _index(indices, i[along : along + indices.ndim])
        clipped = F.min(F.max(index, 0), size - 1)
        chosen = {"fast": _position(index, size), "wrap": F.floormod(index, size)}.get(mode, clipped)
        found = _looked_up(source, [*i[:along], chosen, *i[along + indices.ndim :]])
        return F.Select(F.EQ(index, clipped), found, float("nan")) if mode == "nan" else found

    return compute("take", replaced(source.shape, along, *indices.shape), x.dtype, element)


@operator()
def gather_elements(data: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    holding("integers", indices)
    has_rank(indices, data.ndim)
    size = data.shape[axis := axis_of(data, axis)]
    for n in (n for n in range(data.ndim) if n != axis):
        longer = sizes.holds(indices.shape[n] - data.shape[n] - 1)
        require(not longer, f"{indices} is longer than {data} on axis {n}")
    return compute(
        "gather",
        indices.shape,
        data.dtype,
        lambda *i: _looked_up(data, replaced(i, axis, _position(_index(indices, i), size))),
    )


@operator()
def gather_nd(data: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    holding("integers", indices)
    depth, outer = indices.shape[axis_of(indices, -1)].constant or 0, indices.ndim - 1
    require(0 <= batch_dims <= outer, f"{indices} has too few axes for batch_dims={batch_dims}")
    require(
        0 < depth <= data.ndim - batch_dims, f"the last axis of {indices} does not fit {data} as an index"
    )
    for mine, theirs in zip(data.shape[:batch_dims], indices.shape):
        same(theirs, mine, lambda: f"{data} and {indices} differ in their batch")

    def element(*i: Expr) -> Any:
        chosen = [
            _position(_index(indices, [*i[:outer], n]), data.shape[batch_dims + n]) for n in range(depth)
        ]
        return _looked_up(data, [*i[:batch_dims], *chosen, *i[outer:]])

    return compute("gather", [*indices.shape[:-1], *data.shape[batch_dims + depth :]], data.dtype, element)


@operator()
def one_hot(indices: Tensor, on_value: Number, off_value: Number, depth: Dim, axis: int = -1) -> Tensor:
    """float32, or int64 if both values are integers. An index outside `range(depth)` turns nothing on."""
    holding("integers", indices)
    axis = axis_of(indices, axis, 1)
    dtype = FLOAT32 if isinstance(on_value, float) or isinstance(off_value, float) else INT64
    on, off = cast(on_value, dtype), cast(off_value, dtype)
    shape = [*indices.shape[:axis], depth, *indices.shape[axis:]]
    return compute(
        "one_hot", shape, dtype, lambda *i: F.Select(F.EQ(indices[replaced(i, axis)], i[axis]), on, off)
    )
