"""Gives sizes for the integers that a model finds only as it runs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from xdsl.ir import Operation, SSAValue

from xtir.dialects import relax
from xtir.dialects.index import ZERO, Expr, Var, const, maximum
from xtir.dialects.index.expr import count_calls
from xtir.dialects.relax import sizes
from xtir.dialects.support.dtypes import INT64
from xtir.dialects.support.errors import ExecutionError
from xtir.importers.common.ratios import Ratio, Unknown
from xtir.importers.common.shapes import Shapes, as_size, is_small, object_array, run_on_sizes
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.expr import Var as Variable
from xtir.script.ir_builder.sizes import to_size

_MOST_CALLS = 48
_MOST_CALLS_ON_DATA = 3
"""An extent with more minima, maxima and divisions gets a name, which keeps the proofs on it quick."""
_MOVES = (
    "concat",
    "reshape",
    "expand_dims",
    "squeeze",
    "flatten",
    "strided_slice",
    "take",
    "permute_dims",
    "astype",
    "add",
    "subtract",
    "multiply",
    "negative",
    "flip",
)
"""The operators through which it is worth finding out which elements are known now."""


def _holds_integers(value: SSAValue) -> bool:
    return isinstance(value.type, relax.TensorType) and value.type.dtype.kind in ("int", "uint")


def bound(tensor: object, what: str) -> list[Expr]:
    """A new size for each element of a small tensor, none of which may be negative."""
    return [to_size(size) for size in R.bind_sizes(R.reshape(tensor, [-1]), message=what).ty.values]


class LateSizes:
    """An integer from data is the difference of two new sizes, of which one is zero."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._read: ChainMap[SSAValue, np.ndarray] = ChainMap()
        self._names: ChainMap[Expr, Expr] = ChainMap()
        self._parts: dict[Expr, Expr] = {}
        """For each integer that has been read, its part above zero."""
        self._from_data: set[Var] = set()
        self._given: set[Var] = set()

    @contextmanager
    def region(self) -> Iterator[None]:
        """The sizes that are defined meanwhile cannot be used afterwards."""
        outer = self._read, self._names
        self._read = self._read.new_child()
        self._names = self._names.new_child()
        try:
            yield
        finally:
            self._read, self._names = outer

    def values(self, value: SSAValue) -> np.ndarray | None:
        """The elements of a tensor of a few integers. Those beyond any extent are clipped."""
        type = value.type
        if not _holds_integers(value) or not isinstance(type, relax.TensorType) or not is_small(type):
            return None
        array = self._elements(value)
        return object_array([as_size(Ratio.of(element)) for element in array.flat], array.shape)

    def _elements(self, value: SSAValue) -> np.ndarray:
        known = self._shapes.values(value)
        if known is not None:
            return known
        if value not in self._read:
            try:
                self._read[value] = self._followed(value)
            except (Unknown, ExecutionError):
                self._read[value] = self._bind(value)
        return self._read[value]

    def _followed(self, value: SSAValue) -> np.ndarray:
        op = value.owner
        if not isinstance(op, relax.OperatorOp) or op.OPERATOR.name not in _MOVES:
            raise Unknown
        if not all(map(_holds_integers, op.operands)) or not all(map(is_small, op.applied().operands)):
            raise Unknown
        (result,), conditions = run_on_sizes(op, [self._elements(operand) for operand in op.operands])
        if conditions:
            raise Unknown
        return result

    def _bind(self, value: SSAValue) -> np.ndarray:
        tensor = Variable.of(value)
        shape = [int(extent) for extent in tensor.ty.shape]
        if tensor.ty.dtype == "uint64":
            tensor = R.minimum(tensor, sizes.BEYOND)
        flat = R.reshape(tensor.astype(INT64), [-1])
        clipped = R.maximum(R.minimum(flat, sizes.BEYOND - 1), 1 - sizes.BEYOND)
        above, below = (bound(R.maximum(part, 0), "a size") for part in (clipped, -clipped))
        self._parts.update({own - other: own for own, other in zip(above, below)})
        self._from_data.update(sizes.symbols([*above, *below]))
        if len(above) > 1 or not isinstance(value.owner, Operation):
            self._given.update(sizes.symbols(above))
        return object_array([Ratio(own - other) for own, other in zip(above, below)], shape)

    def at_least_zero(self, size: Expr | int) -> Expr:
        """The larger of it and zero, in the simplest terms."""
        size = const(size)
        return self._parts[size] if size in self._parts else sizes.simplified(maximum(size, ZERO))

    def is_from_data(self, size: Expr) -> bool:
        return not self._from_data.isdisjoint(size.vars)

    def is_given(self, size: Expr) -> bool:
        """Whether it comes from an input or a vector of data, and is no count that the model takes."""
        return not self._given.isdisjoint(size.vars)

    def named(self, size: Expr) -> Expr:
        """An extent; or a new size for it, if it is long."""
        limit = _MOST_CALLS_ON_DATA if self.is_from_data(size) else _MOST_CALLS
        if count_calls(size) <= limit:
            return size
        if size not in self._names:
            self._names[size] = to_size(R.bind_sizes(R.shape([size]), message="an extent").ty.values[0])
        return self._names[size]
