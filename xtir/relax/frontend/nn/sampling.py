"""The operators of `nn.op` that draw tokens. Probabilities are rows, and all else is a column."""

from __future__ import annotations

from xtir.relax.frontend.nn.tensor import Tensor, apply


def _rows(x: Tensor, sample_indices: Tensor | None) -> Tensor:
    """The row for each sample."""
    return x if sample_indices is None else apply("take", "rows", x, sample_indices.reshape(-1), axis=0)


def _first_above(cumulative: Tensor, level: Tensor) -> Tensor:
    """The first position of each row whose sum exceeds the level, or else the last."""
    passed = apply("sum", "passed", (cumulative <= level).astype("int64"), axis=1, keepdims=True)
    return passed.minimum(cumulative.shape[1] - 1)


def multinomial_from_uniform(
    prob: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
    dtype: str = "int64",
    name: str = "multinomial_from_uniform",
) -> Tensor:
    """A position for each uniform number. `sample_indices` says from which row of `prob` each is drawn."""
    cumulative = _rows(apply("cumsum", "cumulative", prob, axis=1), sample_indices)
    return apply("astype", name, _first_above(cumulative, uniform_sample), dtype)


def _kept(sorted_prob: Tensor, top_p: Tensor, top_k: Tensor) -> Tensor:
    """The first of each row, and each among the first `top_k` before which the sum is below `top_p`."""
    before = apply("cumsum", "before", sorted_prob, axis=1, exclusive=True)
    rank = apply("arange", "rank", sorted_prob.shape[1], dtype=top_k.dtype)
    is_allowed = apply("logical_and", "allowed", before < top_p, rank < top_k)
    return apply("logical_or", "kept", is_allowed, rank < 1)


def sample_top_p_top_k_from_sorted_prob(
    sorted_prob: Tensor,
    sorted_index: Tensor,
    top_p: Tensor,
    top_k: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
) -> Tensor:
    """An element of `sorted_index` for each uniform number, drawn from the most likely ones."""
    cumulative = apply("cumsum", "cumulative", sorted_prob, axis=1)
    kept_sums = apply("where", "kept_sums", _kept(sorted_prob, top_p, top_k), cumulative, 0)
    shares = cumulative / apply("max", "total", kept_sums, axis=1, keepdims=True)
    position = _first_above(_rows(shares, sample_indices), uniform_sample)
    return apply("gather_elements", "token", _rows(sorted_index, sample_indices), position, axis=1)


def renormalize_top_p_top_k_prob(prob: Tensor, sorted_prob: Tensor, top_p: Tensor, top_k: Tensor) -> Tensor:
    """`prob` with only its most likely elements, scaled to a sum of 1."""
    kept = apply("where", "kept", _kept(sorted_prob, top_p, top_k), sorted_prob, float("inf"))
    least = apply("min", "least", kept, axis=1, keepdims=True)
    filtered = apply("where", "filtered", prob >= least, prob, 0)
    return filtered / apply("sum", "total", filtered, axis=1, keepdims=True)
