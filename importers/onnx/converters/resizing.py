"""Converts `Resize` and `Upsample`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xtir.dialects.index import Expr, const
from xtir.importers.onnx.converters.scaling import scaled_extent
from xtir.importers.onnx.node import Node, Size, Value, converts, shape, unsupported
from xtir.script.ir_builder import relax as R

_METHODS = {"nearest": "nearest_neighbor", "linear": "linear", "cubic": "cubic"}
_COORDINATE_MODES = {
    mode: mode
    for mode in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
}
_ASPECT_RATIO_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}
"""How each policy picks one scale for all the axes, if it does."""


def _is_legacy(node: Node) -> bool:
    """Whether the node has the inputs and the rounding from before opset 11."""
    return node.op_type == "Upsample" or node.opset < 11


def _given_scales(node: Node) -> list[float]:
    """Empty if the node gives sizes instead."""
    number = 1 if _is_legacy(node) else 2
    scales = node.values(number, "scales", [])
    if any(isinstance(scale, Expr) for scale in scales):
        raise unsupported("a scale that depends on symbolic sizes")
    return scales


def _resized_axes(node: Node, axes: Sequence[int]) -> tuple[Sequence[Size], list[float] | None]:
    """The new extent of each of `axes`, and its scale if the coordinates follow that."""
    input_shape = shape(node.x)
    scales = _given_scales(node)
    if scales:
        extents = [scaled_extent(input_shape[axis], scale) for axis, scale in zip(axes, scales)]
        return extents, scales

    requested = node.values(3, "sizes")
    pick_scale = node.choice("keep_aspect_ratio_policy", "stretch", _ASPECT_RATIO_POLICIES)
    if pick_scale is None:
        return requested, None
    old_extents = [input_shape[axis] for axis in axes]
    if any(const(extent).terms for extent in (*requested, *old_extents)):
        raise unsupported("keeping the ratio of symbolic sizes")
    scale = pick_scale(new / old.offset for new, old in zip(requested, old_extents))
    extents = [math.floor(old.offset * scale + 0.5) for old in old_extents]
    return extents, [scale] * len(axes)


def _result_shape_and_scales(node: Node) -> tuple[list[Size], list[float] | None]:
    """What `_resized_axes` gives, for every axis of the input."""
    result_shape: list[Size] = list(shape(node.x))
    axes = node.attr("axes", range(len(result_shape)))
    extents, scales = _resized_axes(node, axes)
    for axis, extent in zip(axes, extents, strict=True):
        result_shape[axis] = extent
    if scales is None:
        return result_shape, None

    all_scales = [1.0] * len(result_shape)
    for axis, scale in zip(axes, scales, strict=True):
        all_scales[axis] = scale
    return result_shape, all_scales


def _legacy_resize(x: Value, result_shape: list[Size], scales: list[float], method: str) -> Value:
    """Before opset 11, the nearest element is the next one on an axis that shrinks, and else the last."""
    if method == "nearest_neighbor" and min(scales) < 1:
        shrunk_shape: list[Size] = list(shape(x))
        for axis, scale in enumerate(scales):
            if scale < 1:
                shrunk_shape[axis] = result_shape[axis]
        shrinking_scales = [min(scale, 1.0) for scale in scales]
        x = R.image.resize(x, shrunk_shape, shrinking_scales, method, "asymmetric", "ceil")
        scales = [max(scale, 1.0) for scale in scales]
        if max(scales) == 1:
            return x
    return R.image.resize(x, result_shape, scales, method, "asymmetric", "floor")


@converts("Resize", "Upsample")
def _resize(node: Node) -> Value:
    if node.attr("antialias", 0):
        raise unsupported("antialias")
    result_shape, scales = _result_shape_and_scales(node)
    method = node.choice("mode", "nearest", _METHODS)
    if scales is not None and _is_legacy(node):
        return _legacy_resize(node.x, result_shape, scales, method)
    return R.image.resize(
        node.x,
        result_shape,
        scales,
        method,
        node.choice("coordinate_transformation_mode", "half_pixel", _COORDINATE_MODES),
        node.attr("nearest_mode", "round_prefer_floor"),
        node.attr("cubic_coeff_a", -0.75),
        node.attr("exclude_outside", 0),
    )
