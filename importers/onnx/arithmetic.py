"""Converts elementwise operators and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from xtir.dialects.support import dtypes
from xtir.importers.onnx.node import CONVERTERS, Node, converts, dtype_name, shape
from xtir.importers.onnx.precision import as_result, common_float, in_float32, widened
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.frames import value_of

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsNaN Log Round Sigmoid Sign Sin "
    "Sinh Sqrt Tan Tanh"
)
_DIRECT = {name: name.lower() for name in _SAME_NAME.split()} | {
    "Neg": "negative", "Not": "logical_not", "Add": "add", "Sub": "subtract", "Mul": "multiply",
    "Div": "divide", "And": "logical_and", "Or": "logical_or", "Xor": "logical_xor", "Equal": "equal",
    "Less": "less", "LessOrEqual": "less_equal", "Greater": "greater", "GreaterOrEqual": "greater_equal",
    "BitwiseAnd": "bitwise_and", "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor",
    "BitwiseNot": "bitwise_not", "Where": "where", "MatMul": "matmul",
}  # fmt: skip
CONVERTERS.update(
    {op: lambda node, name=name: getattr(R, name)(*node.inputs) for op, name in _DIRECT.items()}
)


def _hard_sigmoid(x: Any, alpha: float, beta: float) -> Any:
    return R.clip(x * alpha + beta, 0, 1)


def _elu(x: Any, alpha: float, inner: float = 1.0) -> Any:
    return R.where(x > 0, x, R.expm1(x / inner) * alpha)


def _selu(node: Node) -> Any:
    return _elu(node.x, node.attr("alpha", 1.6732631921768188)) * node.attr("gamma", 1.0507010221481323)


CONVERTERS.update(
    Identity=lambda n: n.x,
    Relu=lambda n: R.nn.relu(n.x),
    Reciprocal=lambda n: 1 / n.x,
    Softplus=lambda n: R.nn.softplus(n.x),
    Softsign=lambda n: n.x / (R.abs(n.x) + 1),
    Mish=lambda n: n.x * R.tanh(R.nn.softplus(n.x)),
    Swish=in_float32(lambda n: n.x * R.sigmoid(n.x * n.attr("alpha", 1.0))),
    Elu=in_float32(lambda n: _elu(n.x, n.attr("alpha", 1.0))),
    Celu=in_float32(lambda n: _elu(n.x, n.attr("alpha", 1.0), n.attr("alpha", 1.0))),
    Selu=in_float32(_selu),
    LeakyRelu=lambda n: R.nn.leakyrelu(n.x, n.attr("alpha", 0.01)),
    PRelu=lambda n: R.where(n.x < 0, n.x * n[1], n.x),
    ThresholdedRelu=in_float32(lambda n: R.where(n.x > n.attr("alpha", 1.0), n.x, 0)),
    HardSigmoid=in_float32(lambda n: _hard_sigmoid(n.x, n.attr("alpha", 0.2), n.attr("beta", 0.5))),
    HardSwish=in_float32(lambda n: n.x * _hard_sigmoid(n.x, 1 / 6, 0.5)),
    Gelu=lambda n: n.choice("approximate", "none", {"none": R.nn.gelu, "tanh": R.nn.gelu_tanh})(n.x),
    Mod=lambda n: (R.mod if n.attr("fmod", 0) else R.floor_mod)(n.x, n[1]),
    BitShift=lambda n: n.choice("direction", "", {"LEFT": R.left_shift, "RIGHT": R.right_shift})(n.x, n[1]),
    Cast=lambda n: n.x.astype(dtype_name(n.attr("to"))),
    CastLike=lambda n: n.x.astype(n[1].ty.dtype),
    Sum=lambda n: reduce(R.add, n.inputs[1:], n.x),
    Min=lambda n: reduce(R.minimum, n.inputs[1:], n.x),
    Max=lambda n: reduce(R.maximum, n.inputs[1:], n.x),
    Mean=lambda n: reduce(R.add, n.inputs[1:], n.x) / len(n.inputs),
)


def _is_exact_in(node: Node, value: Any, dtype: str) -> bool:
    """Whether `value` is a known constant that a cast to `dtype` would not change."""
    known = node.shapes.values(value_of(value))
    if known is None or not all(isinstance(number, int | float) for number in known.ravel().tolist()):
        return False
    exact = known.astype("float64")
    with np.errstate(over="ignore"):
        return bool((exact.astype(dtypes.named(dtype).numpy).astype("float64") == exact).all())


@converts("Pow")
def _power(node: Node) -> Any:
    base = node.x
    exponent = node[1]
    dtype = base.ty.dtype
    if exponent.ty.dtype == dtype:
        return R.power(base, exponent)
    if dtypes.named(dtype).is_float and _is_exact_in(node, exponent, dtype):
        return R.power(base, exponent.astype(dtype))
    if dtypes.named(dtype).is_float or dtypes.named(exponent.ty.dtype).is_float:
        common = common_float(base, exponent)
    else:
        common = "int64"
    return as_result(R.power(base.astype(common), exponent.astype(common)), dtype)


@converts("IsInf")
def _is_infinite(node: Node) -> Any:
    signs = [sign for sign, name in ((1, "positive"), (-1, "negative")) if node.attr(f"detect_{name}", 1)]
    return reduce(
        R.logical_or, [R.equal(node.x, sign * math.inf) for sign in signs], R.zeros_like(node.x, "bool")
    )


@converts("Shrink")
def _shrink(node: Node) -> Any:
    x, bias, limit = widened(node.x), node.attr("bias", 0.0), node.attr("lambd", 0.5)
    return as_result(R.where(x < -limit, x + bias, R.where(x > limit, x - bias, 0)), node.x.ty.dtype)


@converts("Clip")
def _clip(node: Node) -> Any:
    x = node.x
    for number, name, limit in ((1, "min", R.maximum), (2, "max", R.minimum)):
        bound = node.attr(name, None) if node.optional(number) is None else node[number]
        x = x if bound is None else limit(x, bound)
    return x


def _log_sum_exp(x: Any, axes: list[int]) -> Any:
    top = R.max(wide := widened(x), axes, True)
    top = R.where(R.isfinite(top), top, 0)
    return R.log(R.sum(R.exp(wide - top), axes, True)) + top


_REDUCTIONS: dict[str, Callable[[Any, list[int]], Any]] = {
    **{
        f"Reduce{name.title()}": lambda x, axes, name=name: getattr(R, name)(x, axes, True)
        for name in ("sum", "mean", "max", "min", "prod")
    },
    "ReduceL1": lambda x, axes: R.sum(R.abs(x), axes, True),
    "ReduceL2": lambda x, axes: R.sqrt(R.sum(R.square(widened(x)), axes, True)),
    "ReduceSumSquare": lambda x, axes: R.sum(R.square(x), axes, True),
    "ReduceLogSum": lambda x, axes: R.log(R.sum(widened(x), axes, True)),
    "ReduceLogSumExp": _log_sum_exp,
}


@converts(*_REDUCTIONS)
def _reduce(node: Node) -> Any:
    axes = node.values(1, "axes", []) or (
        [] if node.attr("noop_with_empty_axes", 0) else list(range(node.x.ty.ndim))
    )
    result = as_result(_REDUCTIONS[node.op_type](node.x, axes), node.x.ty.dtype)
    return result if node.attr("keepdims", 1) else R.squeeze(result, axes)


@converts("ArgMax", "ArgMin")
def _position(node: Node) -> Any:
    find, axis, keep = getattr(R, node.op_type.lower()), node.axis(0), node.attr("keepdims", 1)
    if not node.attr("select_last_index", 0):
        return find(node.x, axis, keep)
    return R.subtract(node.x.ty.shape[axis] - 1, find(R.flip(node.x, axis), axis, keep))


@converts("CumSum", "CumProd")
def _cumulative(node: Node) -> Any:
    axis = node.scalar(1, "axis")
    turned = (lambda x: R.flip(x, axis)) if node.attr("reverse", 0) else (lambda x: x)
    return turned(getattr(R, node.op_type.lower())(turned(node.x), axis, exclusive=node.attr("exclusive", 0)))


def _hardmax(x: Any, axis: int) -> Any:
    return R.one_hot(R.argmax(x, axis), 1, 0, shape(x)[axis], axis).astype(x.ty.dtype)


@converts("Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: Node) -> Any:
    function = {"Softmax": R.nn.softmax, "LogSoftmax": R.nn.log_softmax, "Hardmax": _hardmax}[node.op_type]
    axis, dims = node.axis(-1 if node.opset >= 13 else 1), shape(node.x)
    if node.opset >= 13 or axis == len(dims) - 1:
        return function(node.x, axis)
    rows = R.reshape(node.x, [*dims[:axis], math.prod(dims[axis:])], True)  # all the later axes count as one
    return R.reshape(function(rows, axis), dims, True)


def _per_axis(node: Node, parameter: Any) -> Any:
    """A scale or a zero point, in a shape that broadcasts to the first input."""
    dims, own = shape(node.x), shape(parameter)
    if block := node.attr("block_size", 0):
        return R.strided_slice(R.repeat(parameter, block, axis := node.axis(1)), [axis], [0], [dims[axis]])
    if all(size == 1 for size in own):
        return R.reshape(parameter, [])
    return R.reshape(parameter, [*own, *[1] * (len(dims) - node.axis(1) - 1)])


def _quantized(x: Any, scale: Any, zero: Any, dtype: str) -> Any:
    return (R.round(x / scale).astype("float32") + zero.astype("float32")).astype(dtype)  # the cast saturates


@converts("QuantizeLinear")
def _quantize(node: Node) -> Any:
    zero = R.const(0, dtype_name(node.attr("output_dtype", 0) or 2)) if node.optional(2) is None else node[2]
    node.refuse(node.attr("precision", 0), "the attribute precision")
    scale = _per_axis(node, node[1])
    return _quantized(
        node.x.astype(scale.ty.dtype),
        scale,
        zero if node.optional(2) is None else _per_axis(node, zero),
        zero.ty.dtype,
    )


@converts("DequantizeLinear")
def _dequantize(node: Node) -> Any:
    x = node.x.astype("int32")
    x = x if node.optional(2) is None else x - _per_axis(node, node[2]).astype("int32")
    dtype = dtype_name(number) if (number := node.attr("output_dtype", 0)) else node[1].ty.dtype
    return (x.astype("float32") * _per_axis(node, node[1]).astype("float32")).astype(dtype)


@converts("DynamicQuantizeLinear")
def _quantize_by_range(node: Node) -> Any:
    low, high = R.minimum(R.min(node.x), 0), R.maximum(R.max(node.x), 0)
    scale = R.where(R.equal(low, high), 1, (high - low) / 255)
    zero = R.round(-low / scale).astype("uint8")
    return [_quantized(node.x, scale, zero, "uint8"), scale, zero]
