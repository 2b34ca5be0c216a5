"""The operators of `topi` for neural networks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.base import listed
from xtir.script.te import Tensor
from xtir.script.te_operators import apply, converted, named
from xtir.topi import elementwise, image, tensors

Ints = int | Sequence[int]
Padding = Ints | str

add = elementwise.FUNCTIONS["add"]


def relu(x: Tensor) -> Tensor:
    return named("compute", apply("nn.relu", x))


def leaky_relu(x: Tensor, alpha: float) -> Tensor:
    return apply("nn.leakyrelu", x, alpha=alpha)


def prelu(x: Tensor, slope: Tensor, axis: int = 1) -> Tensor:
    return apply("nn.prelu", x, slope, axis=axis)


def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return apply("nn.softplus", x, beta=beta, threshold=threshold)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return apply("nn.softmax", x, axis=axis)


fast_softmax = softmax


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return apply("nn.log_softmax", x, axis=axis)


def flatten(data: Tensor) -> Tensor:
    return apply("nn.batch_flatten", data)


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    a, b = (converted(x, out_dtype or tensor_a.dtype) for x in (tensor_a, tensor_b))
    if transpose_a or transpose_b:
        subscripts = f"...{'ki' if transpose_a else 'ik'},...{'jk' if transpose_b else 'kj'}->...ij"
        product = tensors.einsum(subscripts, a, b)
    else:
        product = apply("matmul", a, b)
    product.name = f"T_matmul_{'NT'[transpose_a]}{'NT'[transpose_b]}"
    return product if bias is None else product + converted(bias, product.dtype)


def dense(data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: str | None = None) -> Tensor:
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: object = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    """The operands give the shape, so `oshape` is not needed."""
    product = matmul(tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b)
    return named(product.name.replace("matmul", "batch_matmul"), product)


def _widths(before: Sequence[Any], after: Sequence[Any] | None) -> list[Any]:
    return [width for pair in zip(before, after or before, strict=True) for width in pair]


def pad(
    data: Tensor,
    pad_before: Sequence[Any],
    pad_after: Sequence[Any] | None = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
) -> Tensor:
    return named(name, apply("nn.pad", data, pad_width=_widths(pad_before, pad_after), pad_value=pad_value))


def _repeating_pad(mode: str) -> Callable[..., Tensor]:
    def padded(data: Tensor, pad_before: Sequence[Any], pad_after: Sequence[Any] | None = None) -> Tensor:
        return apply("nn.pad", data, pad_width=_widths(pad_before, pad_after), pad_mode=mode)

    padded.__name__ = f"{mode}_pad"
    return padded


reflect_pad, replicate_pad, circular_pad = map(_repeating_pad, ("reflect", "replicate", "circular"))


def _padding(padding: Padding, kernel: Sequence[Any], dilation: Ints) -> Any:
    """ "SAME" pads by what a window spans beyond one element, with the larger half before."""
    if not isinstance(padding, str):
        return padding
    if padding not in ("SAME", "VALID"):
        raise ScriptError(f'padding is "SAME", "VALID" or a list of widths, not {padding!r}')
    steps = listed(dilation) * len(kernel)
    totals = [(size - 1) * step if padding == "SAME" else 0 for size, step in zip(kernel, steps)]
    return [*((total + 1) // 2 for total in totals), *(total // 2 for total in totals)]


def conv(
    inp: Tensor,
    filt: Tensor,
    stride: Ints,
    padding: Padding,
    dilation: Ints,
    groups: int,
    data_layout: str,
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    """Without a `kernel_layout`, the filters are OIHW for channels first, and HWIO for channels last."""
    spatial = "".join(axis for axis in data_layout if axis not in "NC")
    kernel_layout = kernel_layout or (f"OI{spatial}" if data_layout.startswith("NC") else f"{spatial}IO")
    kernel = [size for axis, size in zip(kernel_layout, filt.shape) if axis in spatial]
    result = apply(
        f"nn.conv{len(spatial)}d",
        inp,
        filt,
        strides=stride,
        padding=_padding(padding, kernel, dilation),
        dilation=dilation,
        groups=groups,
        data_layout=data_layout,
        kernel_layout=kernel_layout,
        out_dtype=out_dtype or inp.dtype,
    )
    for source in result.op.input_tensors:
        if source.name == "pad" and source not in (inp, filt):
            source.name = "pad_temp"
    return named(f"conv{len(spatial)}d_{data_layout.lower()}", result)


def conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Ints = 1,
    padding: Padding = "VALID",
    dilation: Ints = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    return conv(data, kernel, strides, padding, dilation, groups, data_layout, kernel_layout, out_dtype)


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Ints,
    padding: Padding,
    dilation: Ints,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    return conv(input, filter, strides, padding, dilation, 1, data_layout, kernel_layout, out_dtype)


def _conv1d_in(layout: str) -> Callable[..., Tensor]:
    def convolve(
        data: Tensor,
        kernel: Tensor,
        strides: Ints = 1,
        padding: Padding = "VALID",
        dilation: Ints = 1,
        out_dtype: str | None = None,
    ) -> Tensor:
        return conv(data, kernel, strides, padding, dilation, 1, layout, "", out_dtype)

    convolve.__name__ = f"conv1d_{layout.lower()}"
    return convolve


def _conv2d_in(layout: str, usual_dtype: str | None = None) -> Callable[..., Tensor]:
    def convolve(
        Input: Tensor,
        Filter: Tensor,
        stride: Ints,
        padding: Padding,
        dilation: Ints,
        out_dtype: str | None = usual_dtype,
    ) -> Tensor:
        return conv(Input, Filter, stride, padding, dilation, 1, layout, "", out_dtype)

    convolve.__name__ = f"conv2d_{layout.lower()}"
    return convolve


def _grouped(name: str, layout: str, usual_dtype: str | None = None) -> Callable[..., Tensor]:
    def convolve(
        Input: Tensor,
        Filter: Tensor,
        stride: Ints,
        padding: Padding,
        dilation: Ints,
        groups: int,
        out_dtype: str | None = usual_dtype,
    ) -> Tensor:
        return conv(Input, Filter, stride, padding, dilation, groups, layout, "", out_dtype)

    convolve.__name__ = f"{name}_{layout.lower()}"
    return convolve


conv1d_ncw, conv1d_nwc = map(_conv1d_in, ("NCW", "NWC"))
conv2d_nchw, conv2d_nhwc = _conv2d_in("NCHW"), _conv2d_in("NHWC", "float32")
group_conv2d_nchw, group_conv2d_nhwc = _grouped("group_conv2d", "NCHW"), _grouped("group_conv2d", "NHWC")
conv3d_ncdhw, conv3d_ndhwc = _grouped("conv3d", "NCDHW"), _grouped("conv3d", "NDHWC", "float32")


def depthwise_conv2d_nchw(
    Input: Tensor,
    Filter: Tensor,
    stride: Ints,
    padding: Padding,
    dilation: Ints,
    out_dtype: str | None = None,
) -> Tensor:
    """The filters are (channel, multiplier, height, width)."""
    channels, multiplier, *kernel = Filter.shape
    filters = tensors.reshape(Filter, [channels * multiplier, 1, *kernel])
    return conv(Input, filters, stride, padding, dilation, channels, "NCHW", "", out_dtype)  # pyright: ignore[reportArgumentType]


def _transposed(name: str, rank: int) -> Callable[..., Tensor]:
    def convolve(
        data: Tensor,
        kernel: Tensor,
        strides: Ints,
        padding: Padding,
        out_dtype: str | None,
        output_padding: Ints,
    ) -> Tensor:
        widths = _padding(padding, kernel.shape[2:], 1)
        options = {"strides": strides, "output_padding": output_padding, "out_dtype": out_dtype}
        return apply(f"nn.conv{rank}d_transpose", data, kernel, padding=widths, **options)

    convolve.__name__ = name
    return convolve


conv1d_transpose_ncw = _transposed("conv1d_transpose_ncw", 1)
conv2d_transpose_nchw = _transposed("conv2d_transpose_nchw", 2)
conv3d_transpose_ncdhw = _transposed("conv3d_transpose_ncdhw", 3)


def _kind(pool_type: str) -> str:
    if pool_type not in ("max", "avg"):
        raise ScriptError(f'pool_type is "max" or "avg", not {pool_type!r}')
    return pool_type


def _pool(usual_layout: str) -> Callable[..., Tensor]:
    rank = len(usual_layout) - 2

    def pool(
        data: Tensor,
        kernel: Ints,
        stride: Ints,
        dilation: Ints,
        padding: Ints,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = usual_layout,
        count_include_pad: bool = True,
    ) -> Tensor:
        return apply(
            f"nn.{_kind(pool_type)}_pool{rank}d",
            data,
            pool_size=kernel,
            strides=stride,
            dilation=dilation,
            padding=padding,
            ceil_mode=ceil_mode,
            layout=layout,
            count_include_pad=count_include_pad,
        )

    pool.__name__ = f"pool{rank}d"
    return pool


pool1d, pool2d, pool3d = map(_pool, ("NCW", "NCHW", "NCDHW"))


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    axes = [number for number, axis in enumerate(layout) if axis in "DHW"]
    return apply("mean" if _kind(pool_type) == "avg" else "max", data, axis=axes, keepdims=True)


def _adaptive(name: str, usual_layout: str) -> Callable[..., Tensor]:
    def pool(data: Tensor, output_size: Ints, pool_type: str, layout: str = usual_layout) -> Tensor:
        if _kind(pool_type) == "avg":
            operator = f"nn.adaptive_avg_pool{len(usual_layout) - 2}d"
            return apply(operator, data, output_size=output_size, layout=layout)
        if set(listed(output_size)) != {1}:
            raise ScriptError("an adaptive maximum must have an output_size of 1; use pool2d for others")
        return global_pool(data, "max", layout)

    pool.__name__ = name
    return pool


adaptive_pool1d = _adaptive("adaptive_pool1d", "NCW")
adaptive_pool = _adaptive("adaptive_pool", "NCHW")
adaptive_pool3d = _adaptive("adaptive_pool3d", "NCDHW")


def upsampling(
    data: Tensor,
    scale_h: float,
    scale_w: float,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Tensor:
    extents = [data.shape[layout.index(axis)] for axis in "HW"]
    size = [n * f if isinstance(f, int) else int(n * f + 0.5) for n, f in zip(extents, (scale_h, scale_w))]  # pyright: ignore[reportArgumentType]
    mode = "align_corners" if align_corners else "asymmetric"
    return image.resize2d(data, [0.0] * 4, size, layout, method.removeprefix("bi"), mode)


def layer_norm(data: Tensor, gamma: Tensor, beta: Tensor | None, axis: Ints, epsilon: float = 1e-5) -> Tensor:
    shift = gamma if beta is None else beta
    return apply("nn.layer_norm", data, gamma, shift, axes=axis, epsilon=epsilon, center=beta is not None)


def rms_norm(data: Tensor, weight: Tensor, axis: Ints, epsilon: float = 1e-5) -> Tensor:
    return apply("nn.rms_norm", data, weight, axes=axis, epsilon=epsilon)


def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: int,
    channel_axis: int,
    axes: Ints,
    epsilon: float = 1e-5,
) -> Tensor:
    options = {"num_groups": num_groups, "channel_axis": channel_axis, "axes": axes, "epsilon": epsilon}
    return apply("nn.group_norm", data, gamma, beta, **options)


def instance_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, channel_axis: int, axis: Ints, epsilon: float = 1e-5
) -> Tensor:
    return apply("nn.instance_norm", data, gamma, beta, channel_axis=channel_axis, axes=axis, epsilon=epsilon)


def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int | None = None,
    epsilon: float | None = None,
    center: bool | None = None,
    scale: bool | None = None,
    training: bool | None = None,
    momentum: float | None = None,
) -> list[Tensor]:
    given = {"epsilon": epsilon, "center": center, "scale": scale, "momentum": momentum}
    options = {key: value for key, value in given.items() if value is not None}
    operands = data, gamma, beta, moving_mean, moving_var
    return apply(
        "nn.batch_norm", *operands, axis=1 if axis is None else axis, training=bool(training), **options
    )
