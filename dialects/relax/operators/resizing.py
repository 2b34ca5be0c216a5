"""Resizing by interpolation, one axis after another."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

from xtir.dialects.dtypes import FLOAT32, FLOAT64, INT64, DType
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
)

_MODES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
_ROUNDINGS = ("round", "round_prefer_ceil", "round_prefer_floor", "floor", "ceil")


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
            ratio = Fraction(scale).limit_denominator(1 << 20)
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
        a = self.alpha

        def near(d: Term) -> Term:
            return ((a + 2) * d - (a + 3)) * d * d + 1

        def far(d: Term) -> Term:
            return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a

        return {-1: far(t + 1), 0: near(t), 1: near(1 - t), 2: far(2 - t)}

    def along(self, x: Tensor, axis: int, new: Expr, scale: float | None) -> Tensor:
        old, nearest = x.shape[axis], self.method == "nearest_neighbor"
        wide = x.dtype if nearest or x.dtype is FLOAT64 else FLOAT32

        def element(*i: Expr) -> Any:
            def at(index: Expr) -> Term:
                return x[replaced(i, axis, minimum(maximum(index, ZERO), old - 1))]

            over, under = self._source(i[axis], old, new, scale)
            if nearest:
                rounded = {"floor": over // under, "ceil": over.ceildiv(under)}
                rounded["round_prefer_floor"] = (over * 2 - under).ceildiv(under * 2)
                return at(rounded.get(self.rounding, (over * 2 + under) // (under * 2)))
            first, weights = over // under, self._weights(cast(over % under, wide) / cast(under, wide))
            if self.exclude:
                inside = {n: (cast(first + n, INT64) >= 0) & F.LT(first + n, old) for n in weights}
                weights = {n: F.Select(inside[n], weight, 0) for n, weight in weights.items()}
            total = reduce(F.Add, [cast(at(first + n), wide) * weight for n, weight in weights.items()])
            return total / reduce(F.Add, weights.values()) if self.exclude else total

        return compute("resize", replaced(x.shape, axis, new), wide, element)

    def resize(self, x: Tensor, shape: Dims, scales: tuple[float, ...] | None, dtype: DType) -> Tensor:
        for axis, size in enumerate(shape):
            scale = None if scales is None else scales[axis]
            if size != x.shape[axis] or scale not in (None, 1):
                x = self.along(x, axis, size, scale)
        return converted(x, dtype)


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
