"""Converts convolutions and pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from xtir.dialects.index import ZERO, Expr, const, maximum
from xtir.importers.onnx.node import Node, converts, shape
from xtir.importers.onnx.precision import as_result, widened
from xtir.script.ir_builder import relax as R


def _rank(node: Node) -> int:
    node.refuse((rank := node.x.ty.ndim - 2) not in (1, 2, 3), f"a window over {rank} axes")
    return rank


def _spans(node: Node, kernel: Sequence[Any]) -> list[Expr]:
    return [
        (const(size) - 1) * step + 1 for size, step in zip(kernel, node.attr("dilations", [1] * len(kernel)))
    ]


def _halves(totals: Sequence[Expr], more_after: bool) -> list[Expr]:
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return small + large if more_after else large + small


def _window(node: Node, kernel: Sequence[Any]) -> dict[str, Any]:
    rank = _rank(node)
    strides, padding = node.attr("strides", [1] * rank), node.attr("pads", [0] * rank)
    mode = node.choice(
        "auto_pad",
        "NOTSET",
        {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": True, "SAME_LOWER": False},
    )
    if mode is not None:
        triples = zip(shape(node.x)[2:], strides, _spans(node, kernel))
        padding = _halves(
            [maximum(span - 1 - (size - 1) % stride, ZERO) for size, stride, span in triples], mode
        )
    return {"strides": strides, "padding": padding, "dilation": node.attr("dilations", [1] * rank)}


def _biased(node: Node, result: Any) -> Any:
    return result if node.optional(2) is None else result + R.reshape(node[2], [-1, *[1] * _rank(node)])


@converts("Conv")
def _convolution(node: Node) -> Any:
    convolve = getattr(R.nn, f"conv{_rank(node)}d")
    return _biased(
        node, convolve(node.x, node[1], **_window(node, shape(node[1])[2:]), groups=node.attr("group", 1))
    )


@converts("ConvInteger")
def _integer_convolution(node: Node) -> Any:
    x, weight = node.x.astype("int32"), node[1].astype("int32")
    x = x if node.optional(2) is None else x - node[2].astype("int32")
    if node.optional(3) is not None:
        weight -= R.reshape(node[3], [-1, *[1] * (_rank(node) + 1)]).astype("int32")
    return getattr(R.nn, f"conv{_rank(node)}d")(
        x, weight, **_window(node, shape(weight)[2:]), groups=node.attr("group", 1)
    )


@converts("ConvTranspose")
def _transposed_convolution(node: Node) -> Any:
    rank, extents, kernel = _rank(node), shape(node.x)[2:], shape(node[1])[2:]
    window, extra = _window(node, kernel), node.attr("output_padding", [0] * rank)
    mode, wanted = node.attr("auto_pad", "NOTSET"), node.attr("output_shape", None)
    if wanted is not None or mode.startswith("SAME"):
        wanted = (
            [size * stride for size, stride in zip(extents, window["strides"])]
            if wanted is None
            else wanted[-rank:]
        )
        full = [
            (size - 1) * stride + more + span
            for size, stride, more, span in zip(extents, window["strides"], extra, _spans(node, kernel))
        ]
        totals = [own - size for own, size in zip(full, wanted)]
        window["padding"] = _halves([maximum(total, ZERO) for total in totals], mode == "SAME_UPPER")
        window["padding"][rank:] = [
            after - maximum(-total, ZERO) for after, total in zip(window["padding"][rank:], totals)
        ]
    convolve = getattr(R.nn, f"conv{rank}d_transpose")
    return _biased(
        node, convolve(node.x, node[1], **window, output_padding=extra, groups=node.attr("group", 1))
    )


def _pool(node: Node, kind: str, x: Any, **options: Any) -> Any:
    kernel = node.attr("kernel_shape")
    overhangs = node.attr("ceil_mode", 0) and node.attr("auto_pad", "NOTSET") in ("NOTSET", "")
    return getattr(R.nn, f"{kind}_pool{_rank(node)}d")(
        x, kernel, **_window(node, kernel), ceil_mode=overhangs, **options
    )


@converts("MaxPool")
def _max_pool(node: Node) -> Any:
    node.refuse(node.wants(1), "the output Indices")
    return _pool(node, "max", node.x)


@converts("AveragePool")
def _average_pool(node: Node) -> Any:
    return _pool(node, "avg", node.x, count_include_pad=node.attr("count_include_pad", 0))


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> Any:
    return (R.max if node.op_type == "GlobalMaxPool" else R.mean)(
        node.x, list(range(2, node.x.ty.ndim)), True
    )


@converts("LRN")
def _local_response(node: Node) -> Any:
    size, dims, x = node.attr("size"), shape(node.x), widened(node.x)
    squares = R.reshape(R.square(x), [dims[0], 1, dims[1], math.prod(dims[2:])], True)
    mean = R.nn.avg_pool2d(
        squares, [size, 1], padding=[(size - 1) // 2, 0, size // 2, 0], count_include_pad=True
    )
    base = R.reshape(mean, dims, True) * node.attr("alpha", 1e-4) + node.attr("bias", 1.0)
    return as_result(x / base ** node.attr("beta", 0.75), node.x.ty.dtype)
