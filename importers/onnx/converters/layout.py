"""Converts the operators that reshape, rearrange, repeat and pad tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xtir.dialects.index import ONE, ZERO, Expr, const, maximum, minimum
from xtir.dialects.index.expr import product
from xtir.dialects.relax import sizes
from xtir.dialects.support.errors import XtirError
from xtir.importers.common.shapes import expect
from xtir.importers.onnx.node import FIX_SHAPES, Node, Size, Value, converts, shape
from xtir.script.ir_builder import relax as R

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _flag(size: Expr) -> Expr:
    """1 if it is above zero, and else 0."""
    return minimum(maximum(size, ZERO), ONE)


def _resolved(node: Node, given: Sequence[Size], allows_zero: bool) -> list[Size]:
    """The extents that a shape from data stands for. Any of its entries may be a 0 or the -1."""
    old = shape(node.x)
    factors: list[Expr] = []
    for axis, size in enumerate(map(const, given)):
        expect(size + 1, "an entry of the new shape is below -1")
        factor = node.late.at_least_zero(size) + _flag(-size)
        if not allows_zero and axis < len(old):
            factor += (1 - _flag(size) - _flag(-size)) * old[axis]
        factors.append(node.late.named(sizes.simplified(factor)))
    expect(1 - sum((_flag(-const(size)) for size in given), ZERO), "only one extent can be -1")
    inferred = node.late.named(product(old) // maximum(product(factors), ONE))
    found = [factor + _flag(-const(size)) * (inferred - 1) for size, factor in zip(given, factors)]
    return [node.late.named(sizes.simplified(extent)) for extent in found]


def _as_extent(node: Node, axis: int, size: Size, allows_zero: bool) -> Size:
    """A size that the model computes is taken for an extent, and each call checks that it means one."""
    old = shape(node.x)
    if not isinstance(size, Expr):
        return size
    if not sizes.holds(size):
        expect(size, f"Reshape would infer axis {axis}, as {sizes.show(size)} is negative; {FIX_SHAPES}")
        if node.late.is_from_data(size):
            size = node.late.at_least_zero(size)
    if not allows_zero and axis < len(old) and size != old[axis]:
        expect(
            size - minimum(old[axis], ONE),
            f"Reshape would copy axis {axis} of its input when {sizes.show(size)} is 0; {FIX_SHAPES}",
        )
    return size


@converts("Reshape")
def _reshape(node: Node) -> Value:
    given = node.values(1, "shape")
    allows_zero = node.attr("allowzero", 0)
    if any(isinstance(size, Expr) and node.late.is_given(size) for size in given):
        return R.reshape(node.x, _resolved(node, given, allows_zero), allowzero=True)
    extents = [_as_extent(node, axis, size, allows_zero) for axis, size in enumerate(given)]
    return R.reshape(node.x, extents, allows_zero)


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
    axes = node.constants(1, "axes", None)
    if axes:
        return R.squeeze(x, axes)
    extents = shape(x)
    for size in extents:
        if size.terms:
            problem = f"Squeeze would drop another axis when {sizes.show(size)} is 1"
            expect(maximum(size - 2, -size), f"{problem}; {FIX_SHAPES}")
    return R.squeeze(x, [axis for axis, size in enumerate(extents) if size == 1])


@converts("Unsqueeze")
def _unsqueeze(node: Node) -> Value:
    return R.expand_dims(node.x, node.constants(1, "axes"))


@converts("Transpose")
def _transpose(node: Node) -> Value:
    return R.permute_dims(node.x, node.attr("perm", None))


@converts("Concat")
def _concat(node: Node) -> Value:
    return R.concat(node.inputs, node.attr("axis"))


@converts("Tile")
def _tile(node: Node) -> Value:
    return R.tile(node.x, node.extents(1, "repeats"))


def _with_leading_ones(extents: Sequence[Size], rank: int) -> list[Size]:
    ones = [1] * (rank - len(extents))
    return [*ones, *extents]


def _expanded(own: Expr, given: Expr) -> Expr:
    if own == 1 or not sizes.may_stretch(given, own):
        return given
    if given == 1:
        return own
    size = sizes.either_stretched(own, given) if sizes.may_stretch(own, given) else own
    fits = maximum(minimum(given - 1, 1 - given), minimum(given - size, size - given))
    expect(fits, f"the extents {sizes.show(own)} and {sizes.show(given)} do not broadcast")
    return size


@converts("Expand")
def _expand(node: Node) -> Value:
    """The given shape is broadcast too: a 1 in it keeps the input's extent."""
    input_shape = shape(node.x)
    given_shape = node.extents(1, "shape")
    rank = max(len(input_shape), len(given_shape))
    pairs = zip(_with_leading_ones(input_shape, rank), _with_leading_ones(given_shape, rank))
    return R.broadcast_to(node.x, [_expanded(const(own), const(given)) for own, given in pairs])


def _pad_widths(node: Node) -> list[Size]:
    """The width before and after each axis in turn. ONNX lists all those before, then all those after."""
    pads = node.values(1, "pads")
    rank = node.x.ty.ndim
    axes = node.constants(3, "axes", list(range(rank)))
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
