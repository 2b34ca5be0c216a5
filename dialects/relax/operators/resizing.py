"""Resizing by interpolation, one axis after another."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from xtir.dialects.index import ZERO, Expr, const, maximum, minimum
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.windows import Layout
from xtir.dialects.relax.stages import (
    Dims,
    F,
    Tensor,
    Term,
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

_MODES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
_ROUNDINGS = ("round", "round_prefer_ceil", "round_prefer_floor", "floor", "ceil")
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


@dataclass
class _Interpolation:
    method: str
    mode: str
    rounding: str
    alpha: float
    exclude: bool

    def __post_init__(self) -> None:
        one_of("method", self.method, "nearest_neighbor", "linear", "cubic")
        one_of("coordinate_transformation_mode", self.mode, *_MODES)
        one_of("rounding_method", self.rounding, *_ROUNDINGS)

    def _source(self, i: Expr, old: Expr, new: Expr, scale: float | None) -> tuple[Expr, Expr]:
        """The coordinate in the source, as an exact fraction."""
        if self.mode == "align_corners":
            return i * (old - 1), maximum(new - 1, const(1))
        if scale is not None:
            ratio = as_fraction(scale)
            up, down = const(ratio.numerator), const(ratio.denominator)
        else:
            up, down = (const(n) for n in _ratio(new, old))
        if self.mode == "asymmetric":
            return i * down, up
        centred = (i * 2 + 1) * down - up
        if self.mode == "half_pixel_symmetric":
            centred += old * up - new * down
        if self.mode == "pytorch_half_pixel":
            centred *= minimum(new - 1, const(1))
        return centred, up * 2

    def _weights(self, t: Term) -> dict[int, Any]:
        if self.method == "linear":
            return {0: 1 - t, 1: t}
        # Keys's kernel, factored so that all weights but one are exactly zero at an element.
        a = self.alpha
        s = 1 - t
        return {
            -1: a * t * s * s,
            0: ((a + 2) * t - (a + 3)) * t * t + 1,
            1: ((2 * a + 3 - (a + 2) * t) * t - a) * t,
            2: a * t * t * s,
        }

    def _nearest(self, over: Expr, under: Expr) -> Expr:
        if self.rounding == "floor":
            return over // under
        if self.rounding == "ceil":
            return over.ceildiv(under)
        if self.rounding == "round_prefer_floor":
            return (over * 2 - under).ceildiv(under * 2)
        return (over * 2 + under) // (under * 2)

    def _nearest_in_floats(self, i: Expr, old: Expr, new: Expr, scale: float) -> Term:
        """A scale such as 0.6 is not exactly its fraction. Its rounding decides the ties, as in ONNX."""
        factor = cast(scale, FLOAT32)
        if self.mode == "asymmetric":
            place = cast(i, FLOAT32) / factor
        elif self.mode == "half_pixel_symmetric":
            extent = cast(old, FLOAT32)
            margin = extent / 2 * (1 - cast(new, FLOAT32) / (factor * extent))
            place = margin + (cast(i, FLOAT32) + 0.5) / factor - 0.5
        else:
            place = (cast(i, FLOAT32) + 0.5) / factor - 0.5
        if self.mode == "pytorch_half_pixel":
            place = where([new - 2], place, cast(0, FLOAT32))
        if self.rounding in ("floor", "ceil"):
            rounded = Term(self.rounding, place)
        elif self.rounding == "round_prefer_floor":
            rounded = F.ceil(place - 0.5)
        else:
            rounded = F.floor(place + 0.5)
        return F.min(F.max(cast(rounded, INT64), 0), old - 1)

    def _blend(
        self, at: Callable[[Expr], Term], over: Expr, under: Expr, old: Expr, wide: DType, whole: bool
    ) -> Term:
        """With `whole`, the result is to be truncated, so equal neighbours must give exactly their value."""
        first = over // under
        weights = self._weights(cast(over % under, wide) / cast(under, wide))
        if self.exclude:
            inside = {n: (cast(first + n, INT64) >= 0) & F.LT(first + n, old) for n in weights}
            weights = {n: F.Select(inside[n], weight, 0) for n, weight in weights.items()}
        values = {n: cast(at(first + n), wide) for n in weights}
        if whole:
            total = reduce(F.Add, [(values[n] - values[0]) * weights[n] for n in weights if n != 0])
        else:
            total = reduce(F.Add, [_weighted(values[n], weights[n]) for n in weights])
        if self.exclude:
            total = total / reduce(F.Add, weights.values())
        return values[0] + total if whole else total

    def along(self, x: Tensor, axis: int, new: Expr, scale: float | None, whole: bool) -> Tensor:
        old = x.shape[axis]
        nearest = self.method == "nearest_neighbor"
        if nearest:
            wide = x.dtype
        elif x.dtype is FLOAT64 or not x.dtype.is_float:
            wide = FLOAT64
        else:
            wide = FLOAT32

        def element(*i: Expr) -> Any:
            def at(index: Expr) -> Term:
                return x[replaced(i, axis, minimum(maximum(index, ZERO), old - 1))]

            if nearest and scale is not None and not is_coarse(scale) and self.mode != "align_corners":
                return x[replaced(i, axis, self._nearest_in_floats(i[axis], old, new, scale))]
            over, under = self._source(i[axis], old, new, scale)
            if nearest:
                return at(self._nearest(over, under))
            return self._blend(at, over, under, old, wide, whole)

        return compute("resize", replaced(x.shape, axis, new), wide, element)

    def resize(self, x: Tensor, shape: Dims, scales: tuple[float, ...] | None, dtype: DType) -> Tensor:
        whole = not dtype.is_float
        for axis, size in enumerate(shape):
            scale = None if scales is None else scales[axis]
            if size != x.shape[axis] or scale not in (None, 1):
                x = self.along(x, axis, size, scale, whole)
        return converted(x, dtype)


def _weighted(value: Term, weight: Term) -> Term:
    """A tap of weight zero adds nothing, even if it is an infinity or a NaN."""
    return F.Select(F.EQ(weight, 0), -0.0, value * weight)


def _ratio(new: Expr, old: Expr) -> tuple[Expr | int, Expr | int]:
    """`new / old` in small terms, so that a whole factor leaves no division by a symbol."""
    if not new.terms and not old.terms:
        common = math.gcd(new.offset, old.offset) or 1
        return new.offset // common, old.offset // common
    quotient, rest = new.divide(old)
    return (quotient, 1) if rest == 0 else (new, old)


@operator("image.")
def resize(
    data: Tensor, size: Dims, scales: tuple[float, ...] | None = None, method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel", rounding_method: str = "round",
    cubic_alpha: float = -0.75, cubic_exclude: int = 0,
) -> Tensor:  # fmt: skip
    """Resizes any axes. Coordinates follow `scales` where given, and else the ratio of the extents."""
    has_rank(data, len(size))
    if scales is not None:
        has_rank(data, len(scales))
        require(all(1e-6 < scale < 1e6 for scale in scales), "scales must lie between 1e-6 and 1e6")
    how = _Interpolation(
        method, coordinate_transformation_mode, rounding_method, cubic_alpha, bool(cubic_exclude)
    )
    return how.resize(data, size, scales, holding("numbers", data))


@operator("image.")
def resize2d(
    data: Tensor, size: Dims, roi: tuple[float, ...] | None = None, layout: str = "NCHW",
    method: str = "linear", coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "round", cubic_alpha: float = -0.75, cubic_exclude: int = 0,
    extrapolation_value: float = 0.0, out_dtype: DType | None = None,
) -> Tensor:  # fmt: skip
    """`roi` and `extrapolation_value` have no effect in the supported modes."""
    order = Layout("layout", layout, "NCHW")
    require(len(size) in (1, 2), "size needs 1 or 2 values")
    shape = order.write([*order.shape(data)[:2], size[0], size[-1]])
    how = _Interpolation(
        method, coordinate_transformation_mode, rounding_method, cubic_alpha, bool(cubic_exclude)
    )
    return how.resize(data, tuple(shape), None, out_dtype or holding("numbers", data))
