"""Resizing with coordinates that are computed at run time in float32, and with filters of any width."""

from __future__ import annotations

from dataclasses import dataclass

from xtir.dialects.index import ONE, Expr, const, maximum
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.resizing import (
    MODES,
    ROUNDINGS,
    ResizedAxis,
    blending_dtype,
    float_coordinate,
    rounded_float,
    weighted,
)
from xtir.dialects.relax.stages import (
    Dims,
    F,
    Ints,
    Tensor,
    Term,
    Value,
    axes_of,
    cast,
    compute,
    converted,
    has_shape,
    holding,
    one_of,
    reduction,
    replaced,
    require,
    where,
)
from xtir.dialects.support.dtypes import FLOAT32, INT64, DType

_CROPPING = "tf_crop_and_resize"
_LEGACY_ROUNDING = "toward_larger_scale"
_RADII = {"linear": 1, "cubic": 2}
"""How far each filter reaches to either side, before it is stretched."""


def _cropped_coordinate(index: Expr, axis: ResizedAxis, start: Term, end: Term) -> Value:
    last = cast(axis.old - 1, FLOAT32)
    along = cast(index, FLOAT32) * (end - start) * last / cast(axis.new - 1, FLOAT32)
    return where([axis.new - 2], start * last + along, (start + end) * 0.5 * last)


def _index_inside(place: Term, size: Expr) -> Term:
    """A NaN gives 0."""
    index = cast(F.Select(place > 0, F.min(place, cast(size, FLOAT32)), 0), INT64)
    return F.min(index, size - 1)


@dataclass
class _Filter:
    """How one axis is resampled, given where each index of the result lies in the source."""

    axis: ResizedAxis
    coordinates: Tensor
    scale: Term

    def nearest(self, x: Tensor, number: int, rounding: str) -> Tensor:
        def source(i: Expr) -> Term:
            place = self.coordinates[i]
            if rounding != _LEGACY_ROUNDING:
                return _index_inside(rounded_float(place, rounding), self.axis.old)
            return _index_inside(F.Select(self.scale < 1, F.ceil(place), F.floor(place)), self.axis.old)

        sources = compute("sources", [self.axis.new], INT64, source)
        shape = replaced(x.shape, number, self.axis.new)
        return compute("resample", shape, x.dtype, lambda *i: x[replaced(i, number, sources[i[number]])])

    def taps(
        self, method: str, alpha: float, excludes_outside: bool, antialias: bool, dtype: DType
    ) -> tuple[Tensor, Tensor]:
        """For each tap and each index of the result, an index of the source and its weight."""
        old, new, _ = self.axis
        radius = _RADII[method]
        reach = const(radius)
        stretch: Value = 1.0
        if antialias:
            # Rounding made the extent at most half an element more than the scale times the old one.
            reach = maximum((old * radius * 2).ceildiv(maximum(new * 2 - 1, ONE)), reach)
            stretch = F.min(self.scale, 1)
        shape = [reach * 2, new]

        def place(tap: Expr, i: Expr) -> Term:
            return F.floor(self.coordinates[i]) + cast(tap + 1 - reach, FLOAT32)

        def weight(tap: Expr, i: Expr) -> Term:
            d = cast(F.abs(place(tap, i) - self.coordinates[i]), dtype) * stretch
            if method == "linear":
                value = F.max(1 - d, 0)
            else:
                near = ((alpha + 2) * d * d - d - 1) * (d - 1)
                value = F.Select(d < 1, near, F.Select(d < 2, alpha * (d - 1) * (d - 2) * (d - 2), 0))
            if excludes_outside:
                return F.Select((place(tap, i) >= 0) & (place(tap, i) < cast(old, FLOAT32)), value, 0)
            return value

        sources = compute("sources", shape, INT64, lambda tap, i: _index_inside(place(tap, i), old))
        weights = compute("weights", shape, dtype, weight)
        if not antialias and not excludes_outside:
            return sources, weights
        totals = reduction("totals", "sum", [new], shape[:1], dtype, lambda i, tap: weights[tap[0], i[0]])
        return sources, compute("shares", shape, dtype, lambda tap, i: weights[tap, i] / totals[i])


