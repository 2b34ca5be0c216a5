"""Softmax and the normalizations."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xtir.dialects.index import ZERO, Expr, const
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.reductions import Along, Moments
from xtir.dialects.relax.stages import (
    Dims,
    F,
    Ints,
    Tensor,
    Tensors,
    Term,
    axes_of,
    axis_of,
    compute,
    has_shape,
    holding,
    replaced,
    require,
    same,
)


@operator("nn.")
def softmax(data: Tensor, axis: int = -1) -> Tensor:
    along = Along(data, (axis,))
    dtype = holding("floats", data)
    largest = along.reduce("softmax_max", "max", along.element)

    def exponential(*i: Expr) -> Term:
        return F.exp(data[i] - largest[along.outer(i)])

    exponentials = compute("softmax_exp", data.shape, along.dtype, exponential)
    total = along.reduce("softmax_sum", "sum", lambda i: exponentials[i])
    scale = compute("softmax_scale", total.shape, along.dtype, lambda *i: 1 / total[i])
    return compute("softmax", data.shape, dtype, lambda *i: exponentials[i] * scale[along.outer(i)])


@operator("nn.")
def log_softmax(data: Tensor, axis: int = -1) -> Tensor:
    along = Along(data, (axis,))
    dtype = holding("floats", data)
    largest = along.reduce("softmax_max", "max", along.element)

    def is_largest(i: Sequence[Expr]) -> Term:
        return F.EQ(data[i], largest[along.outer(i)])

    def shifted(i: Sequence[Expr]) -> Term:
        return data[i] - largest[along.outer(i)]

    def exponential_if_smaller(i: Sequence[Expr]) -> Term:
        return F.Select(is_largest(i), 0, F.exp(shifted(i)))

    # Beside the 1 of the largest element, the others could be rounded away.
    ties = along.reduce("softmax_ties", "sum", is_largest)
    rest = along.reduce("softmax_sum", "sum", exponential_if_smaller)
    log_total = compute("softmax_log", rest.shape, along.dtype, lambda *i: F.log1p(ties[i] - 1 + rest[i]))
    return compute("log_softmax", data.shape, dtype, lambda *i: shifted(i) - log_total[along.outer(i)])


def _inverse_root(variance: Tensor, epsilon: float) -> Tensor:
    return compute("scale", variance.shape, variance.dtype, lambda *i: 1 / F.sqrt(variance[i] + epsilon))


class _Affine:
    """A scale by `gamma` and a shift by `beta`, along some axes of `data`."""

    def __init__(
        self, data: Tensor, gamma: Tensor, beta: Tensor, axes: Sequence[int], center: bool, scale: bool
    ) -> None:
        self.data = data
        self.dtype = holding("floats", data, gamma, beta)
        self.gamma = gamma if scale else None
        self.beta = beta if center else None
        self.axes = axes
        parameter_shape = [data.shape[axis] for axis in axes]
        has_shape(gamma, parameter_shape)
        has_shape(beta, parameter_shape)

    def normalize(
        self, name: str, moments: Moments, epsilon: float, moment_indices: Callable[[Dims], Sequence[Expr]]
    ) -> Tensor:
        """Standardize, scale and shift the data. `moment_indices` maps its indices to those of `moments`."""
        factor = _inverse_root(moments.variance, epsilon)

        def element(*i: Expr) -> Term:
            in_moments = moment_indices(i)
            in_parameters = [i[axis] for axis in self.axes]
            value = (self.data[i] - moments.mean[in_moments]) * factor[in_moments]
            if self.gamma is not None:
                value = value * self.gamma[in_parameters]
            if self.beta is not None:
                value = value + self.beta[in_parameters]
            return value

        return compute(name, self.data.shape, self.dtype, element)


@operator("nn.")
def layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    axes: Ints,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    along = Along(data, axes)
    affine = _Affine(data, gamma, beta, axes_of(data, axes), center, scale)
    return affine.normalize("layer_norm", along.moments(), epsilon, along.outer)


@operator("nn.")
def instance_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    channel_axis: int,
    axes: Ints,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    along = Along(data, axes)
    channel_axis = axis_of(data, channel_axis)
    affine = _Affine(data, gamma, beta, [channel_axis], center, scale)
    return affine.normalize("instance_norm", along.moments(), epsilon, along.outer)


def _in_groups(data: Tensor, axis: int, groups: int, group_size: Expr) -> Tensor:
    """`data` with `axis` split in two: the group, and the channel in the group."""

    def element(*i: Expr) -> Term:
        channel = i[axis] * group_size + i[axis + 1]
        return data[[*i[:axis], channel, *i[axis + 2 :]]]

    shape = replaced(data.shape, axis, const(groups), group_size)
    return compute("groups", shape, data.dtype, element)


@operator("nn.")
def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: int,
    channel_axis: int,
    axes: Ints,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    channel_axis = axis_of(data, channel_axis)
    other_axes = axes_of(data, axes)
    require(num_groups > 0, "num_groups must be positive")
    require(channel_axis not in other_axes, "axes cannot include the channel axis")
    channels = data.shape[channel_axis]
    group_size = channels // num_groups
    same(channels, group_size * num_groups, lambda: f"the channels of {data} do not form {num_groups} groups")

    grouped = _in_groups(data, channel_axis, num_groups, group_size)
    # In `grouped`, the axes after the channels have moved back by one.
    reduced_axes = [channel_axis + 1]
    for axis in other_axes:
        if axis > channel_axis:
            reduced_axes.append(axis + 1)
        else:
            reduced_axes.append(axis)
    along = Along(grouped, tuple(reduced_axes))

    def moment_indices(i: Dims) -> list[Expr]:
        group = i[channel_axis] // group_size
        return along.outer(replaced(i, channel_axis, group, ZERO))

    affine = _Affine(data, gamma, beta, [channel_axis], center, scale)
    return affine.normalize("group_norm", along.moments(), epsilon, moment_indices)


def _moving_average(old: Tensor, new: Tensor, momentum: float) -> Tensor:
    def element(channel: Expr) -> Term:
        return old[channel] * (1 - momentum) + new[channel] * momentum

    return compute("moving", old.shape, old.dtype, element)


@operator("nn.")
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,
    training: bool = True,
) -> Tensors:
    """The result, and the new moving mean and variance. With `training`, it uses the moments of the batch."""
    axis = axis_of(data, axis)
    affine = _Affine(data, gamma, beta, [axis], center, scale)
    for statistic in (moving_mean, moving_var):
        holding("floats", data, statistic)
        has_shape(statistic, [data.shape[axis]])
    if training:
        other_axes = tuple(other for other in range(data.ndim) if other != axis)
        moments = Along(data, other_axes).moments()
        moving_mean = _moving_average(moving_mean, moments.mean, momentum)
        moving_var = _moving_average(moving_var, moments.variance, momentum)
    else:
        moments = Moments(moving_mean, moving_var)
    result = affine.normalize("batch_norm", moments, epsilon, lambda i: [i[axis]])
    return [result, moving_mean, moving_var]


@operator("nn.")
def dropout(data: Tensor, rate: float = 0.5) -> Tensors:
    """For inference: the data as it is, and a mask of ones."""
    return [data, compute("mask", data.shape, data.dtype, lambda *_: 1)]


@operator("nn.")
def rms_norm(data: Tensor, weight: Tensor, axes: Ints = (-1,), epsilon: float = 1e-5) -> Tensor:
    along = Along(data, axes)
    dtype = holding("floats", data, weight)
    weight_axes = axes_of(data, axes)
    has_shape(weight, [data.shape[axis] for axis in weight_axes])
    mean_square = along.average("square", lambda i: along.element(i) * along.element(i))
    factor = _inverse_root(mean_square, epsilon)

    def element(*i: Expr) -> Term:
        in_weight = [i[axis] for axis in weight_axes]
        return data[i] * factor[along.outer(i)] * weight[in_weight]

    return compute("rms_norm", data.shape, dtype, element)
