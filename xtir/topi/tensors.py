"""The operators of `topi` that make, rearrange, reduce and multiply tensors."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from typing import Any

from xtir.dialects.support import dtypes
from xtir.dialects.support.errors import ScriptError
from xtir.script.ir_builder.base import listed
from xtir.script.ir_builder.relax.frames import is_building
from xtir.script.te import Tensor
from xtir.script.te_operators import apply, as_tensor, converted, named

__all__ = [
    "all", "any", "arange", "argmax", "argmin", "broadcast_to", "collapse_sum", "concatenate", "cumprod",
    "cumsum", "einsum", "expand_dims", "eye", "flip", "full", "full_like", "gather", "gather_nd", "matmul",
    "max", "min", "one_hot", "prod", "repeat", "reshape", "shape", "split", "squeeze", "stack",
    "strided_slice", "sum", "take", "tensordot", "tile", "transpose", "trilu",
]  # fmt: skip

Axes = int | Sequence[int] | None


def _reduction(name: str, operator: str) -> Callable[..., Tensor]:
    def reduce(data: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
        if name in ("all", "any"):
            data = converted(data, "bool")
        return named(f"{data.name}_red", apply(operator, data, axis=axis, keepdims=keepdims))

    reduce.__name__ = name
    return reduce


sum, prod, min, max = (_reduction(name, name) for name in ("sum", "prod", "min", "max"))
all, any = _reduction("all", "min"), _reduction("any", "max")


def _index_dtype(data: Tensor) -> str:
    """That of its extents, which is int64 for the tensors of a graph."""
    extent_dtypes = {getattr(size, "dtype", "int32") for size in data.shape}
    return "int64" if is_building() or "int64" in extent_dtypes else "int32"


def _position(name: str) -> Callable[..., Tensor]:
    def find(
        data: Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False
    ) -> Tensor:
        if axis is not None:
            if len(listed(axis)) != 1:
                raise ScriptError(f"{name} takes one axis, or None for all")
            (axis,) = listed(axis)
        dtype = _index_dtype(data)
        if not select_last_index:
            return converted(apply(name, data, axis=axis, keepdims=keepdims), dtype)
        source = apply("flatten", data) if axis is None else data
        along = axis if isinstance(axis, int) else 0
        from_end = apply(name, flip(source, along), axis=along, keepdims=keepdims and axis is not None)
        found = converted(-from_end + (source.shape[along] - 1), dtype)
        return reshape(found, [1] * data.ndim) if keepdims and axis is None else found

    find.__name__ = name
    return find


argmax, argmin = map(_position, ("argmax", "argmin"))


def cumsum(data: Tensor, axis: int | None = None, dtype: str | None = None, exclusive: Any = None) -> Tensor:
    return apply("cumsum", data, axis=axis, dtype=dtype, exclusive=bool(exclusive))


def cumprod(data: Tensor, axis: int | None = None, dtype: str | None = None, exclusive: Any = None) -> Tensor:
    return apply("cumprod", data, axis=axis, dtype=dtype, exclusive=bool(exclusive))


def collapse_sum(data: Tensor, target_shape: Sequence[Any]) -> Tensor:
    """Sums over the axes along which `target_shape` would be broadcast."""
    extended = [1] * (data.ndim - len(target_shape)) + list(target_shape)
    axes = [axis for axis, size in enumerate(extended) if isinstance(size, int) and size == 1]
    return reshape(apply("sum", data, axis=axes), target_shape)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: str = "float32") -> Tensor:
    return apply("arange", start=start, end=stop, step=step, dtype=dtype)


def eye(n: Any, m: Any = None, k: int = 0, dtype: str = "float32") -> Tensor:
    return apply("eye", n=n, m=m, k=k, dtype=dtype)


def full(shape: Sequence[Any], dtype: str, fill_value: Any) -> Tensor:
    return apply("full", as_tensor(fill_value, dtypes.named(dtype)), shape=shape, dtype=dtype)


def full_like(x: Tensor, fill_value: Any) -> Tensor:
    return full(x.shape, x.dtype, fill_value)


def shape(array: Tensor, dtype: str = "int32") -> Tensor:
    return converted(apply("shape_to_tensor", expr=array.shape), dtype)


def one_hot(indices: Tensor, on_value: Any, off_value: Any, depth: Any, axis: int, dtype: str) -> Tensor:
    is_on = converted(apply("one_hot", indices, on_value=1, off_value=0, depth=depth, axis=axis), "bool")
    values = [converted(as_tensor(value, dtypes.named(dtype)), dtype) for value in (on_value, off_value)]
    return apply("where", is_on, *values)


def reshape(a: Tensor, newshape: Sequence[Any]) -> Tensor:
    return named("T_reshape", apply("reshape", a, shape=newshape, allowzero=True))


def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    first = axis + a.ndim + 1 if axis < 0 else axis
    return apply("expand_dims", a, axis=list(range(first, first + num_newaxis)))


def squeeze(a: Tensor, axis: Axes = None) -> Tensor:
    return apply("squeeze", a, axis=axis)


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return named("T_transpose", apply("permute_dims", a, axes=axes))


def broadcast_to(data: Tensor, shape: Sequence[Any]) -> Tensor:
    return named("T_broadcast_to", apply("broadcast_to", data, shape=shape))


def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Tensor:
    return named("T_concat", apply("concat", *a_tuple, axis=axis))


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    return apply("stack", *tensors, axis=axis)


def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    return listed(apply("split", ary, indices_or_sections=indices_or_sections, axis=axis))


def tile(a: Tensor, reps: Sequence[Any]) -> Tensor:
    return apply("tile", a, repeats=reps)


def repeat(a: Tensor, repeats: int, axis: int) -> Tensor:
    return apply("repeat", a, repeats=repeats, axis=axis)


def flip(a: Tensor, axis: int = 0) -> Tensor:
    return apply("flip", a, axis=axis)


def trilu(data: Tensor, k: Any, upper: bool) -> Tensor:
    return apply("triu" if upper else "tril", data, k=k)


def strided_slice(
    a: Tensor,
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
    assume_inbound: bool = True,
) -> Tensor:
    """Bounds are clipped, whatever `assume_inbound` says. With `slice_mode="size"`, `end` has lengths."""
    axes = list(range(len(begin))) if axes is None else axes
    steps = [*(strides or ()), *[1] * len(axes)][: len(axes)]
    if slice_mode == "size":
        ends = zip(axes, begin, end)
        end = [a.shape[axis] if isinstance(n, int) and n < 0 else start + n for axis, start, n in ends]
        steps = [1] * len(axes)
    return apply("strided_slice", a, axes=axes, begin=begin, end=end, strides=steps)


def take(a: Tensor, indices: Any, axis: int | None = None, batch_dims: int = 0, mode: str = "fast") -> Tensor:
    if batch_dims:
        raise ScriptError("take has no batch_dims in xtir; use topi.gather or topi.gather_nd")
    return named("T_take", apply("take", a, as_tensor(indices), axis=axis, mode=mode))


def gather(data: Tensor, axis: int, indices: Tensor) -> Tensor:
    return apply("gather_elements", data, indices, axis=axis)


def gather_nd(a: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """The first axis of `indices` has the positions."""
    return apply("gather_nd", a, transpose(indices, [*range(1, indices.ndim), 0]), batch_dims=batch_dims)


def einsum(subscripts: str, *operand: Tensor) -> Tensor:
    return named("T_einsum", apply("einsum", *operand, subscripts=subscripts))


def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    return named("T_matmul", einsum(f"{'ki' if transp_a else 'ik'},{'jk' if transp_b else 'kj'}->ij", a, b))


def tensordot(a: Tensor, b: Tensor, axes: int | Sequence[Axes]) -> Tensor:
    """NumPy's."""
    if isinstance(axes, int):
        axes = [list(range(a.ndim - axes, a.ndim)), list(range(axes))]
    left = list(string.ascii_lowercase[: a.ndim])
    right = list(string.ascii_uppercase[: b.ndim])
    for own, other in zip(*map(listed, axes), strict=True):
        right[other] = left[own]
    kept = [label for label in (*left, *right) if (label in left) != (label in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)
