"""Sums of products: matmul, einsum and attention."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import reduce

from xtir.dialects.index import ONE, Expr
from xtir.dialects.relax.operator import operator
from xtir.dialects.relax.operators.normalization import softmax
from xtir.dialects.relax.stages import (
    Dims,
    F,
    Tensor,
    Tensors,
    Term,
    accumulator,
    broadcast_shape,
    cast,
    compute,
    converted,
    has_rank,
    has_shape,
    holding,
    one_of,
    reduction,
    require,
    same,
)
from xtir.dialects.support.dtypes import DType


@operator()
def matmul(x1: Tensor, x2: Tensor, out_dtype: DType | None = None) -> Tensor:
    """NumPy's matmul. With `out_dtype`, the operands may differ in dtype and are converted first."""
    dtype = out_dtype or holding("numbers", x1, x2)
    for x in (x1, x2):
        require(x.ndim > 0, f"{x.name} must have an axis")
    # `rows` and `columns` have one extent each, or none where the operand is a vector.
    rows = x1.shape[-2:-1]
    if x2.ndim == 1:
        inner = x2.shape[0]
        columns = ()
    else:
        inner = x2.shape[-2]
        columns = x2.shape[-1:]
    depth = same(x1.shape[-1], inner, lambda: f"{x1} and {x2} differ on the axis that is summed over")
    batch = broadcast_shape(x1, x2, skip=2)
    wide = accumulator(dtype)

    def product(i: Dims, k: Dims) -> Term:
        in_batch = i[: len(batch)]
        in_matrix = i[len(batch) :]
        row = in_matrix[: len(rows)]
        column = in_matrix[len(rows) :]
        lhs = x1.broadcast([*in_batch, *row, *k])
        rhs = x2.broadcast([*in_batch, *k, *column])
        return cast(lhs, wide) * cast(rhs, wide)

    sums = reduction("matmul", "sum", [*batch, *rows, *columns], [depth], wide, product)
    return converted(sums, dtype)


