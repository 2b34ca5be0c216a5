"""Resizing by interpolation, one axis after another."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from xtir.dialects.index import ONE, ZERO, Expr, const, maximum, minimum
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.axis_order import AxisOrder
from xtir.dialects.relax.stages import (
    Dims,
    F,
    Tensor,
    Term,
    Value,
    cast,
    compute,
    converted,
    has_rank,
    holding,
    one_of,
    replaced,
    require,
    where,
)
from xtir.dialects.support.dtypes import FLOAT32, FLOAT64, INT64, DType

MODES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
ROUNDINGS = ("round", "round_prefer_ceil", "round_prefer_floor", "floor", "ceil")
_FINEST = 20
"""The bits in the denominator of a scale."""


def is_coarse(scale: float) -> bool:
    """Whether a scale has so few digits, as 2 and 0.75 have, that it is applied with no rounding."""
    return Fraction(scale).denominator <= 64


def as_fraction(scale: float) -> Fraction:
    """A simple fraction that is the same float32, such as 21 / 20 for 1.05."""
    exact = Fraction(scale)
    if is_coarse(scale):
        return exact
    for bits in range(_FINEST):
        fraction = exact.limit_denominator(1 << bits)
        if np.float32(float(fraction)) == np.float32(scale):
            return fraction
    return exact.limit_denominator(1 << _FINEST)


class _Ratio(NamedTuple):
    """An exact fraction of two index expressions."""

    numerator: Expr
    denominator: Expr


class ResizedAxis(NamedTuple):
    """An axis whose extent goes from `old` to `new`. A `scale` is used in place of their ratio."""

    old: Expr
    new: Expr
    scale: float | None

    def factor(self) -> _Ratio:
        """The magnification in small terms, so that a whole factor leaves no division by a symbol."""
        if self.scale is not None:
            fraction = as_fraction(self.scale)
            return _Ratio(const(fraction.numerator), const(fraction.denominator))
        if not self.new.terms and not self.old.terms:
            common = math.gcd(self.new.offset, self.old.offset) or 1
            return _Ratio(self.new // common, self.old // common)
        quotient, remainder = self.new.divide(self.old)
        if remainder == 0:
            return _Ratio(quotient, ONE)
        return _Ratio(self.new, self.old)

    @property
    def is_irregular(self) -> bool:
        """Whether a coordinate takes a division by a symbol, or floats."""
        if self.scale is not None:
            return not is_coarse(self.scale)
        return any(side.terms for side in self.factor())

    def tabulated(
        self, name: str, dtype: DType, function: Callable[[Expr], Value]
    ) -> Callable[[Expr], Value]:
        """A function of the result's index, which is looked up if coordinates are costly."""
        if not self.is_irregular:
            return function
        table = compute(name, [self.new], dtype, function)
        return lambda index: table[index]

    def clamped(self, index: Expr) -> Expr:
        """The nearest index that the source has."""
        return minimum(maximum(index, ZERO), self.old - 1)


def _exact_coordinate(index: Expr, axis: ResizedAxis, mode: str) -> _Ratio:
    """Where an index of the result lies in the source."""
    if mode == "align_corners":
        return _Ratio(index * (axis.old - 1), maximum(axis.new - 1, ONE))
    up, down = axis.factor()
    if mode == "asymmetric":
        return _Ratio(index * down, up)
    # (index + 1/2) * down / up - 1/2, over the denominator 2 * up.
    numerator = (index * 2 + 1) * down - up
    if mode == "half_pixel_symmetric":
        numerator += axis.old * up - axis.new * down
    if mode == "pytorch_half_pixel":
        # A result of one element reads the first.
        numerator *= minimum(axis.new - 1, ONE)
    return _Ratio(numerator, up * 2)


def float_coordinate(index: Expr, axis: ResizedAxis, scale: Value, mode: str) -> Value:
    """As `_exact_coordinate`, but with the rounding of float32."""
    factor = cast(scale, FLOAT32)
    position = cast(index, FLOAT32)
    if mode == "asymmetric":
        return position / factor
    if mode == "align_corners":
        return position * cast(axis.old - 1, FLOAT32) / cast(maximum(axis.new - 1, ONE), FLOAT32)
    center = (position + 0.5) / factor
    if mode == "half_pixel_symmetric":
        old = cast(axis.old, FLOAT32)
        margin = old / 2 * (1 - cast(axis.new, FLOAT32) / (factor * old))
        return margin + center - 0.5
    if mode == "pytorch_half_pixel":
        return where([axis.new - 2], center - 0.5, cast(0, FLOAT32))
    return center - 0.5


