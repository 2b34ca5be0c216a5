"""Loss functions."""

from __future__ import annotations

from collections.abc import Callable

from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.stages import (
    Dims,
    F,
    Tensor,
    Term,
    accumulator,
    cast,
    compute,
    has_shape,
    holding,
    one_of,
    replaced,
    require,
)
from xtir.dialects.relax.stages import reduction as reduced
from xtir.dialects.support.dtypes import INT64


@operator("nn.")
def nll_loss(
    predictions: Tensor,
    targets: Tensor,
    weights: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = -100,
) -> Tensor:
    """The classes are on axis 1, or are the only axis. A mean is over the weights of the targets."""
    dtype = holding("floats", predictions, *([] if weights is None else [weights]))
    wide = accumulator(dtype)
    holding("integers", targets)
    one_of("reduction", reduction, "none", "sum", "mean")
    require(predictions.ndim, f"{predictions} has no axis of classes")
    axis = min(predictions.ndim - 1, 1)
    shape = replaced(predictions.shape, axis)
    has_shape(targets, shape)
    if weights is not None:
        has_shape(weights, [predictions.shape[axis]])

    def unless_ignored(i: Dims, of_class: Callable[[Term], Term]) -> Term:
        target = cast(targets[i], INT64)
        if ignore_index is None:
            return of_class(target)
        return F.if_then_else(F.EQ(target, ignore_index), cast(0, wide), of_class(target))

    def weight(target: Term) -> Term:
        return cast(1 if weights is None else weights[target], wide)

    def loss(i: Dims) -> Term:
        return unless_ignored(i, lambda k: -Term("load", predictions, *i[:axis], k, *i[axis:]) * weight(k))

    if reduction == "none":
        return compute("loss", shape, dtype, lambda *i: loss(i))
    total = reduced("total", "sum", [], shape, wide, lambda _, i: loss(i[: len(shape)]))
    if reduction == "sum":
        return compute("loss", [], dtype, lambda: total[()])
    count = reduced("count", "sum", [], shape, wide, lambda _, i: unless_ignored(i[: len(shape)], weight))
    return compute("loss", [], dtype, lambda: total[()] / count[()])