def _labels(text: str, rank: int, subject: str) -> list[str]:
    """One label for each axis. Those under an ellipsis are numbered from its end."""
    require(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", text), f"{text!r} is not a list of subscripts")
    before, ellipsis, after = text.partition("...")
    unnamed = rank - len(before) - len(after)
    if ellipsis:
        fits = unnamed >= 0
    else:
        fits = unnamed == 0
    require(fits, f"{subject} does not fit the subscripts {text!r}")
    numbered = [str(number) for number in reversed(range(unnamed))]
    return [*before, *numbered, *after]


def _extents_by_label(operands: Tensors, labels: Sequence[Sequence[str]]) -> dict[str, Expr]:
    """The axes that share a label must have one extent, but those of extent 1 are broadcast."""
    extents: dict[str, Expr] = {}
    for x, labels_of_x in zip(operands, labels):
        for label, size in zip(labels_of_x, x.shape):
            known = extents.get(label, ONE)
            if known == 1:
                extents[label] = size
            elif size != 1:
                extents[label] = same(known, size, lambda x=x, label=label: f"{x} differs on axis {label}")
    return extents


def _implicit_output(inputs: str) -> str:
    """The subscripts of the result where none are given: the ellipsis, then the letters that occur once."""
    single = [letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1]
    return "..." + "".join(sorted(single))


def _result_labels(output: str, extents: Mapping[str, Expr]) -> list[str]:
    rank = len(output.replace("...", ""))
    if "..." in output:
        numbered = [label for label in extents if label.isdecimal()]
        rank += len(numbered)
    labels = _labels(output, rank, "the result")
    are_distinct = len(set(labels)) == len(labels)
    are_known = all(label in extents for label in labels)
    require(are_distinct and are_known, f"{output!r} repeats a subscript or has a new one")
    return labels


@operator()
def einsum(operands: Tensors, subscripts: str) -> Tensor:
    """NumPy's einsum, as one nest of loops."""
    dtype = holding("numbers", *operands)
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    texts = inputs.split(",")
    require(len(texts) == len(operands), f"{subscripts!r} is not for {len(operands)} operands")
    labels = [_labels(text, x.ndim, str(x)) for text, x in zip(texts, operands)]
    extents = _extents_by_label(operands, labels)
    if not arrow:
        output = _implicit_output(inputs)
    kept = _result_labels(output, extents)
    summed = [label for label in extents if label not in kept]
    wide = accumulator(dtype)

    def product(i: Dims, steps: Dims) -> Term:
        index_of = dict(zip([*kept, *summed], [*i, *steps]))
        factors: list[Term] = []
        for x, labels_of_x in zip(operands, labels):
            indices = [index_of[label] for label in labels_of_x]
            factors.append(cast(x.broadcast(indices), wide))
        return reduce(F.Mul, factors)

    shape = [extents[label] for label in kept]
    if not summed:
        return compute("einsum", shape, dtype, lambda *i: product(i, ()))
    summed_extents = [extents[label] for label in summed]
    sums = reduction("einsum", "sum", shape, summed_extents, wide, product)
    return converted(sums, dtype)


def _heads_per_key_head(query: Tensor, key: Tensor, value: Tensor) -> Expr:
    """Check the shapes of attention's operands, and say how many heads of `query` share one of `key`."""
    for x in (query, key, value):
        has_rank(x, 4)
    batch, _, heads, depth = query.shape
    _, keys, key_heads, _ = key.shape
    has_shape(key, [batch, keys, key_heads, depth])
    has_shape(value, [batch, keys, key_heads, value.shape[3]])
    if heads == key_heads:
        return ONE
    group = heads // key_heads
    message = f"the heads of {query} are not a multiple of those of {key} in number"
    same(heads, group * key_heads, lambda: message)
    return group


def _check_bias(bias: Tensor, scores: Tensor) -> None:
    """`bias` must broadcast to the shape of `scores`."""
    require(bias.ndim <= 4, f"{bias} has more than 4 axes")
    wanted = list(scores.shape[4 - bias.ndim :])
    for axis, size in enumerate(bias.shape):
        if size == 1:
            wanted[axis] = ONE
    has_shape(bias, wanted)


def _score_scale(scale: float | None, depth: Expr, dtype: DType) -> Term | float:
    """`scale` if it is given, or else `1 / sqrt(depth)`."""
    if scale is not None:
        return scale
    if depth.constant:
        return depth.offset**-0.5
    return 1 / F.sqrt(cast(depth, dtype))


def _is_visible(distance: Expr, window_size: int | None) -> Term:
    """Whether, under a causal mask, a query sees the key that lies `distance` before it."""
    is_not_ahead = F.GE(distance, 0)
    if window_size is None:
        return is_not_ahead
    return F.And(is_not_ahead, F.GE(window_size - 1 - distance, 0))


@operator("nn.")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Tensor:
    """Operands are (batch, position, head, feature); several heads of `query` may share one of `key`.

    `bias` broadcasts to (batch, head, query, key). `causal_mask` is "TopLeft" or "BottomRight", and with
    it each query sees at most `window_size` keys.
    """
    operands = [query, key, value]
    if bias is not None:
        operands.append(bias)
    dtype = holding("floats", *operands)
    wide = accumulator(dtype)
    group = _heads_per_key_head(query, key, value)
    batch, queries, heads, depth = query.shape
    keys = key.shape[1]
    if window_size is not None:
        require(causal_mask, "window_size needs a causal_mask")
    if causal_mask is not None:
        one_of("causal_mask", causal_mask, "TopLeft", "BottomRight")

    def product(i: Dims, steps: Dims) -> Term:
        sample, head, query_position, key_position = i
        (feature,) = steps
        of_query = query[sample, query_position, head, feature]
        of_key = key[sample, key_position, head // group, feature]
        return cast(of_query, wide) * cast(of_key, wide)

    scores = reduction("scores", "sum", [batch, heads, queries, keys], [depth], wide, product)
    if bias is not None:
        _check_bias(bias, scores)

    def logit(*i: Expr) -> Term:
        score = scores[i] * _score_scale(scale, depth, wide)
        if bias is not None:
            score = score + bias.broadcast(i)
        if causal_mask is None:
            return score
        _, _, query_position, key_position = i
        distance = query_position - key_position
        if causal_mask == "BottomRight":
            distance += keys - queries
        return F.Select(_is_visible(distance, window_size), score, -math.inf)

    weights = softmax(compute("scaled", scores.shape, wide, logit))

    def weighted_value(i: Dims, steps: Dims) -> Term:
        sample, query_position, head, feature = i
        (key_position,) = steps
        weight = weights[sample, head, query_position, key_position]
        return weight * cast(value[sample, key_position, head // group, feature], wide)

    shape = [batch, queries, heads, value.shape[3]]
    sums = reduction("attention", "sum", shape, [keys], wide, weighted_value)
    return converted(sums, dtype)
