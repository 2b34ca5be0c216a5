"""Converts the operators that make tensors from scalars, and the copies."""

from __future__ import annotations

from collections.abc import Sequence

from xtir.importers.common.shapes import shape
from xtir.importers.torch.call import Call, Operand, Size, Value, converts, unsupported
from xtir.importers.torch.tensors import (
    broadcast,
    cast,
    filled,
    is_float,
    reshape,
)
from xtir.script.ir_builder import relax as R


@converts("alias", "clone", "detach", "lift_fresh", "lift_fresh_copy")
def _same(call: Call, x: Value, *_: object) -> Value:
    return x


@converts("_to_copy")
def _to(call: Call, x: Value, *_: object) -> Value:
    if call.node.kwargs.get("pin_memory"):
        raise unsupported("pinned memory")
    return cast(x, call.dtype)


@converts("convert_element_type", namespace="prims")
def _convert(call: Call, x: Value, *_: object) -> Value:
    return cast(x, call.dtype)


@converts("copy")
def _copy(call: Call, destination: Value, source: Value, *_: object) -> Value:
    source = cast(source, call.dtype)
    if source.ty.ndim > destination.ty.ndim:
        source = reshape(source, shape(source)[source.ty.ndim - destination.ty.ndim :])
    return broadcast(source, shape(destination))


@converts("full")
def _full(call: Call, extents: Sequence[Size], value: Operand, *_: object) -> Value:
    return filled(extents, value, call.dtype)


@converts("full_like", "fill.Scalar", "fill.Tensor")
def _full_like(call: Call, x: Value, value: Operand, *_: object) -> Value:
    return filled(shape(x), value, call.dtype)


@converts("scalar_tensor")
def _scalar(call: Call, value: Operand, *_: object) -> Value:
    return cast(value, call.dtype)


@converts("empty.memory_format", "empty_strided", "empty_permuted")
def _empty(call: Call, extents: Sequence[Size], *_: object) -> Value:
    return filled(extents, 0, call.dtype)


@converts("new_empty_strided")
def _new_empty(call: Call, x: Value, extents: Sequence[Size], *_: object) -> Value:
    return filled(extents, 0, call.dtype)


@converts("iota", namespace="prims")
def _iota(call: Call, length: Size, start: Size, step: Size, *_: object) -> Value:
    return R.arange(length) * cast(step, "int64") + cast(start, "int64")


@converts("arange.start_step")
def _arange(call: Call, start: Operand, end: Operand, step: Operand, *_: object) -> Value:
    if isinstance(start, Size) and isinstance(end, Size) and isinstance(step, int):
        length = call.symbols.find(call.result.shape[0])
        if length is not None:
            end = length * step + start
        return cast(R.arange(start, end, step), call.dtype)
    dtype = "float64" if is_float(call.dtype) else "int64"
    steps = cast(R.arange(call.symbols.size(call.result.shape[0])), dtype)
    return cast(steps * cast(step, dtype) + cast(start, dtype), call.dtype)
