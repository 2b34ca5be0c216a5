"""Converts `Resize` and `Upsample`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xtir.dialects import relax
from xtir.dialects.index import Expr, const
from xtir.dialects.relax.operators.resizing import MODES
from xtir.dialects.support.errors import XtirError
from xtir.importers.common.shapes import is_symbolic
from xtir.importers.onnx.converters.scaling import as_extents, float_extents, scaled_extent
from xtir.importers.onnx.node import Node, Size, Value, converts, shape
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.algorithms.procedures import asserted
from xtir.script.ir_builder.relax.expr import Var
from xtir.script.ir_builder.relax.frames import value_of

_METHODS = {"nearest": "nearest_neighbor", "linear": "linear", "cubic": "cubic"}
_CROPPING = "tf_crop_and_resize"
_COORDINATE_MODES = {mode: mode for mode in (*MODES, _CROPPING)}
_ASPECT_RATIO_POLICIES = {"stretch": None, "not_larger": R.min, "not_smaller": R.max}
"""How each policy picks one scale for all the axes, if it does."""


class _Axis(NamedTuple):
    """An axis of the input, and what becomes of it."""

    number: int
    extent: Size
    scale: float | Value | None
    """A tensor has one element. With None, coordinates follow the ratio of the extents."""


def _is_legacy(node: Node) -> bool:
    """Whether the node has the inputs and the rounding from before opset 11."""
    return node.op_type == "Upsample" or node.opset < 11


def _elements(node: Node, vector: Value) -> list[float | Value]:
    """Each element as a number where that is known. Exporters join the known ones to the others."""
    value = value_of(vector)
    known = node.shapes.values(value)
    if known is not None and not is_symbolic(known):
        return known.reshape(-1).tolist()
    if isinstance(value.owner, relax.OPERATORS["concat"].op):
        return [element for part in value.owner.operands for element in _elements(node, Var.of(part))]
    (length,) = shape(vector)
    if length.terms:
        raise XtirError("the scales must have a fixed length")
    return [R.strided_slice(vector, [0], [place], [place + 1]) for place in range(length.offset)]


def _given_scales(node: Node) -> list[float | Value]:
    """Empty if the node gives sizes instead."""
    number = 1 if _is_legacy(node) else 2
    if not node.has_input(number):
        return node.attr("scales", [])
    if node.has_input(3) and shape(node[3]) != [const(0)]:
        return []
    scales = node[number]
    (length,) = shape(scales)
    if length.terms:
        scales = R.match_cast(scales, R.Tensor([len(node.attr("axes", shape(node.x)))], scales.ty.dtype))
    return _elements(node, scales)


def _scaled(number: int, old: Expr, scale: float | Value) -> _Axis:
    if isinstance(scale, float):
        return _Axis(number, scaled_extent(old, scale), scale)
    scale = asserted(scale, R.logical_and(scale > 0, scale < 1e6), "Resize needs scales between 0 and 1e6")
    (extent,) = as_extents(float_extents([old]) * scale)
    return _Axis(number, extent, scale)


def _axes(node: Node) -> list[_Axis]:
    input_shape = shape(node.x)
    every_axis = range(len(input_shape))
    numbers = [every_axis[number] for number in node.attr("axes", every_axis)]
    olds = [input_shape[number] for number in numbers]
    scales = _given_scales(node)
    if scales:
        return [_scaled(*axis) for axis in zip(numbers, olds, scales, strict=True)]

    requested = node.extents(3, "sizes")
    pick_scale = node.choice("keep_aspect_ratio_policy", "stretch", _ASPECT_RATIO_POLICIES)
    if pick_scale is None:
        return [_Axis(number, extent, None) for number, extent in zip(numbers, requested, strict=True)]
    if any(const(extent).terms for extent in (*requested, *olds)):
        scale = pick_scale(float_extents(requested) / float_extents(olds), keepdims=True)
        extents = as_extents(float_extents(olds) * scale + 0.5)
    else:
        fixed = np.array([old.offset for old in olds], "float32")
        ratios = np.array(requested, "float32") / fixed
        scale = float(ratios.min() if pick_scale is R.min else ratios.max())
        extents = [int(extent) for extent in fixed * np.float32(scale) + np.float32(0.5)]
    return [_Axis(number, extent, scale) for number, extent in zip(numbers, extents)]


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


def _options(node: Node) -> dict[str, object]:
    method = node.choice("mode", "nearest", _METHODS)
    if _is_legacy(node):
        mode, rounding = "asymmetric", "toward_larger_scale"
    else:
        mode = node.choice("coordinate_transformation_mode", "half_pixel", _COORDINATE_MODES)
        rounding = node.attr("nearest_mode", "round_prefer_floor")
    return {
        "method": method,
        "coordinate_transformation_mode": mode,
        "rounding_method": rounding,
        "cubic_alpha": node.attr("cubic_coeff_a", -0.75),
        "cubic_exclude": node.attr("exclude_outside", 0),
    }


def _resize_by_indices(node: Node, axes: Sequence[_Axis]) -> Value:
    """For known scales and plain filters, where each coordinate is an expression of indices."""
    result_shape: list[Size] = list(shape(node.x))
    scales = [1.0] * len(result_shape)
    for number, extent, scale in axes:
        result_shape[number] = extent
        if isinstance(scale, float):
            scales[number] = scale
    if _is_legacy(node):
        return _legacy_resize(node.x, result_shape, scales, node.choice("mode", "nearest", _METHODS))
    has_scales = any(axis.scale is not None for axis in axes)
    return R.image.resize(node.x, result_shape, scales if has_scales else None, **_options(node))


def _scale_tensor(axis: _Axis, old: Expr) -> Value:
    if axis.scale is None:
        return float_extents([axis.extent]) / float_extents([old])
    return axis.scale if isinstance(axis.scale, Value) else R.const([axis.scale], "float32")


def _resize_by_tables(node: Node, axes: Sequence[_Axis], crops: bool) -> Value:
    olds = shape(node.x)
    roi = None
    if crops:
        has_roi = node.has_input(1) and shape(node[1]) != [const(0)]
        roi = node[1] if has_roi else R.const([0.0] * len(axes) + [1.0] * len(axes))
    else:
        axes = [axis for axis in axes if axis.extent != olds[axis.number] or axis.scale not in (None, 1)]
    if not axes:
        return node.x
    return R.image.resample(
        node.x,
        R.concat([_scale_tensor(axis, olds[axis.number]) for axis in axes]),
        roi,
        size=[axis.extent for axis in axes],
        axes=[axis.number for axis in axes],
        antialias=node.attr("antialias", 0),
        extrapolation_value=node.attr("extrapolation_value", 0.0),
        **_options(node),
    )


@converts("Resize", "Upsample")
def _resize(node: Node) -> Value:
    axes = _axes(node)
    crops = node.attr("coordinate_transformation_mode", "") == _CROPPING
    if crops or node.attr("antialias", 0) or any(isinstance(axis.scale, Value) for axis in axes):
        return _resize_by_tables(node, axes, crops)
    return _resize_by_indices(node, axes)