def _blended(x: Tensor, number: int, sources: Tensor, weights: Tensor, is_truncated: bool) -> Tensor:
    count, extent = weights.shape
    shape = replaced(x.shape, number, extent)

    def value(i: Dims, tap: Expr) -> Term:
        return cast(x[replaced(i, number, sources[tap, i[number]])], weights.dtype)

    def summand(i: Dims, steps: Dims) -> Term:
        (tap,) = steps
        # Equal neighbours must give exactly their value, or truncation could make it one less.
        change = value(i, tap) - value(i, count // 2) if is_truncated else value(i, tap)
        return weighted(change, weights[tap, i[number]])

    total = reduction("resample", "sum", shape, [count], weights.dtype, summand)
    if is_truncated:
        return compute("resample", shape, weights.dtype, lambda *i: value(i, count // 2) + total[i])
    return total


@operator("image.")
def resample(
    data: Tensor,
    scales: Tensor,
    roi: Tensor | None = None,
    *,
    size: Dims,
    axes: Ints,
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "round",
    cubic_alpha: float = -0.75,
    cubic_exclude: int = 0,
    antialias: bool = False,
    extrapolation_value: float = 0.0,
) -> Tensor:
    """As `resize`, for the `axes` alone. Each has a scale in a tensor, and its scaled extent in `size`.

    `roi` has the starts and then the ends for the mode "tf_crop_and_resize". The rounding method
    "toward_larger_scale" rounds up on an axis that shrinks, and else down.
    """
    dtype = holding("numbers" if method != "nearest_neighbor" else "anything", data)
    mode = one_of("coordinate_transformation_mode", coordinate_transformation_mode, *MODES, _CROPPING)
    one_of("method", method, "nearest_neighbor", *_RADII)
    one_of("rounding_method", rounding_method, *ROUNDINGS, _LEGACY_ROUNDING)
    numbers = axes_of(data, axes)
    require(len(size) == len(numbers), "size needs a value for each of the axes")
    holding("floats", scales)
    has_shape(scales, [const(len(numbers))])
    require((roi is not None) == (mode == _CROPPING), f"roi is for the mode {_CROPPING!r}, which needs it")
    if roi is not None:
        has_shape(roi, [const(len(numbers) * 2)])

    def filter_of(place: int) -> _Filter:
        axis = ResizedAxis(data.shape[numbers[place]], size[place], None)
        scale = cast(scales[place], FLOAT32)

        def coordinate(i: Expr) -> Value:
            if roi is None:
                return float_coordinate(i, axis, scale, mode)
            start, end = cast(roi[place], FLOAT32), cast(roi[place + len(numbers)], FLOAT32)
            return _cropped_coordinate(i, axis, start, end)

        return _Filter(axis, compute("coordinates", [axis.new], FLOAT32, coordinate), scale)

    filters = {number: filter_of(place) for place, number in enumerate(numbers)}
    x = data
    # The innermost axis is gathered one element at a time, so it goes before the others have grown.
    for number, filter in sorted(filters.items(), reverse=not antialias):
        if method == "nearest_neighbor":
            x = filter.nearest(x, number, rounding_method)
        else:
            taps = filter.taps(method, cubic_alpha, bool(cubic_exclude), antialias, blending_dtype(dtype))
            x = _blended(x, number, *taps, is_truncated=not dtype.is_float)

    def element(*i: Expr) -> Term:
        value = x[i]
        if x.dtype.is_float and not dtype.is_float:
            lowest, highest = dtype.limits
            value = F.min(F.max(F.round(value) if antialias else value, float(lowest)), float(highest))
        value = cast(value, dtype)
        if roi is not None:
            for number, filter in filters.items():
                place = filter.coordinates[i[number]]
                is_outside = (place < 0) | (place > cast(filter.axis.old - 1, FLOAT32))
                value = F.Select(is_outside, cast(extrapolation_value, dtype), value)
        return value

    return (
        converted(x, dtype) if roi is None and dtype.is_float else compute("result", x.shape, dtype, element)
    )
