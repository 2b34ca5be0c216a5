"""Converts the operators that reshape, rearrange, repeat and pad tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xtir.dialects.index import ONE, Expr, minimum
from xtir.dialects.relax import sizes
from xtir.dialects.support.errors import XtirError
from xtir.importers.common.shapes import expect
from xtir.importers.onnx.node import FIX_SHAPES, Node, Size, Value, converts, shape
from xtir.script.ir_builder import relax as R

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _expect_no_copied_axis(new_shape: Sequence[Size], old_shape: Sequence[Expr]) -> None:
    """A 0 in the new shape means the old extent, so a symbolic size may be 0 only where that is too."""
    for axis, (new, old) in enumerate(zip(new_shape, old_shape)):
        if isinstance(new, Expr) and new != old:
            expect(
                new - minimum(old, ONE),
                f"Reshape would copy axis {axis} of its input when {sizes.show(new)} is 0; {FIX_SHAPES}",
            )


@converts("Reshape")
def _reshape(node: Node) -> Value:
    new_shape = node.values(1, "shape")
    allows_zero = node.attr("allowzero", 0)
    if not allows_zero:
        _expect_no_copied_axis(new_shape, shape(node.x))
    return R.reshape(node.x, new_shape, allows_zero)


@converts("Flatten")
def _flatten(node: Node) -> Value:
    extents = shape(node.x)
    axis = node.attr("axis", 1)
    if abs(axis) > len(extents):
        raise XtirError(f"there is no axis {axis} among {len(extents)}")
    rows = math.prod(extents[:axis])
    columns = math.prod(extents[axis:])
    return R.reshape(node.x, [rows, columns], allowzero=True)


@converts("Squeeze")
def _squeeze(node: Node) -> Value:
    """With no axes, or an empty list of them, every axis of extent 1 goes."""
    x = node.x
    axes = node.values(1, "axes", None)
    return R.squeeze(x, axes or None)


@converts("Unsqueeze")
def _unsqueeze(node: Node) -> Value:
    return R.expand_dims(node.x, node.values(1, "axes"))


@converts("Transpose")
def _transpose(node: Node) -> Value:
    return R.permute_dims(node.x, node.attr("perm", None))


@converts("Concat")
def _concat(node: Node) -> Value:
    return R.concat(node.inputs, node.attr("axis"))


@converts("Tile")
def _tile(node: Node) -> Value:
    return R.tile(node.x, node.values(1, "repeats"))


def _with_leading_ones(extents: Sequence[Size], rank: int) -> list[Size]:
    ones = [1] * (rank - len(extents))
    return [*ones, *extents]


@converts("Expand")
def _expand(node: Node) -> Value:
    """The given shape is broadcast too: a 1 in it keeps the input's extent."""
    input_shape = shape(node.x)
    given_shape = node.values(1, "shape")
    rank = max(len(input_shape), len(given_shape))
    result_shape = _with_leading_ones(input_shape, rank)
    for axis, extent in enumerate(_with_leading_ones(given_shape, rank)):
        if extent != 1:
            result_shape[axis] = extent
    return R.broadcast_to(node.x, result_shape)


def _pad_widths(node: Node) -> list[Size]:
    """The width before and after each axis in turn. ONNX lists all those before, then all those after."""
    pads = node.values(1, "pads")
    rank = node.x.ty.ndim
    axes = node.values(3, "axes", list(range(rank)))
    if len(pads) != 2 * len(axes) or not all(-rank <= axis < rank for axis in axes):
        raise XtirError(f"the pads {pads} do not fit the axes {axes}")
    widths: list[Size] = [0] * (2 * rank)
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        position = 2 * (axis % rank)
        widths[position] = before
        widths[position + 1] = after
    return widths


@converts("Pad")
def _pad(node: Node) -> Value:
    widths = _pad_widths(node)
    mode = node.choice("mode", "constant", _PAD_MODES)
    if mode != "constant":
        return R.nn.pad(node.x, widths, mode, 0)
    fills_with_data = node.has_input(2) and node.known(2) is None
    if not fills_with_data:
        return R.nn.pad(node.x, widths, mode, node.scalar(2, "value", 0))

    is_inside = R.nn.pad(R.ones_like(node.x, "bool"), widths)
    padded = R.nn.pad(node.x, widths)
    fill = R.reshape(node[2], [])
    return R.where(is_inside, padded, fill)


@converts("DepthToSpace")
def _depth_to_space(node: Node) -> Value:
    batch, channels, height, width = shape(node.x)
    block = node.attr("blocksize")
    depth = channels // (block * block)
    # How the channels split, and the permutation to (batch, depth, height, block, width, block).
    layouts = {
        "DCR": ([block, block, depth], [0, 3, 4, 1, 5, 2]),
        "CRD": ([depth, block, block], [0, 1, 4, 2, 5, 3]),
    }
    split_channels, permutation = node.choice("mode", "DCR", layouts)
    blocks = R.reshape(node.x, [batch, *split_channels, height, width], allowzero=True)
    moved = R.permute_dims(blocks, permutation)
    return R.reshape(moved, [batch, depth, height * block, width * block], allowzero=True)


@converts("SpaceToDepth")
def _space_to_depth(node: Node) -> Value:
    batch, channels, height, width = shape(node.x)
    block = node.attr("blocksize")
    permutation = node.choice("mode", "DCR", {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]})
    rows = height // block
    columns = width // block
    blocks = R.reshape(node.x, [batch, channels, rows, block, columns, block], allowzero=True)
    moved = R.permute_dims(blocks, permutation)
    return R.reshape(moved, [batch, channels * block * block, rows, columns], allowzero=True)
