"""Converts interpolation and sampling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xtir.dialects.index import Expr
from xtir.importers.common.late_sizes import bound
from xtir.importers.common.shapes import shape
from xtir.importers.torch.call import Call, Value, converts, unsupported
from xtir.importers.torch.tensors import (
    cast,
    is_float,
    per_axis,
    permute,
)
from xtir.script.ir_builder import relax as R

_SAMPLING_METHODS = ("bilinear", "nearest", "bicubic")
_SAMPLING_PADDINGS = ("zeros", "border", "reflection")
_Scales = Sequence[float | None]


def _nearest_along(x: Value, axis: int, size: Expr, scale: float | None, is_centered: bool) -> Value:
    """The places are found in float32, whose rounding decides some of them."""
    old = shape(x)[axis]
    for factor in (1, 2, 4, 8):
        if size == old * factor and scale in (None, factor):
            return x if factor == 1 else R.repeat(x, factor, axis)
    if scale is not None and not is_centered and any(size == old * factor for factor in (1, 2)):
        raise unsupported("a scale for which PyTorch's result depends on the memory format")
    dtype = "float64" if x.ty.dtype == "float64" else "float32"
    step = cast(old, dtype) / cast(size, dtype) if scale is None else cast(1 / scale, dtype)
    places = cast(R.arange(size), dtype)
    if is_centered:
        places = places + 0.5
    return R.take(x, cast(places * step, "int64"), axis, "clip")


def _nearest(is_centered: bool, x: Value, extents: Sequence[Expr], scales: _Scales) -> Value:
    for axis, (size, scale) in enumerate(zip(extents, scales), 2):
        x = _nearest_along(x, axis, size, scale, is_centered)
    return x


def _blended(method: str, x: Value, extents: Sequence[Expr], scales: _Scales, aligns_corners: bool) -> Value:
    if not is_float(x.ty.dtype):
        raise unsupported("interpolation of integers")
    factors = None
    if not aligns_corners and any(scales):
        if not all(scales) or any(
            size == old and scale != 1 for size, old, scale in zip(extents, shape(x)[2:], scales)
        ):
            raise unsupported("a scale that leaves the size as it is")
        factors = [1.0, 1.0, *scales]
    mode = "align_corners" if aligns_corners else "half_pixel"
    return R.image.resize(x, [*shape(x)[:2], *extents], factors, method, mode)


def _target(call: Call, x: Value, given: Sequence[Any]) -> tuple[list[Expr], _Scales]:
    """The new extents, and their scales, which the overload "vec" has in one argument."""
    scales = [scale or None for scale in per_axis(given[0] if len(given) == 1 else given, x.ty.ndim - 2)]
    extents: list[Expr] = []
    for old, extent, scale in zip(shape(x)[2:], call.result.shape[2:], scales):
        if scale is not None and call.symbols.find(extent) is None:
            scaled = cast(cast(old, "float64") * cast(scale, "float64"), "int64")
            call.symbols.learn(extent, *bound(scaled, "a scaled size"))
        extents.append(call.symbols.size(extent))
    return extents, scales


def _declare_nearest(name: str, is_centered: bool) -> None:
    def convert(call: Call, x: Value, size: object, *scales: Any) -> Value:
        return _nearest(is_centered, x, *_target(call, x, scales))

    converts(name, f"{name}.vec")(convert)


def _declare_blended(name: str, method: str) -> None:
    def convert(call: Call, x: Value, size: object, aligns_corners: bool, *scales: Any) -> Value:
        return _blended(method, x, *_target(call, x, scales), aligns_corners)

    converts(name, f"{name}.vec")(convert)


for _rank in (1, 2, 3):
    _declare_nearest(f"upsample_nearest{_rank}d", is_centered=False)
    _declare_nearest(f"_upsample_nearest_exact{_rank}d", is_centered=True)
for _name in ("linear1d", "bilinear2d", "trilinear3d"):
    _declare_blended(f"upsample_{_name}", "linear")
_declare_blended("upsample_bicubic2d", "cubic")


@converts("grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(call: Call, x: Value, grid: Value, method: int, padding: int, aligns_corners: bool) -> Value:
    last = grid.ty.ndim - 1
    coordinates = permute(grid, [0, last, *range(1, last)])
    options = {"method": _SAMPLING_METHODS[method], "padding_mode": _SAMPLING_PADDINGS[padding]}
    return R.image.grid_sample(x, coordinates, align_corners=aligns_corners, **options)
