"""Converts the operators that read images at coordinates, or in regions."""

from __future__ import annotations

from xtir.dialects.index import ZERO, const, maximum, minimum
from xtir.importers.onnx.converters.precision import at_least_float32
from xtir.importers.onnx.converters.windows import window_options, with_bias
from xtir.importers.onnx.node import Node, Size, Value, converts, shape
from xtir.script.ir_builder import relax as R

_METHODS = {
    "nearest": "nearest",
    "linear": "bilinear",
    "bilinear": "bilinear",
    "cubic": "bicubic",
    "bicubic": "bicubic",
}
_IS_ALIGNED = {"half_pixel": True, "output_half_pixel": False}


@converts("GridSample")
def _grid_sample(node: Node) -> Value:
    last = node[1].ty.ndim - 1
    return R.image.grid_sample(
        node.x,
        R.permute_dims(node[1], [0, last, *range(1, last)]),
        node.choice("mode", "linear", _METHODS),
        padding_mode=node.attr("padding_mode", "zeros"),
        align_corners=node.attr("align_corners", 0),
    )


@converts("AffineGrid")
def _affine_grid(node: Node) -> Value:
    grid = R.image.affine_grid(node.x, node.extents(1, "size")[2:], node.attr("align_corners", 0))
    return R.permute_dims(grid, [0, *range(2, grid.ty.ndim), 1])


@converts("DeformConv")
def _deformable_convolution(node: Node) -> Value:
    result = R.nn.deform_conv(
        node.x,
        node[2],
        node[1],
        node.optional(4),
        **window_options(node, shape(node[1])[2:]),
        groups=node.attr("group", 1),
        offset_groups=node.attr("offset_group", 1),
    )
    return with_bias(node, result, 3)


@converts("RoiAlign")
def _roi_align(node: Node) -> Value:
    corners = at_least_float32(node[1])
    samples = R.expand_dims(node[2].astype(corners.ty.dtype), 1)
    default_mode = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    return R.vision.roi_align(
        node.x,
        R.concat([samples, corners], 1),
        [node.attr("output_height", 1), node.attr("output_width", 1)],
        node.attr("spatial_scale", 1.0),
        node.attr("sampling_ratio", 0),
        node.choice("coordinate_transformation_mode", default_mode, _IS_ALIGNED),
        mode=node.choice("mode", "avg", {"avg": "avg", "max": "max_tap"}),
    )


@converts("MaxRoiPool")
def _roi_pool(node: Node) -> Value:
    return R.vision.roi_pool(node.x, node[1], node.attr("pooled_shape"), node.attr("spatial_scale", 1.0))


@converts("CenterCropPad")
def _center_crop_pad(node: Node) -> Value:
    extents = shape(node.x)
    axes = node.attr("axes", range(len(extents)))
    starts: list[Size] = []
    ends: list[Size] = []
    widths: list[Size] = [0] * (2 * len(extents))
    for axis, wanted in zip(axes, map(const, node.extents(1, "shape")), strict=True):
        kept = minimum(extents[axis], wanted)
        starts.append(maximum(extents[axis] - wanted, ZERO) // 2)
        ends.append(starts[-1] + kept)
        before = (wanted - kept) // 2
        widths[2 * axis] = before
        widths[2 * axis + 1] = wanted - kept - before
    return R.nn.pad(R.strided_slice(node.x, list(axes), starts, ends, assume_inbound=True), widths)
