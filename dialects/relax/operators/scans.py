"""Operators that combine each element with those before it on an axis."""

from __future__ import annotations

from collections.abc import Callable

from xtir.dialects.index import Expr
from xtir.dialects.relax import sizes
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.elementwise import log_add_exp
from xtir.dialects.relax.operators.layout import flatten
from xtir.dialects.relax.stages import (
    Dims,
    F,
    Tensor,
    Term,
    Value,
    accumulator,
    axis_of,
    cast,
    compute,
    converted,
    holding,
    replaced,
    where,
)
from xtir.dialects.support.dtypes import FLOAT32, FLOAT64, DType

_BLOCK_LENGTH = 2048
_Combiner = Callable[[Value, Value], Term]


def _scan(
    name: str,
    shape: Dims,
    dtype: DType,
    axis: int,
    combine: _Combiner,
    term: Callable[[Dims], Value],
    period: int | None = None,
) -> Tensor:
    """Combines the terms so far along an axis, and starts anew after each `period` of them."""

    def element(*i: Expr) -> Value:
        position = i[axis]
        if period is not None:
            position %= period
        previous = scan[replaced(i, axis, i[axis] - 1)]
        return where([position - 1], combine(previous, term(i)), term(i))

    scan = Tensor(shape, dtype, name, element, scan=axis)
    return scan


def _sums_by_blocks(shape: Dims, axis: int, term: Callable[[Dims], Value], dtype: DType) -> Tensor:
    """A scan in each block, and one over their totals: one float32 sum would come to dwarf its terms."""
    within_block = _scan("cumsum_within", shape, FLOAT32, axis, F.Add, term, _BLOCK_LENGTH)

    def total_of_previous_block(i: Dims) -> Value:
        block = i[axis]
        total = within_block[replaced(i, axis, block * _BLOCK_LENGTH - 1)]
        # Adding -0.0 changes no number, not even a zero.
        return where([block - 1], total, cast(-0.0, FLOAT32))

    block_count = sizes.simplified(shape[axis].ceildiv(_BLOCK_LENGTH))
    shape_of_blocks = tuple(replaced(shape, axis, block_count))
    before_block = _scan("cumsum_earlier", shape_of_blocks, FLOAT32, axis, F.Add, total_of_previous_block)

    def element(*i: Expr) -> Term:
        block = i[axis] // _BLOCK_LENGTH
        return before_block[replaced(i, axis, block)] + within_block[i]

    return compute("cumsum", shape, dtype, element)


def _declare_scan(name: str, combine: _Combiner, identity: int) -> None:
    def definition(
        data: Tensor, axis: int | None = None, dtype: DType | None = None, exclusive: bool = False
    ) -> Tensor:
        if dtype is None:
            dtype = holding("numbers", data)
        if axis is None:
            data = flatten(data)
            axis = 0
        axis = axis_of(data, axis)
        wide = accumulator(dtype)

        def term(i: Dims) -> Value:
            if not exclusive:
                return cast(data[i], wide)
            previous = i[axis] - 1
            value = cast(data[replaced(i, axis, previous)], wide)
            return where([previous], value, cast(identity, wide))

        fits_one_block = sizes.holds(_BLOCK_LENGTH - data.shape[axis])
        if name == "cumsum" and wide is FLOAT32 and not fits_one_block:
            return _sums_by_blocks(data.shape, axis, term, dtype)
        return converted(_scan(name, data.shape, wide, axis, combine, term), dtype)

    operator(name)(definition)


_declare_scan("cumsum", F.Add, identity=0)
_declare_scan("cumprod", F.Mul, identity=1)


@operator()
def logcumsumexp(data: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `cumsum(exp(data))`, with no overflow. It accumulates in float64."""
    dtype = holding("floats", data)
    axis = axis_of(data, axis)
    scan = _scan("logcumsumexp", data.shape, FLOAT64, axis, log_add_exp, lambda i: cast(data[i], FLOAT64))
    return converted(scan, dtype)
