"""Sums of products: matmul, einsum and attention."""

from __future__ import annotations

import re
from functools import reduce
from typing import Any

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
    rows, columns = x1.shape[-2:-1], x2.shape[-1:] if x2.ndim > 1 else ()
    inner = x2.shape[-2 if columns else 0]
    depth = same(x1.shape[-1], inner, lambda: f"{x1} and {x2} differ on the axis that is summed over")
    batch, wide = broadcast_shape(x1, x2, skip=2), accumulator(dtype)

    def step(i: Dims, k: Dims) -> Term:
        outer, row, column = i[: len(batch)], i[len(batch) :][: len(rows)], i[len(batch) + len(rows) :]
        return cast(x1.broadcast([*outer, *row, *k]), wide) * cast(x2.broadcast([*outer, *k, *column]), wide)

    return converted(reduction("matmul", "sum", [*batch, *rows, *columns], [depth], wide, step), dtype)


def _labels(text: str, rank: int, subject: str) -> list[str]:
    """One label for each axis. Those under an ellipsis are numbered from its end."""
    require(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", text), f"{text!r} is not a list of subscripts")
    before, ellipsis, after = text.partition("...")
    hidden = rank - len(before) - len(after)
    require(hidden == 0 or (ellipsis and hidden > 0), f"{subject} does not fit the subscripts {text!r}")
    return [*before, *map(str, reversed(range(hidden))), *after]


@operator()
def einsum(operands: Tensors, subscripts: str) -> Tensor:
    """NumPy's einsum, as one nest of loops."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    dtype, texts = holding("numbers", *operands), inputs.split(",")
    require(len(texts) == len(operands), f"{subscripts!r} is not for {len(operands)} operands")
    labels = [_labels(text, x.ndim, str(x)) for text, x in zip(texts, operands)]
    extents: dict[str, Expr] = {}
    for x, own in zip(operands, labels):
        for label, size in zip(own, x.shape):
            if extents.setdefault(label, size) == 1:
                extents[label] = size
            elif size != 1:
                extents[label] = same(extents[label], size, lambda x=x, n=label: f"{x} differs on axis {n}")
    if not arrow:
        output = "..." + "".join(sorted(c for c in extents if c.isalpha() and inputs.count(c) == 1))
    hidden = sum(map(str.isdecimal, extents)) * ("..." in output)
    kept = _labels(output, len(output.replace("...", "")) + hidden, "the result")
    require(len(set(kept) & set(extents)) == len(kept), f"{output!r} repeats a subscript or has a new one")
    summed, wide = [label for label in extents if label not in kept], accumulator(dtype)

    def step(i: Dims, r: Dims) -> Term:
        at = dict(zip([*kept, *summed], [*i, *r]))
        return reduce(
            F.Mul, [cast(x.broadcast([at[n] for n in own]), wide) for x, own in zip(operands, labels)]
        )

    shape = [extents[label] for label in kept]
    if not summed:
        return compute("einsum", shape, dtype, lambda *i: step(i, ()))
    return converted(reduction("einsum", "sum", shape, [extents[n] for n in summed], wide, step), dtype)


@operator("nn.")
def attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, scale: float | None = None,
    causal_mask: str | None = None, window_size: int | None = None,
) -> Tensor:  # fmt: skip
    """Operands are (batch, position, head, feature); several heads of `query` may share one of `key`.

    `bias` broadcasts to (batch, head, query, key). `causal_mask` is "TopLeft" or "BottomRight", and with
    it each query sees at most `window_size` keys.
    """
    dtype = holding("floats", query, key, value, *([] if bias is None else [bias]))
    for x in (query, key, value):
        has_rank(x, 4)
    (batch, length, heads, depth), (_, keys, shared, _), wide = query.shape, key.shape, accumulator(dtype)
    has_shape(key, [batch, keys, shared, depth])
    has_shape(value, [batch, keys, shared, value.shape[3]])
    group = heads // shared if heads != shared else ONE
    same(
        heads, group * shared, lambda: f"the heads of {query} are not a multiple of those of {key} in number"
    )
    require(causal_mask or window_size is None, "window_size needs a causal_mask")
    if causal_mask is not None:
        one_of("causal_mask", causal_mask, "TopLeft", "BottomRight")

    def product(i: Dims, d: Dims) -> Term:
        return cast(query[i[0], i[2], i[1], d[0]], wide) * cast(key[i[0], i[3], i[1] // group, d[0]], wide)

    dots = reduction("scores", "sum", [batch, heads, length, keys], [depth], wide, product)
    if bias is not None:
        require(bias.ndim <= 4, f"{bias} has more than 4 axes")
        has_shape(
            bias, [own if own == 1 else size for own, size in zip(bias.shape, dots.shape[4 - bias.ndim :])]
        )

    def score(*i: Expr) -> Any:
        factor = depth.offset**-0.5 if depth.constant else 1 / F.sqrt(cast(depth, wide))
        scaled = dots[i] * (factor if scale is None else scale)
        back = i[2] - i[3] + (keys - length if causal_mask == "BottomRight" else 0)
        seen = [back] * bool(causal_mask) + ([] if window_size is None else [window_size - 1 - back])
        shifted = scaled if bias is None else scaled + bias.broadcast(i)
        return (
            F.Select(reduce(F.And, [F.GE(c, 0) for c in seen]), shifted, float("-inf")) if seen else shifted
        )

    weights = softmax(compute("scaled", dots.shape, wide, score))

    def weighted(i: Dims, k: Dims) -> Term:
        return weights[i[0], i[2], i[1], k[0]] * cast(value[i[0], k[0], i[2] // group, i[3]], wide)

    shape = [batch, length, heads, value.shape[3]]
    return converted(reduction("attention", "sum", shape, [keys], wide, weighted), dtype)