def _rounded_ratio(coordinate: _Ratio, rounding: str) -> Expr:
    numerator, denominator = coordinate
    if rounding == "floor":
        return numerator // denominator
    if rounding == "ceil":
        return numerator.ceildiv(denominator)
    if rounding == "round_prefer_floor":
        return (numerator * 2 - denominator).ceildiv(denominator * 2)
    if rounding == "round":  # a tie goes to the even index, as in TVM
        is_odd = numerator // denominator % 2
        return (numerator * 2 + denominator - 1 + is_odd) // (denominator * 2)
    return (numerator * 2 + denominator) // (denominator * 2)


def rounded_float(coordinate: Value, rounding: str) -> Term:
    if rounding == "floor":
        return F.floor(coordinate)
    if rounding == "ceil":
        return F.ceil(coordinate)
    if rounding == "round_prefer_floor":
        return F.ceil(F.Sub(coordinate, 0.5))
    if rounding == "round":
        return F.round(coordinate)
    return F.floor(F.Add(coordinate, 0.5))


def weighted(value: Term, weight: Term) -> Term:
    """A tap of weight zero adds nothing, even if it is an infinity or a NaN."""
    return F.Select(F.EQ(weight, 0), -0.0, value * weight)


def tap_weights(method: str, t: Term, a: float) -> dict[int, Term]:
    """For a coordinate that lies `t` past an element, the weight of each tap by its offset from that."""
    if method == "linear":
        return {0: 1 - t, 1: t}
    # Keys's kernel, factored so that all weights but one are exactly zero at an element.
    s = 1 - t
    return {
        -1: a * t * s * s,
        0: ((a + 2) * t - (a + 3)) * t * t + 1,
        1: ((2 * a + 3 - (a + 2) * t) * t - a) * t,
        2: a * t * t * s,
    }


def blending_dtype(dtype: DType) -> DType:
    """The float type in which elements of `dtype` are interpolated."""
    if dtype is FLOAT64 or not dtype.is_float:
        return FLOAT64
    return FLOAT32


