"""Converts the operators that make, rearrange and index tensors, and `If`."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import Any

import numpy as np

from xtir.dialects.index import ONE, ZERO, Expr, const, maximum, minimum
from xtir.dialects.relax import sizes
from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx.node import CONVERTERS, Node, converts, dtype_name, shape
from xtir.importers.onnx.shapes import expect
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.frames import value_of

_OPEN_END = (1 << 31) - 1
"""Some exporters write this for the end of an axis, and ONNX Runtime reads it so."""

CONVERTERS.update(
    Shape=lambda n: R.shape_to_tensor(shape(n.x)[n.attr("start", 0) : n.attr("end", None)]),
    Size=lambda n: R.reshape(R.shape_to_tensor([math.prod(shape(n.x))]), []),
    Squeeze=lambda n: R.squeeze(n.x, n.values(1, "axes", None) or None),
    Unsqueeze=lambda n: R.expand_dims(n.x, n.values(1, "axes")),
    Transpose=lambda n: R.permute_dims(n.x, n.attr("perm", None)),
    Concat=lambda n: R.concat(n.inputs, n.attr("axis")),
    Tile=lambda n: R.tile(n.x, n.values(1, "repeats")),
    Trilu=lambda n: (R.triu if n.attr("upper", 1) else R.tril)(n.x, n.scalar(1, "k", 0)),
    Gather=lambda n: R.take(n.x, n[1], n.attr("axis", 0)),
    GatherElements=lambda n: R.gather_elements(n.x, n[1], n.attr("axis", 0)),
    GatherND=lambda n: R.gather_nd(n.x, n[1], n.attr("batch_dims", 0)),
    EyeLike=lambda n: R.eye(
        *shape(n.x), n.attr("k", 0), dtype_name(t) if (t := n.attr("dtype", 0)) else n.x.ty.dtype
    ),
)


@converts("Constant")
def _constant(node: Node) -> Any:
    for name, value in node.attributes.items():
        node.refuse("string" in name or "sparse" in name, f"the attribute {name}")
        return (
            value if name == "value" else R.const(np.array(value, "float32" if "float" in name else "int64"))
        )
    raise XtirError("it has no value")


@converts("ConstantOfShape")
def _filled(node: Node) -> Any:
    value = node.attr("value", None)
    return R.full(node.values(0, "shape"), 0.0 if value is None else R.const(value.data.reshape(())))


@converts("Range")
def _range(node: Node) -> Any:
    bounds = [node.scalar(number, name) for number, name in enumerate(("start", "limit", "delta"))]
    return R.arange(*bounds, node.x.ty.dtype)


@converts("Reshape")
def _reshape(node: Node) -> Any:
    wanted = node.values(1, "shape")
    allows_zero = node.attr("allowzero", 0)
    for axis, (size, own) in enumerate(zip(wanted, shape(node.x))):
        if isinstance(size, Expr) and size != own and not allows_zero:
            expect(
                size - minimum(own, ONE),
                f"Reshape would copy axis {axis} of its input when {sizes.show(size)} is 0; "
                "fix the shapes with shape_dict",
            )
    return R.reshape(node.x, wanted, allows_zero)


@converts("Flatten")
def _flatten(node: Node) -> Any:
    dims, axis = shape(node.x), node.attr("axis", 1)
    if abs(axis) > len(dims):
        raise XtirError(f"there is no axis {axis} among {len(dims)}")
    return R.reshape(node.x, [math.prod(dims[:axis]), math.prod(dims[axis:])], True)


@converts("Expand")
def _expand(node: Node) -> Any:
    own, given = shape(node.x), node.values(1, "shape")
    rank = max(len(own), len(given))
    own, given = ([1] * (rank - len(dims)) + dims for dims in (own, given))
    return R.broadcast_to(node.x, [mine if wanted == 1 else wanted for mine, wanted in zip(own, given)])


@converts("Split")
def _split(node: Node) -> Any:
    axis, lengths = node.axis(0), node.values(1, "split", None)
    if lengths is None:
        return list(R.split(node.x, len(node.outputs), axis)) if len(node.outputs) > 1 else node.x
    for length in map(const, lengths):
        expect(length, f"the length {sizes.show(length)} of a part must not be negative")
    ends = list(accumulate(map(const, lengths), initial=ZERO))
    dims = shape(node.x)
    whole = node.x
    if ends[-1] != dims[axis]:
        whole = R.match_cast(whole, R.Tensor([*dims[:axis], ends[-1], *dims[axis + 1 :]]))
    return [
        R.strided_slice(whole, [axis], [start], [end], assume_inbound=True)
        for start, end in zip(ends, ends[1:])
    ]


def _backward_start(start: Expr, size: Expr) -> Expr:
    """ONNX moves a start before the axis to its first element, where Python would take nothing."""
    if sizes.holds(start + 1):
        return start
    if sizes.holds(-start - sizes.BEYOND):
        return ZERO
    return maximum(start, -maximum(size, ONE))


@converts("Slice")
def _slice(node: Node) -> Any:
    starts = node.values(1, "starts")
    ends = node.values(2, "ends")
    axes = node.values(3, "axes", list(range(len(starts))))
    steps = node.values(4, "steps", [1] * len(starts))
    dims = shape(node.x)
    for number, (axis, step, _, end) in enumerate(zip(axes, steps, starts, ends)):
        node.refuse(isinstance(step, Expr), "a step that depends on symbolic sizes")
        if step < 0 and -len(dims) <= axis < len(dims):
            starts[number] = _backward_start(const(starts[number]), dims[axis])
        elif end == _OPEN_END:
            ends[number] = sizes.BEYOND
    return R.strided_slice(node.x, axes, starts, ends, steps)


@converts("Pad")
def _pad(node: Node) -> Any:
    pads, rank = node.values(1, "pads"), node.x.ty.ndim
    axes = node.values(3, "axes", list(range(rank)))
    if len(pads) != 2 * len(axes) or not all(-rank <= axis < rank for axis in axes):
        raise XtirError(f"the pads {pads} do not fit the axes {axes}")
    widths = [0] * (2 * rank)
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        widths[axis % rank * 2 : axis % rank * 2 + 2] = before, after
    modes = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    mode = node.choice("mode", "constant", modes)
    if mode != "constant" or node.optional(2) is None or node.shapes.values(value_of(node[2])) is not None:
        return R.nn.pad(node.x, widths, mode, node.scalar(2, "value", 0) if mode == "constant" else 0)
    inside = R.nn.pad(R.ones_like(node.x, "bool"), widths)
    return R.where(inside, R.nn.pad(node.x, widths), R.reshape(node[2], []))


@converts("OneHot")
def _one_hot(node: Node) -> Any:
    depth, indices = node.scalar(1, "depth"), node.x.astype("int64")
    depth = int(depth) if isinstance(depth, float) else depth
    wrapped = R.where(indices < 0, indices + R.reshape(R.shape_to_tensor([depth]), []), indices)
    return R.take(node[2], R.one_hot(wrapped, 1, 0, depth, node.attr("axis", -1)), 0, "clip")


@converts("DepthToSpace")
def _depth_to_space(node: Node) -> Any:
    (n, c, h, w), b = shape(node.x), node.attr("blocksize")
    layouts = {
        "DCR": ([b, b, c // (b * b)], [0, 3, 4, 1, 5, 2]),
        "CRD": ([c // (b * b), b, b], [0, 1, 4, 2, 5, 3]),
    }
    channels, order = node.choice("mode", "DCR", layouts)
    return R.reshape(
        R.permute_dims(R.reshape(node.x, [n, *channels, h, w], True), order),
        [n, c // (b * b), h * b, w * b],
        True,
    )


@converts("SpaceToDepth")
def _space_to_depth(node: Node) -> Any:
    (n, c, h, w), b = shape(node.x), node.attr("blocksize")
    order = node.choice("mode", "DCR", {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]})
    tiles = R.permute_dims(R.reshape(node.x, [n, c, h // b, b, w // b, b], True), order)
    return R.reshape(tiles, [n, c * b * b, h // b, w // b], True)


@converts("If")
def _branch(node: Node) -> Any:
    branches = node.attr("then_branch"), node.attr("else_branch")
    if (known := node.shapes.values(value_of(node.x))) is not None and known.dtype != object:
        return node.subgraph(branches[0 if known.all() else 1])
    with R.If(R.reshape(node.x, [])) as choice:
        for frame, graph in zip((R.Then(), R.Else()), branches):
            with frame:
                R.emit(tuple(node.subgraph(graph)))
    return list(choice.var)
