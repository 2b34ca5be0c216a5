"""Operators that write at indices which are data.

Updates are applied in row-major order, so the last of those with one index wins. An index that is out of
range is an error, and a negative one counts back.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from xtir.dialects.relax.stages import (
    accumulator,
    axis_of,
    broadcast_shape,
    common_dtype,
    expect,
    has_rank,
    has_shape,
    holding,
    one_of,
    replaced,
    require,
    same,
)
from xtir.dialects.support import dtypes
from xtir.dialects.support.dtypes import BOOL, INT64
from xtir.script.ir_builder import tirx as T
from xtir.script.ir_builder.base import listed
from xtir.script.ir_builder.relax.algorithms.procedures import (
    Buffer,
    block,
    call_procedure,
    checking,
    described,
    typed,
)
from xtir.script.ir_builder.relax.annotations import Tuple
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.operators import FUNCTIONS
from xtir.script.ir_builder.tirx.expr import PrimExpr

_Combiner = Callable[[PrimExpr, PrimExpr], PrimExpr]
_COMBINERS: dict[str, _Combiner] = {"add": operator.add, "mul": operator.mul, "max": T.max, "min": T.min}
_ON_BOOLEANS: dict[str, _Combiner] = {
    "add": operator.or_,
    "mul": operator.and_,
    "max": operator.or_,
    "min": operator.and_,
}
_REDUCTIONS = ("update", *_COMBINERS, "mean")
_Target = Callable[[Buffer, Buffer, list[PrimExpr]], list[PrimExpr]]
"""From the data, the indices and the place of an update, the place that it goes to."""


def _as_int64(index: PrimExpr) -> PrimExpr:
    """A large unsigned one must not turn negative."""
    if index.dtype == "uint64":
        _, highest = INT64.limits
        index = T.min(index, T.uint64(highest))
    return T.bind(index, "int64")


def _from_front(given: PrimExpr, size: PrimExpr) -> PrimExpr:
    """One out of range keeps its value, for the error to show."""
    index = _as_int64(given)
    return T.bind(T.Select((index < 0) & (index + size >= 0), index + size, index))


def _mean(data: Any, updates: Any, added: Callable[[Var, Var], Var]) -> Var:
    """The mean of each element and its updates. That of integers is rounded down."""
    dtype = dtypes.named(data.ty.dtype)
    wide = {"float": "float64", "int": "int64", "uint": "uint64"}[dtype.kind]
    counts = added(FUNCTIONS["ones_like"](data, wide), FUNCTIONS["ones_like"](updates, wide))

    def total(part: Callable[[Var], Var]) -> Var:
        return added(part(data.astype(wide)), part(updates.astype(wide)))

    if dtype.is_float:
        return (total(lambda x: x) / counts).astype(dtype.name)
    # The halves are summed apart, so that no sum overflows.
    base = 1 << 32
    high = total(lambda x: x // base)
    low = total(lambda x: x % base)
    return (high // counts * base + (high % counts * base + low) // counts).astype(dtype.name)


def _scatter(
    name: str,
    data: object,
    indices: object,
    updates: object,
    reduction: str,
    target: _Target,
    ordered: Sequence[int],
) -> Var:
    """Updates that differ only along their `ordered` axes may meet in one place."""
    with checking(name):
        one_of("reduction", reduction, *_REDUCTIONS)
        holding("integers", described("indices", indices))
        kind = "numbers" if reduction == "mean" else "anything"
        dtype = holding(kind, described("data", data), described("updates", updates))
    if reduction == "mean":
        return _mean(data, updates, lambda x, y: _scatter(name, x, indices, y, "add", target, ordered))

    def body(data: Buffer, indices: Buffer, updates: Buffer, result: Buffer) -> None:
        with block("copy", *data.shape) as place:
            result[tuple(place)] = data[tuple(place)]
        with block("scatter", *updates.shape, ordered=ordered) as source:
            place = tuple(target(data, indices, source))
            value = updates[tuple(source)]
            if reduction != "update":
                combiners = _ON_BOOLEANS if dtype is BOOL else _COMBINERS
                wide = accumulator(dtype).name
                value = combiners[reduction](result[place].astype(wide), value.astype(wide))
            result[place] = value.astype(dtype.name)

    operands = {"data": data, "indices": indices, "updates": updates}
    return call_procedure(name, body, operands, {"result": typed(described("data", data).shape, dtype)})


def scatter_elements(
    data: object, indices: object, updates: object, axis: int = 0, reduction: str = "update"
) -> Var:
    """The opposite of `gather_elements`. `reduction` may be "add", "mul", "max", "min" or "mean" too."""
    with checking("scatter_elements"):
        x, chosen = described("data", data), described("indices", indices)
        axis = axis_of(x, axis)
        has_rank(chosen, x.ndim)
        has_shape(described("updates", updates), chosen.shape)
        for other in range(x.ndim):
            if other != axis:
                expect(x.shape[other] - chosen.shape[other], f"{chosen} is longer than {x} on axis {other}")

    def target(data: Buffer, indices: Buffer, source: list[PrimExpr]) -> list[PrimExpr]:
        return replaced(source, axis, _from_front(indices[tuple(source)], data.shape[axis]))

    return _scatter("scatter_elements", data, indices, updates, reduction, target, [axis])


def scatter_nd(data: object, indices: object, updates: object, reduction: str = "update") -> Var:
    """The opposite of `gather_nd`. `reduction` may be "add", "mul", "max", "min" or "mean" too."""
    with checking("scatter_nd"):
        x, chosen = described("data", data), described("indices", indices)
        last_axis = axis_of(chosen, -1)
        depth = chosen.shape[last_axis].offset
        fits = not chosen.shape[last_axis].terms and depth <= x.ndim
        require(fits, f"the last axis of {chosen} does not fit {x} as an index")
        has_shape(described("updates", updates), [*chosen.shape[:last_axis], *x.shape[depth:]])

    def target(data: Buffer, indices: Buffer, source: list[PrimExpr]) -> list[PrimExpr]:
        row = source[:last_axis]
        positions = [_from_front(indices[*row, column], data.shape[column]) for column in range(depth)]
        return [*positions, *source[last_axis:]]

    return _scatter("scatter_nd", data, indices, updates, reduction, target, range(last_axis))


def index_put(data: object, indices: Any, values: object, accumulate: bool = False) -> Var:
    """`data[indices] = values`, or `+=`, for a tensor of indices for each leading axis. All broadcast."""
    is_tuple = isinstance(getattr(indices, "ty", None), Tuple)
    columns = list(indices) if is_tuple else listed(indices)
    with checking("index_put"):
        x = described("data", data)
        require(0 < len(columns) <= x.ndim, f"{x} cannot take {len(columns)} tensors of indices")
        chosen = [described(f"indices[{number}]", column) for number, column in enumerate(columns)]
        holding("integers", *chosen)
        shape = broadcast_shape(*chosen)
    rows = FUNCTIONS["stack"]([FUNCTIONS["broadcast_to"](column, shape) for column in columns], -1)
    updates = FUNCTIONS["broadcast_to"](values, [*shape, *x.shape[len(columns) :]])
    return scatter_nd(data, rows, updates, "add" if accumulate else "update")


def scatter_windows(data: object, starts: object, updates: object, axis: int, wraps: bool = False) -> Var:
    """Writes each sample of `updates` along `axis`, from its own start on, as into a cache of keys."""
    with checking("scatter_windows"):
        x, new = described("data", data), described("updates", updates)
        axis = axis_of(x, axis)
        require(axis > 0, "axis 0 is that of the samples")
        common_dtype(x, new)
        has_rank(new, x.ndim)
        has_shape(described("starts", starts), x.shape[:1])
        for own, wanted in zip(replaced(new.shape, axis), replaced(x.shape, axis)):
            same(own, wanted, lambda: f"{x} and {new} may differ only on axis {axis}")
        expect(x.shape[axis] - new.shape[axis], f"{new} is longer than {x} on axis {axis}")

    def target(data: Buffer, starts: Buffer, source: list[PrimExpr]) -> list[PrimExpr]:
        start = _as_int64(starts[source[0]])
        size = data.shape[axis]
        position = (start % size + source[axis]) % size if wraps else start + source[axis]
        return replaced(source, axis, T.bind(position))

    return _scatter("scatter_windows", data, starts, updates, "update", target, [axis])


NAMES = {
    function.__name__: function for function in (scatter_elements, scatter_nd, index_put, scatter_windows)
}
