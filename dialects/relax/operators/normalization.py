"""Softmax and the normalizations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xtir.dialects.index import Expr, const
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.reductions import Along
from xtir.dialects.relax.stages import (
    F,
    Ints,
    Tensor,
    Tensors,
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
    top = along.reduce("softmax_max", "max", along.element)
    exp = compute("softmax_exp", data.shape, along.dtype, lambda *i: F.exp(data[i] - top[along.outer(i)]))
    total = along.reduce("softmax_sum", "sum", lambda i: exp[i])
    scale = compute("softmax_scale", total.shape, along.dtype, lambda *i: 1 / total[i])
    return compute("softmax", data.shape, holding("floats", data), lambda *i: exp[i] * scale[along.outer(i)])


@operator("nn.")
def log_softmax(data: Tensor, axis: int = -1) -> Tensor:
    along, dtype = Along(data, (axis,)), holding("floats", data)
    top = along.reduce("softmax_max", "max", along.element)

    def below(i: list[Expr]) -> Any:
        return F.Select(F.EQ(data[i], top[along.outer(i)]), 0, F.exp(data[i] - top[along.outer(i)]))

    # Beside the 1 of the largest element, the others could be rounded away.
    ties = along.reduce("softmax_ties", "sum", lambda i: F.EQ(data[i], top[along.outer(i)]))
    rest = along.reduce("softmax_sum", "sum", below)
    log = compute("softmax_log", rest.shape, along.dtype, lambda *i: F.log1p(ties[i] - 1 + rest[i]))
    return compute(
        "log_softmax", data.shape, dtype, lambda *i: data[i] - top[along.outer(i)] - log[along.outer(i)]
    )


def _inverse_root(spread: Tensor, epsilon: float) -> Tensor:
    return compute("scale", spread.shape, spread.dtype, lambda *i: 1 / F.sqrt(spread[i] + epsilon))


class _Affine:
    """A scale and a shift along some axes of `data`."""

    def __init__(
        self, data: Tensor, gamma: Tensor, beta: Tensor, axes: Sequence[int], center: bool, scale: bool
    ) -> None:
        self.data, self.dtype = data, holding("floats", data, gamma, beta)
        self.gamma, self.beta, self.axes = gamma if scale else None, beta if center else None, axes
        for parameter in (gamma, beta):
            has_shape(parameter, [data.shape[n] for n in axes])

    def normalize(self, name: str, mean: Tensor, spread: Tensor, epsilon: float, place: Any) -> Tensor:
        """`place` maps indices of the data to those of its moments."""
        factor = _inverse_root(spread, epsilon)

        def element(*i: Expr) -> Any:
            value, own = (self.data[i] - mean[place(i)]) * factor[place(i)], [i[n] for n in self.axes]
            value = value if self.gamma is None else value * self.gamma[own]
            return value if self.beta is None else value + self.beta[own]

        return compute(name, self.data.shape, self.dtype, element)


@operator("nn.")
def layer_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, axes: Ints, epsilon: float = 1e-5, center: bool = True,
    scale: bool = True,
) -> Tensor:  # fmt: skip
    along, affine = Along(data, axes), _Affine(data, gamma, beta, axes_of(data, axes), center, scale)
    return affine.normalize("layer_norm", *along.moments(), epsilon, along.outer)


@operator("nn.")
def instance_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, channel_axis: int, axes: Ints, epsilon: float = 1e-5,
    center: bool = True, scale: bool = True,
) -> Tensor:  # fmt: skip
    along, affine = (
        Along(data, axes),
        _Affine(data, gamma, beta, [axis_of(data, channel_axis)], center, scale),
    )
    return affine.normalize("instance_norm", *along.moments(), epsilon, along.outer)


@operator("nn.")
def group_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, num_groups: int, channel_axis: int, axes: Ints,
    epsilon: float = 1e-5, center: bool = True, scale: bool = True,
) -> Tensor:  # fmt: skip
    c, others = axis_of(data, channel_axis), axes_of(data, axes)
    require(num_groups > 0, "num_groups must be positive")
    require(c not in others, "axes cannot include the channel axis")
    size = data.shape[c] // num_groups
    same(data.shape[c], size * num_groups, lambda: f"the channels of {data} do not form {num_groups} groups")
    shape = replaced(data.shape, c, const(num_groups), size)
    grouped = compute(
        "groups", shape, data.dtype, lambda *i: data[[*i[:c], i[c] * size + i[c + 1], *i[c + 2 :]]]
    )
    along = Along(grouped, (c + 1, *(n + (n > c) for n in others)))
    return _Affine(data, gamma, beta, [c], center, scale).normalize(
        "group_norm", *along.moments(), epsilon, lambda i: along.outer(replaced(i, c, i[c] // size, 0))
    )


@operator("nn.")
def batch_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, moving_mean: Tensor, moving_var: Tensor, axis: int,
    epsilon: float = 1e-5, center: bool = True, scale: bool = True, momentum: float = 0.1,
    training: bool = True,
) -> Tensors:  # fmt: skip
    """The result, and the new moving mean and variance. With `training`, it uses the moments of the batch."""
    axis, moving = axis_of(data, axis), (moving_mean, moving_var)
    affine = _Affine(data, gamma, beta, [axis], center, scale)
    for statistic in moving:
        holding("floats", data, statistic)
        has_shape(statistic, [data.shape[axis]])
    used = Along(data, tuple(n for n in range(data.ndim) if n != axis)).moments() if training else moving

    def updated(old: Tensor, new: Tensor) -> Tensor:
        return compute("moving", old.shape, old.dtype, lambda c: old[c] * (1 - momentum) + new[c] * momentum)

    result = affine.normalize("batch_norm", *used, epsilon, lambda i: i[axis])
    return [result, *(map(updated, moving, used) if training else moving)]


@operator("nn.")
def rms_norm(data: Tensor, weight: Tensor, axes: Ints = (-1,), epsilon: float = 1e-5) -> Tensor:
    along, dtype, own = Along(data, axes), holding("floats", data, weight), axes_of(data, axes)
    has_shape(weight, [data.shape[n] for n in own])
    factor = _inverse_root(along.average("square", lambda i: along.element(i) * along.element(i)), epsilon)
    return compute(
        "rms_norm",
        data.shape,
        dtype,
        lambda *i: data[i] * factor[along.outer(i)] * weight[[i[n] for n in own]],
    )
