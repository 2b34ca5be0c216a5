"""Pools over regions of images. A row of `rois` has a sample's number, and then x1, y1, x2 and y2."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from xtir.dialects.index import const
from xtir.dialects.relax.operators.windows import per_axis
from xtir.dialects.relax.stages import accumulator, has_rank, has_shape, holding, one_of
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
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.operators import FUNCTIONS
from xtir.script.ir_builder.tirx.expr import PrimExpr

_FARTHEST = float(1 << 24)
"""No corner of a region may lie farther from the origin."""
_SPARE_POINTS = 8
"""More than rounding can move a point by."""


def _region(data: Buffer, rois: Buffer, roi: PrimExpr, scale: float) -> tuple[PrimExpr, list[PrimExpr]]:
    """The sample, and the scaled corners."""
    corners = [T.bind(rois[roi, column] * T.cast(T.float64(scale), rois.dtype)) for column in range(1, 5)]
    for corner in corners:
        T.Assert(T.fabs(corner) <= _FARTHEST, "a region of interest must lie within 2**24 of the origin")
    sample = T.bind(rois[roi, 0], "int64")
    T.check_index(sample, data.shape[0], "the samples")
    return sample, corners


def _clamped(index: PrimExpr, last: PrimExpr) -> PrimExpr:
    return T.bind(T.max(T.min(index, last), 0))


class _Bin(NamedTuple):
    """One axis of a bin, which has evenly spaced points."""

    start: PrimExpr
    length: PrimExpr
    points: PrimExpr
    extent: PrimExpr
    """That of the image."""

    def point(self, number: PrimExpr) -> PrimExpr:
        dtype = self.start.dtype
        return T.bind(self.start + (number.astype(dtype) + 0.5) * self.length / self.points.astype(dtype))

    def numbers_near(self) -> tuple[PrimExpr, PrimExpr]:
        """A range with all points near the image and a few others, if the bin has one for each element."""

        def number_at(place: PrimExpr) -> PrimExpr:
            step = T.max(self.length / T.max(self.points, 1).astype(place.dtype), 0.5)
            return T.bind((place - self.start) / step, "int64")

        first = number_at(T.cast(-1, self.start.dtype)) - _SPARE_POINTS
        stop = number_at(self.extent.astype(self.start.dtype)) + _SPARE_POINTS
        return _clamped(first, self.points - 1), T.bind(T.min(T.max(stop, 1), self.points))

    def is_near(self, point: PrimExpr) -> PrimExpr:
        return (point >= -1) & (point <= self.extent.astype(point.dtype))

    def taps(self, point: PrimExpr) -> list[tuple[PrimExpr, PrimExpr]]:
        """The two elements around a point, each with its weight."""
        last = self.extent - 1
        inside = T.bind(T.min(T.max(point, 0), last.astype(point.dtype)))
        low = _clamped(T.bind(inside, "int64"), last)
        fraction = T.bind(inside - low.astype(point.dtype))
        return [(low, 1 - fraction), (_clamped(low + 1, last), fraction)]


def _align(
    data: Buffer, rois: Buffer, result: Buffer, *, scale: float, ratio: int, aligned: bool, mode: str
) -> None:
    """Channels are last, so the weights of a point serve a whole row of them."""
    *places, channels = result.shape
    dtype = data.dtype

    def bin_of(low: PrimExpr, high: PrimExpr, number: PrimExpr, axis: int) -> _Bin:
        low, high = (low - 0.5, high - 0.5) if aligned else (low, high)
        whole = high - low if aligned else T.max(high - low, 1)
        length = T.bind(whole / T.cast(result.shape[axis], dtype))
        count = T.int64(ratio) if ratio > 0 else T.bind(T.max(T.ceil(length), 0), "int64")
        return _Bin(T.bind(low + number.astype(dtype) * length), length, count, T.int64(data.shape[axis]))

    with block("roi_align", *places) as place:
        roi, row, column = place
        sample, (x1, y1, x2, y2) = _region(data, rois, roi, scale)
        down, across = bin_of(y1, y2, row, 1), bin_of(x1, x2, column, 2)
        points = T.bind(down.points * across.points)
        with T.serial(channels) as channel:
            seed = 0 if mode == "avg" else T.Select(points > 0, -math.inf, 0.0)
            result[*place, channel] = T.cast(seed, dtype)
        # A bin far larger than the image must not take longer than the image does.
        rows, columns = ((0, ratio) if ratio > 0 else axis.numbers_near() for axis in (down, across))
        with T.serial(*rows) as i, T.serial(*columns) as j:
            y, x = down.point(i), across.point(j)
            taps = [(p, q, T.bind(u * v)) for p, u in down.taps(y) for q, v in across.taps(x)]
            with T.If(down.is_near(y) & across.is_near(x)):
                with T.Then(), T.serial(channels) as channel:
                    a, b, c, d = (data[sample, p, q, channel] * weight for p, q, weight in taps)
                    so_far = result[*place, channel]
                    if mode == "avg":
                        result[*place, channel] = so_far + (a + b + c + d)
                    elif mode == "max":
                        result[*place, channel] = T.max(so_far, a + b + c + d)
                    else:
                        result[*place, channel] = T.max(so_far, T.max(T.max(a, b), T.max(c, d)))
                if mode != "avg":
                    with T.Else(), T.serial(channels) as channel:
                        result[*place, channel] = T.max(result[*place, channel], 0)
        if mode == "avg":
            with T.serial(channels) as channel:
                result[*place, channel] /= T.max(points, 1).astype(dtype)


def _pool(data: Buffer, rois: Buffer, result: Buffer, *, scale: float) -> None:
    *places, channels = result.shape
    dtype = data.dtype

    def rounded(corner: PrimExpr) -> PrimExpr:
        """A tie goes away from zero."""
        return T.bind(T.trunc(corner + T.Select(corner < 0, -0.5, 0.5)), "int64")

    def span(low: PrimExpr, high: PrimExpr, number: PrimExpr, axis: int) -> tuple[PrimExpr, PrimExpr]:
        first = rounded(low)
        length = T.max(rounded(high) - first + 1, 1).astype(dtype) / T.cast(result.shape[axis], dtype)
        start = T.bind(T.floor(number.astype(dtype) * length), "int64")
        stop = T.bind(T.ceil((number + 1).astype(dtype) * length), "int64")
        return _clamped(first + start, data.shape[axis]), _clamped(first + stop, data.shape[axis])

    with block("roi_pool", *places) as place:
        roi, row, column = place
        sample, (x1, y1, x2, y2) = _region(data, rois, roi, scale)
        top, bottom = span(y1, y2, row, 1)
        left, right = span(x1, x2, column, 2)
        with T.serial(channels) as channel:
            result[*place, channel] = T.cast(T.Select((top < bottom) & (left < right), -math.inf, 0.0), dtype)
        with T.serial(top, bottom) as y, T.serial(left, right) as x, T.serial(channels) as channel:
            result[*place, channel] = T.max(result[*place, channel], data[sample, y, x, channel])


def _pooled(name: str, body: Callable[..., None], data: Any, rois: Any, size: object, layout: str) -> Var:
    with checking(f"vision.{name}"):
        one_of("layout", layout, "NCHW", "NHWC")
        images, regions = described("data", data), described("rois", rois)
        dtype = holding("floats", images)
        holding("floats", regions)
        has_rank(images, 4)
        has_rank(regions, 2)
        has_shape(regions, [regions.shape[0], const(5)])
        height, width = per_axis("pooled_size", tuple(listed(size)), 2)
    if layout == "NCHW":
        data = FUNCTIONS["permute_dims"](data, [0, 2, 3, 1])
    wide = accumulator(dtype).name
    results = {"result": typed([regions.shape[0], height, width, images.shape[layout.index("C")]], wide)}
    found = call_procedure(name, body, {"data": data.astype(wide), "rois": rois.astype(wide)}, results)
    if layout == "NCHW":
        found = FUNCTIONS["permute_dims"](found, [0, 3, 1, 2])
    return found.astype(dtype.name)


def roi_align(
    data: object,
    rois: object,
    pooled_size: object,
    spatial_scale: float,
    sample_ratio: int = -1,
    aligned: bool = False,
    layout: str = "NCHW",
    mode: str = "avg",
) -> Var:
    """Pools bilinear samples of each bin. The mode "max_tap" is ONNX's: the largest weighted neighbour."""
    with checking("vision.roi_align"):
        one_of("mode", mode, "avg", "max", "max_tap")
    body = partial(_align, scale=spatial_scale, ratio=sample_ratio, aligned=aligned, mode=mode)
    return _pooled("roi_align", body, data, rois, pooled_size, layout)


def roi_pool(
    data: object, rois: object, pooled_size: object, spatial_scale: float, layout: str = "NCHW"
) -> Var:
    """The largest element of each bin, or 0 if it has none."""
    return _pooled("roi_pool", partial(_pool, scale=spatial_scale), data, rois, pooled_size, layout)
