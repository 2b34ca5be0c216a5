"""The operators on `nn.Tensor`. Each emits Relax operators, and gives their result the `name`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import ScriptError
from xtir.relax.frontend.nn.calls import (
    debug_func,
    extern,
    print_,
    tensor_expr_op,
    tensor_ir_inplace_op,
    tensor_ir_op,
)
from xtir.relax.frontend.nn.sampling import (
    multinomial_from_uniform,
    renormalize_top_p_top_k_prob,
    sample_top_p_top_k_from_sorted_prob,
)
from xtir.relax.frontend.nn.tensor import Tensor, apply, get_default_dtype, wrap_nested
from xtir.script.ir_builder.base import listed
from xtir.script.ir_builder.relax.algorithms import sorting

__all__ = [
    "add", "arange", "argsort", "astype", "broadcast_to", "chunk", "concat", "conv1d", "conv1d_transpose",
    "conv2d", "conv3d", "cumsum", "debug_func", "divide", "empty", "equal", "exp", "extern", "floor", "full",
    "gelu", "get_default_dtype", "get_timestep_embedding", "greater", "greater_equal", "group_norm",
    "interpolate", "layer_norm", "less", "less_equal", "log", "matmul", "max", "maximum", "min", "minimum",
    "multinomial_from_uniform", "multiply", "negative", "not_equal", "ones", "pad", "permute", "permute_dims",
    "prelu", "print_", "relu", "relu6", "renormalize_top_p_top_k_prob", "repeat", "reshape", "rms_norm",
    "round_in_blocks", "sample_top_p_top_k_from_sorted_prob", "scaled_dot_product_attention", "sigmoid",
    "silu", "softmax", "softplus", "sort", "split", "sqrt", "square", "squeeze", "subtract", "sum", "take",
    "tanh",
    "tensor_expr_op", "tensor_ir_inplace_op", "tensor_ir_op", "topk", "triu", "unsqueeze", "where",
    "wrap_nested", "zeros",
]  # fmt: skip

Ints = int | Sequence[int]
Shape = Sequence[Any]


def _unary(operator: str) -> Callable[..., Tensor]:
    def function(x: Tensor, name: str = operator.removeprefix("nn.")) -> Tensor:
        return apply(operator, name, x)

    return function


def _binary(operator: str) -> Callable[..., Tensor]:
    def function(a: Tensor, b: Tensor, name: str = operator) -> Tensor:
        return apply(operator, name, a, b)

    return function


def _reduction(operator: str) -> Callable[..., Tensor]:
    def function(x: Tensor, axis: Ints | None = None, keepdims: bool = False, name: str = operator) -> Tensor:
        return apply(operator, name, x, axis, keepdims)

    return function


exp, floor, log, negative, sigmoid = map(_unary, ("exp", "floor", "log", "negative", "sigmoid"))
sqrt, square, tanh = map(_unary, ("sqrt", "square", "tanh"))
relu, relu6, silu = map(_unary, ("nn.relu", "nn.relu6", "nn.silu"))
add, subtract, multiply, divide = map(_binary, ("add", "subtract", "multiply", "divide"))
equal, not_equal, less, less_equal = map(_binary, ("equal", "not_equal", "less", "less_equal"))
greater, greater_equal = map(_binary, ("greater", "greater_equal"))
sum, max, min = map(_reduction, ("sum", "max", "min"))


def maximum(x1: Tensor, x2: Tensor, name: str = "maximum") -> Tensor:
    return apply("maximum", name, x1, x2)


def minimum(x1: Tensor, x2: Tensor, name: str = "minimum") -> Tensor:
    return apply("minimum", name, x1, x2)


def where(condition: Tensor, x1: Tensor, x2: Tensor, name: str = "where") -> Tensor:
    return apply("where", name, condition.astype("bool"), x1, x2)


def astype(x: Tensor, dtype: str, name: str = "astype") -> Tensor:
    return x if str(dtype) == x.dtype else apply("astype", name, x, dtype)


def gelu(x: Tensor, approximate: str | None = None, name: str = "gelu") -> Tensor:
    return apply("nn.gelu_tanh" if approximate == "tanh" else "nn.gelu", name, x)


def prelu(x: Tensor, alpha: Tensor, name: str = "prelu") -> Tensor:
    return apply("nn.prelu", name, x, alpha)


def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0, name: str = "softplus") -> Tensor:
    return apply("nn.softplus", name, x, beta, threshold)


def softmax(x: Tensor, axis: int = -1, name: str = "softmax") -> Tensor:
    return apply("nn.softmax", name, x, axis)


def cumsum(
    data: Tensor,
    axis: int | None = None,
    dtype: str | None = None,
    exclusive: Any = None,
    name: str = "cumsum",
) -> Tensor:
    return apply("cumsum", name, data, axis, dtype, bool(exclusive))


def full(shape: Shape, fill_value: Any, dtype: str = "float32", name: str = "full") -> Tensor:
    return apply("full", name, shape, fill_value, dtype)


def zeros(shape: Shape, dtype: str = "float32", name: str = "zeros") -> Tensor:
    return apply("zeros", name, shape, dtype)


def ones(shape: Shape, dtype: str = "float32", name: str = "ones") -> Tensor:
    return apply("ones", name, shape, dtype)


def empty(shape: Shape, dtype: str = "float32", name: str = "empty") -> Tensor:
    """It holds zeros, as no tensor of a graph is left unwritten."""
    return zeros(shape, dtype, name)


def arange(
    start: Any, end: Any = None, step: Any = 1, dtype: str = "float32", name: str = "arange"
) -> Tensor:
    return apply("arange", name, start, end, step, dtype)


def reshape(x: Tensor, shape: Shape, name: str = "reshape") -> Tensor:
    return apply("reshape", name, x, shape)


def unsqueeze(x: Tensor, dim: int, name: str = "unsqueeze") -> Tensor:
    return apply("expand_dims", name, x, dim)


def squeeze(x: Tensor, axis: Ints | None = -1, name: str = "squeeze") -> Tensor:
    return apply("squeeze", name, x, axis)


def permute_dims(x: Tensor, axes: Sequence[int] | None = None, name: str | None = None) -> Tensor:
    return apply("permute_dims", name or "permute_dims", x, axes)


def permute(x: Tensor, axes: Sequence[int] | None, name: str = "permute") -> Tensor:
    return permute_dims(x, axes, name)


def broadcast_to(x: Tensor, shape: Shape, name: str = "broadcast_to") -> Tensor:
    return apply("broadcast_to", name, x, shape)


def repeat(x: Tensor, repeats: int, axis: int | None = None, name: str = "repeat") -> Tensor:
    return apply("repeat", name, x, repeats, axis)


def concat(x: Sequence[Tensor], dim: int, name: str = "concat") -> Tensor:
    return apply("concat", name, x, dim)


def split(ary: Tensor, indices_or_sections: Ints, axis: int = 0, name: str = "split") -> tuple[Tensor, ...]:
    return apply("split", name, ary, indices_or_sections, axis)


def chunk(x: Tensor, chunks: int, dim: int = 0, name: str = "chunk") -> tuple[Tensor, ...]:
    return split(x, chunks, dim, name)


def take(x: Tensor, indices: Tensor, axis: int | None = None, name: str = "take") -> Tensor:
    return apply("take", name, x, indices, axis)


def triu(x: Tensor, diagonal: Any = 0, name: str = "triu") -> Tensor:
    return apply("triu", name, x, diagonal)


def pad(x: Tensor, pad: Shape, mode: str = "constant", value: float = 0.0, name: str = "pad") -> Tensor:
    """`pad` has the widths before and after each axis, from the first axis on."""
    return apply("nn.pad", name, x, pad, mode, value)


def sort(x: Tensor, axis: int = -1, descending: bool = False, name: str = "sort") -> Tensor:
    return wrap_nested(sorting.sort(x._expr, axis, descending), name)


def argsort(
    data: Tensor, axis: int = -1, descending: bool = False, dtype: str = "int32", name: str = "argsort"
) -> Tensor:
    return wrap_nested(sorting.argsort(data._expr, axis, descending, dtype), name)


def topk(
    data: Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int32",
    name: str = "topk",
) -> Any:
    return wrap_nested(sorting.topk(data._expr, k, axis, ret_type, largest, dtype), name)


def matmul(a: Tensor, b: Tensor, out_dtype: str | None = None, name: str = "matmul") -> Tensor:
    return apply("matmul", name, a, b, out_dtype)


def round_in_blocks(x: Tensor, block_size: int = 32, name: str = "rounded") -> Tensor:
    return apply("round_in_blocks", name, x, block_size)


def _convolved(
    operator: str, name: str, x: Tensor, weight: Tensor, bias: Tensor | None, **options: Any
) -> Tensor:
    result = apply(operator, name if bias is None else "conv", x, weight, **options)
    if bias is None:
        return result
    channel_axis = options.get("data_layout", "NC").index("C")
    return add(result, bias.reshape([-1 if axis == channel_axis else 1 for axis in range(x.ndim)]), name)


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    name: str = "conv1d",
) -> Tensor:
    options = {"strides": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return _convolved("nn.conv1d", name, x, weight, bias, **options)


def _convolution(rank: int, usual_layout: str) -> Callable[..., Tensor]:
    def convolve(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        data_layout: str = usual_layout,
        name: str = f"conv{rank}d",
    ) -> Tensor:
        options = {"strides": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return _convolved(f"nn.conv{rank}d", name, x, weight, bias, data_layout=data_layout, **options)

    return convolve


conv2d, conv3d = _convolution(2, "NCHW"), _convolution(3, "NCDHW")


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    name: str = "conv1d_transpose",
) -> Tensor:
    options = {"strides": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return _convolved("nn.conv1d_transpose", name, x, weight, bias, output_padding=output_padding, **options)


def _scale_and_shift(weight: Tensor | None, bias: Tensor | None, shape: Shape, dtype: str) -> list[Tensor]:
    def filled(number: int) -> Tensor:
        if not all(isinstance(size, int) for size in shape):
            return full(shape, number, dtype)
        return Tensor.from_const(np.full(shape, number, dtypes.named(dtype).numpy))

    return [filled(1) if weight is None else weight, filled(0) if bias is None else bias]


def layer_norm(
    x: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    name: str = "layer_norm",
) -> Tensor:
    shape = listed(normalized_shape)
    axes = list(range(-len(shape), 0))
    return apply("nn.layer_norm", name, x, *_scale_and_shift(weight, bias, shape, x.dtype), axes, eps)


def rms_norm(x: Tensor, weight: Tensor, axes: Ints, epsilon: float = 1e-5, name: str = "rms_norm") -> Tensor:
    return apply("nn.rms_norm", name, x, weight, axes, epsilon)


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float = 1e-5,
    channel_axis: int = 1,
    axes: Sequence[int] | None = None,
    name: str = "group_norm",
) -> Tensor:
    affine = _scale_and_shift(weight, bias, [x.shape[channel_axis]], x.dtype)
    axes = list(range(2, x.ndim)) if axes is None else axes
    return apply("nn.group_norm", name, x, *affine, num_groups, channel_axis, axes, eps)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool | None = False,
    scale: float | None = None,
    name: str = "scaled_dot_product_attention",
) -> Tensor:
    """On (batch, position, head, feature). A mask is added to the scores, or keeps those where it is true."""
    if attn_mask is not None and attn_mask.dtype == "bool":
        attn_mask = where(
            attn_mask, Tensor.from_scalar(0, query.dtype), Tensor.from_scalar(-math.inf, query.dtype)
        )
    return apply("nn.attention", name, query, key, value, attn_mask, scale, "TopLeft" if is_causal else None)


def interpolate(
    x: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = None,
    data_layout: str = "NCHW",
    name: str = "interpolate",
) -> Tensor:
    if recompute_scale_factor or antialias:
        raise ScriptError("interpolate has neither recompute_scale_factor nor antialias")
    if (size is None) == (scale_factor is None):
        raise ScriptError("interpolate takes either a size or a scale_factor")
    extents = [x.shape[data_layout.index(axis)] for axis in "HW"]
    if size is None:
        pairs = zip(extents, listed(scale_factor) * 2)
        wanted = [n * int(factor) if factor == int(factor) else int(n * factor) for n, factor in pairs]
    else:
        wanted = (listed(size) * 2)[:2]
    if mode == "nearest":
        method, coordinates = "nearest_neighbor", "asymmetric"
    else:
        method, coordinates = mode.removeprefix("bi"), "align_corners" if align_corners else "half_pixel"
    options = {"layout": data_layout, "method": method, "coordinate_transformation_mode": coordinates}
    return apply("image.resize2d", name, x, wanted, **options)


def get_timestep_embedding(
    x: Tensor,
    embedding_dim: int,
    flip_sin_to_cos: bool = False,
    downscale_freq_shift: float = 1,
    scale: float = 1,
    max_period: int = 10000,
    name: str = "get_timestep_embedding",
) -> Tensor:
    """The sines and the cosines of each step at falling frequencies. An odd width ends with a zero."""
    half = embedding_dim // 2
    frequencies = exp(arange(half) * -math.log(max_period) / (half - downscale_freq_shift))
    angles = unsqueeze(x.astype("float32"), 1) * frequencies * scale
    waves = [apply(function, function, angles) for function in ("sin", "cos")]
    embedding = concat(waves[::-1] if flip_sin_to_cos else waves, -1)
    if embedding_dim % 2:
        embedding = pad(embedding, [0, 0, 0, 1])
    return astype(embedding, get_default_dtype(), name)
