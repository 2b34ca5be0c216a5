"""Converts the operators on sequences and optionals."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any

from xtir.dialects.index import ONE, ZERO, Expr, const, maximum, minimum
from xtir.dialects.relax import sizes
from xtir.dialects.support.errors import XtirError
from xtir.importers.common.shapes import expect
from xtir.importers.onnx.node import Node, Value, converts, dtype_name, shape
from xtir.importers.onnx.sequences import Absent, Listed, Packed, Parts, TensorSequence, part, scalar
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.loops import iterated
from xtir.script.ir_builder.sizes import to_size

_MOST_LISTED = 64
"""A tensor is split into more parts than this only as each is read."""


def _sequence(node: Node) -> TensorSequence:
    value: object = node.x
    if not isinstance(value, TensorSequence):
        raise XtirError("its first input must be a sequence")
    return value


def _position(node: Node, number: int, last: Expr) -> Expr:
    """Counted from the front. It is `last` by default, and may be no more."""
    if not node.has_input(number):
        position = last
    else:
        position = const(node.scalar(number, "position"))
        position = sizes.simplified(
            position - _sequence(node).length * maximum(minimum(position, ZERO), const(-1))
        )
    expect(minimum(position, last - position), "the position is outside the sequence")
    return node.late.named(position)


@converts("SequenceEmpty")
def _empty(node: Node) -> Any:
    return Listed(node.dtype("dtype", "float32"), [])


@converts("SequenceConstruct")
def _construct(node: Node) -> Any:
    return Listed(node.x.ty.dtype, [node[number] for number in range(len(node.inputs))])


@converts("SequenceLength")
def _length(node: Node) -> Value:
    return scalar(_sequence(node).length)


@converts("SequenceAt")
def _at(node: Node) -> Value:
    sequence = _sequence(node)
    return sequence.at(_position(node, 1, sequence.length - 1))


@converts("SequenceInsert")
def _insert(node: Node) -> Any:
    sequence = _sequence(node)
    position = _position(node, 2, sequence.length)
    return sequence.spliced(position, position, [node[1]])


@converts("SequenceErase")
def _erase(node: Node) -> Any:
    sequence = _sequence(node)
    position = _position(node, 1, sequence.length - 1)
    return sequence.spliced(position, position + 1, [])


@converts("ConcatFromSequence")
def _concatenate(node: Node) -> Value:
    return _sequence(node).concatenated(node.attr("axis"), bool(node.attr("new_axis", 0)))


def _listed_lengths(node: Node, extent: Expr) -> list[Expr] | None:
    """Those of the parts, if they are few, and their number is known now."""
    if node.has_input(1) and node[1].ty.ndim:
        count = shape(node[1])[0].constant
        return None if count is None or count > _MOST_LISTED else list(map(const, node.extents(1, "split")))
    step = const(node.scalar(1, "split", 1))
    expect(step - 1, "split must be above zero")
    count = extent.ceildiv(step).constant
    if count is None or count > _MOST_LISTED:
        return None
    return [minimum(step, extent - step * number) for number in range(count)]


@converts("SplitToSequence")
def _split(node: Node) -> Any:
    x = node.x
    axis = node.axis(0)
    extent = shape(x)[axis]
    keeps_axis = node.has_input(1) or node.attr("keepdims", 1)
    lengths = _listed_lengths(node, extent)
    if lengths is not None:
        ends = list(accumulate(lengths, initial=ZERO))
        expect(minimum(extent - ends[-1], ends[-1] - extent), "the parts must add up to the axis")
        parts = [part(x, axis, start, stop) for start, stop in pairwise(ends)]
        return Listed(x.ty.dtype, parts if keeps_axis else [R.squeeze(own, axis) for own in parts])
    if not keeps_axis:
        return Parts(x, axis, None)
    if node.has_input(1) and node[1].ty.ndim:
        return Parts(x, axis, node[1].astype("int64"))
    step = maximum(const(node.scalar(1, "split", 1)), ONE)
    starts = R.arange(extent.ceildiv(step), dtype="int64") * scalar(step)
    return Parts(x, axis, R.minimum(scalar(extent) - starts, scalar(step)))


@converts("SequenceMap")
def _map(node: Node) -> Any:
    body = node.attr("body")
    inputs: list[Any] = list(node.inputs)
    length = _sequence(node).length

    def mapped(position: Expr) -> list[Value]:
        return node.subgraph(body, *(x.at(position) if isinstance(x, TensorSequence) else x for x in inputs))

    if not length.terms and length.offset:
        results = zip(*(mapped(const(position)) for position in range(length.offset)))
        return [Listed(items[0].ty.dtype, items) for items in results]
    outputs = [Listed(dtype_name(info.type.tensor_type.elem_type), []).packed() for info in body.output]

    def append(step: Any, state: Any) -> None:
        for number, (tensors, item) in enumerate(zip(state, mapped(to_size(step)))):
            so_far = Packed(*tensors, pattern=None)
            outputs[number] = so_far.spliced(so_far.length, so_far.length, [item])
        R.step(tuple(output.tensors for output in outputs))

    state = iterated(length, tuple(output.tensors for output in outputs), append).var[0]
    return [Packed(*tensors, pattern=[None] * len(own.pattern or ())) for tensors, own in zip(state, outputs)]


@converts("Optional")
def _optional(node: Node) -> Any:
    return node.x if node.has_input(0) else Absent()


@converts("OptionalHasElement")
def _has_element(node: Node) -> Value:
    return R.const(node.has_input(0) and not isinstance(node.x, Absent))


@converts("OptionalGetElement")
def _get_element(node: Node) -> Value:
    if isinstance(node.x, Absent):
        raise XtirError("the optional has no element")
    return node.x