@dataclass
class _Interpolation:
    """The options that the resizing operators share."""

    method: str
    mode: str
    rounding: str
    cubic_alpha: float
    excludes_outside: bool
    """Whether taps outside the source are left out, and the weights of the others scaled to sum to one."""

    def __post_init__(self) -> None:
        one_of("method", self.method, "nearest_neighbor", "linear", "cubic")
        one_of("coordinate_transformation_mode", self.mode, *MODES)
        one_of("rounding_method", self.rounding, *ROUNDINGS)

    def _nearest_index(self, index: Expr, axis: ResizedAxis) -> Value:
        if axis.scale is None or is_coarse(axis.scale) or self.mode == "align_corners":
            exact = _exact_coordinate(index, axis, self.mode)
            return axis.clamped(_rounded_ratio(exact, self.rounding))
        # A scale such as 0.6 is not exactly its fraction. Its rounding decides the ties, as in ONNX.
        coordinate = float_coordinate(index, axis, axis.scale, self.mode)
        nearest = cast(rounded_float(coordinate, self.rounding), INT64)
        return F.min(F.max(nearest, 0), axis.old - 1)

    def _blend(
        self,
        load: Callable[[int], Term],
        base: Expr,
        fraction: Term,
        axis: ResizedAxis,
        dtype: DType,
        is_truncated: bool,
    ) -> Term:
        """The weighted sum of the taps around a coordinate. `load` takes a tap's offset from `base`."""
        weights: dict[int, Term] = {}
        values: dict[int, Term] = {}
        for offset, weight in tap_weights(self.method, fraction, self.cubic_alpha).items():
            tap = base + offset
            if self.excludes_outside:
                is_inside = (cast(tap, INT64) >= 0) & F.LT(tap, axis.old)
                weight = F.Select(is_inside, weight, 0)
            weights[offset] = weight
            values[offset] = cast(load(offset), dtype)

        def weighted_sum(summands: list[Term]) -> Term:
            total = reduce(F.Add, summands)
            if self.excludes_outside:
                return total / reduce(F.Add, weights.values())
            return total

        if not is_truncated:
            return weighted_sum([weighted(values[offset], weights[offset]) for offset in weights])
        # Equal neighbours must give exactly their value, or truncation could make it one less.
        differences = [(values[offset] - values[0]) * weights[offset] for offset in weights if offset != 0]
        return values[0] + weighted_sum(differences)

    def _nearest_along(self, x: Tensor, number: int, axis: ResizedAxis) -> Tensor:
        source = axis.tabulated("sources", INT64, lambda index: self._nearest_index(index, axis))

        def element(*i: Expr) -> Term:
            return x[replaced(i, number, source(i[number]))]

        return compute("resize", replaced(x.shape, number, axis.new), x.dtype, element)

    def _blended_along(self, x: Tensor, number: int, axis: ResizedAxis, is_truncated: bool) -> Tensor:
        dtype = blending_dtype(x.dtype)

        def base(index: Expr) -> Expr:
            numerator, denominator = _exact_coordinate(index, axis, self.mode)
            return numerator // denominator

        def fraction(index: Expr) -> Term:
            numerator, denominator = _exact_coordinate(index, axis, self.mode)
            return cast(numerator % denominator, dtype) / cast(denominator, dtype)

        @cache
        def source(offset: int) -> Callable[[Expr], Value]:
            return axis.tabulated("sources", INT64, lambda index: axis.clamped(base(index) + offset))

        fractions = axis.tabulated("fractions", dtype, fraction)

        def element(*i: Expr) -> Term:
            def load(offset: int) -> Term:
                return x[replaced(i, number, source(offset)(i[number]))]

            return self._blend(
                load, base(i[number]), cast(fractions(i[number]), dtype), axis, dtype, is_truncated
            )

        return compute("resize", replaced(x.shape, number, axis.new), dtype, element)

    def resize(self, x: Tensor, shape: Dims, scales: tuple[float, ...] | None, dtype: DType) -> Tensor:
        """One stage for each axis that changes."""
        axes: list[tuple[int, ResizedAxis]] = []
        for number, size in enumerate(shape):
            scale = None if scales is None else scales[number]
            if size != x.shape[number] or scale not in (None, 1):
                axes.append((number, ResizedAxis(x.shape[number], size, scale)))
        if any(axis.is_irregular for _, axis in axes):
            # The innermost axis is gathered one element at a time, so it goes before the others have grown.
            axes.reverse()
        for number, axis in axes:
            if self.method == "nearest_neighbor":
                x = self._nearest_along(x, number, axis)
            else:
                x = self._blended_along(x, number, axis, is_truncated=not dtype.is_float)
        return converted(x, dtype)


@operator("image.")
def resize(
    data: Tensor,
    size: Dims,
    scales: tuple[float, ...] | None = None,
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "round",
    cubic_alpha: float = -0.75,
    cubic_exclude: int = 0,
) -> Tensor:
    """Resizes any axes. Coordinates follow `scales` where given, and else the ratio of the extents."""
    has_rank(data, len(size))
    if scales is not None:
        has_rank(data, len(scales))
        require(all(1e-6 < scale < 1e6 for scale in scales), "scales must lie between 1e-6 and 1e6")
    interpolation = _Interpolation(
        method, coordinate_transformation_mode, rounding_method, cubic_alpha, bool(cubic_exclude)
    )
    dtype = holding("numbers", data)
    return interpolation.resize(data, size, scales, dtype)


@operator("image.")
def resize2d(
    data: Tensor,
    size: Dims,
    roi: tuple[float, ...] | None = None,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "round",
    cubic_alpha: float = -0.75,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: DType | None = None,
) -> Tensor:
    """`roi` and `extrapolation_value` have no effect in the supported modes."""
    order = AxisOrder("layout", layout, "NCHW")
    require(len(size) in (1, 2), "size needs 1 or 2 values")
    height = size[0]
    width = size[-1]
    batch, channels, _, _ = order.logical_shape(data)
    shape = order.stored_shape([batch, channels, height, width])
    interpolation = _Interpolation(
        method, coordinate_transformation_mode, rounding_method, cubic_alpha, bool(cubic_exclude)
    )
    dtype = out_dtype or holding("numbers", data)
    return interpolation.resize(data, tuple(shape), None, dtype)
