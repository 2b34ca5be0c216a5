"""Converts `If`, `Loop` and `Scan`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xtir.dialects.index import Var, minimum
from xtir.dialects.support.errors import XtirError
from xtir.importers.common.late_sizes import bound
from xtir.importers.common.shapes import at_typical_sizes, expect, is_symbolic
from xtir.importers.onnx.node import FIX_SHAPES, Node, Value, converts, shape, unsupported
from xtir.importers.onnx.sequences import Absent, Packed, Pattern, TensorSequence, common, scalar
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.frames import function_frame, value_of
from xtir.script.ir_builder.relax.loops import iterated
from xtir.script.ir_builder.sizes import to_size


class _RanksDiffer(Exception):
    """The branches of an `If` give values that no one type describes."""


def _carried(values: Sequence[Any]) -> list[Any]:
    """As they enter or leave a region, where a sequence is packed."""
    return [value.packed() if isinstance(value, TensorSequence) else value for value in values]


def _tensors(values: Sequence[Any]) -> tuple[Any, ...]:
    """An optional with no element is an empty tuple."""
    return tuple(() if isinstance(x, Absent) else x.tensors if isinstance(x, Packed) else x for x in values)


def _within(pattern: Pattern | None, known: set[Var]) -> Pattern | None:
    if pattern is None:
        return None
    return [size if size is not None and size.vars <= known else None for size in pattern]


def _restored(fields: Any, first: Sequence[Any], second: Sequence[Any], known: set[Var]) -> list[Any]:
    """The values in a tuple that holds the `_tensors` of either of two lists."""
    found: list[Any] = []
    for field, own, other in zip(fields, first, second):
        if isinstance(own, Packed):
            field = Packed(*field, pattern=_within(common(own.pattern, other.pattern), known))
        found.append(own if isinstance(own, Absent) else field)
    return found


def _kind(value: Any) -> object:
    if isinstance(value, Packed | Absent):
        return type(value)
    return value.ty.ndim


def _branch(node: Node) -> list[Any]:
    known = set(function_frame().known)
    outputs: list[list[Any]] = []
    with R.If(R.reshape(node.x, [])) as frame:
        for branch, name in ((R.Then(), "then_branch"), (R.Else(), "else_branch")):
            with branch:
                outputs.append(_carried(node.subgraph(node.attr(name))))
                R.emit(_tensors(outputs[-1]))
        if list(map(_kind, outputs[0])) != list(map(_kind, outputs[1])):
            raise _RanksDiffer
    return _restored(frame.var, outputs[0], outputs[1], known)


@converts("If")
def _if(node: Node) -> list[Any]:
    """If the condition is known now, only the branch that it chooses is imported.

    So it is if the ranks depend on it. The other branch is then left to a variant.
    """
    condition = node.known(0)
    if condition is None or is_symbolic(condition):
        try:
            return _branch(node)
        except _RanksDiffer:
            condition = at_typical_sizes(value_of(node.x))
        if condition is None:
            raise node.needs_variant(0, "the rank of the result")
        (differs,) = bound(R.not_equal(node.x, bool(condition.all())).astype("int64"), "a condition")
        expect(-differs, f"If would take its other branch, whose result has another rank; {FIX_SHAPES}")
    return node.subgraph(node.attr("then_branch" if condition.all() else "else_branch"))


def _is_always_true(node: Node, body: Any) -> bool:
    """Whether a loop starts with a true condition, and its body only passes that on."""
    first = node.known(1) if node.has_input(1) else None
    if first is None or is_symbolic(first) or not first.all():
        return False
    copies = {own.output[0]: own.input[0] for own in body.node if own.op_type == "Identity"}
    return copies.get(body.output[0].name, body.output[0].name) == body.input[1].name


@converts("Loop")
def _loop(node: Node) -> list[Any]:
    body = node.attr("body")
    count = node.late.at_least_zero(node.scalar(0, "M")) if node.has_input(0) else None
    condition = None
    if node.has_input(1) and not _is_always_true(node, body):
        condition = R.reshape(node[1], [])
    if count is None and condition is None:
        raise XtirError("the loop never ends")
    first = _carried([node[number] for number in range(2, len(node.inputs))])
    known = set(function_frame().known)
    last: list[Any] = []

    def step(number: Any, state: Any) -> None:
        # A step may put in a tensor of another shape.
        given = _restored(state, first, first, known=set())
        for value in given:
            if isinstance(value, Packed) and value.pattern is not None:
                value.pattern = [None] * len(value.pattern)
        goes_on, *outputs = node.subgraph(body, scalar(to_size(number)), R.const(True), *given)
        last[:] = _carried(outputs[: len(first)])
        if list(map(_kind, last)) != list(map(_kind, first)):
            raise unsupported("a step that changes the rank of a value, or fills an optional,")
        R.step(
            _tensors(last),
            tuple(outputs[len(first) :]),
            None if condition is None else R.reshape(goes_on, []),
        )

    state, rows = iterated(count, _tensors(first), step, condition).var
    return [*_restored(state, first, last, known), *rows]


def _scanned(node: Node, first: Sequence[Value], inputs: Sequence[Value]) -> list[Value]:
    axes = node.attr("scan_input_axes", [0] * len(inputs))
    backward = node.attr("scan_input_directions", node.attr("directions", [0] * len(inputs)))
    length, *others = (shape(x)[axis] for x, axis in zip(inputs, axes))
    for other in others:
        expect(minimum(length - other, other - length), "the inputs to scan differ in length")

    def step(number: Any, state: Any) -> None:
        places = [length - 1 - to_size(number) if is_back else to_size(number) for is_back in backward]
        elements = [R.take(x, scalar(place), axis) for x, place, axis in zip(inputs, places, axes)]
        outputs = node.subgraph(node.attr("body"), *state, *elements)
        R.step(tuple(outputs[: len(first)]), tuple(outputs[len(first) :]))

    state, rows = iterated(length, tuple(first), step).var
    results = list(rows)
    for number, is_back in enumerate(node.attr("scan_output_directions", [])):
        if is_back:
            results[number] = R.flip(results[number], 0)
    for number, axis in enumerate(node.attr("scan_output_axes", [])):
        rank = results[number].ty.ndim
        results[number] = R.permute_dims(
            results[number], [*range(1, axis % rank + 1), 0, *range(axis % rank + 1, rank)]
        )
    return [*state, *results]


@converts("Scan")
def _scan(node: Node) -> list[Value]:
    count = node.attr("num_scan_inputs")
    if node.opset >= 9:
        given = [node[number] for number in range(len(node.inputs))]
        return _scanned(node, given[:-count], given[-count:])
    if node.has_input(0):
        raise unsupported("sequence_lens, which opset 9 has dropped,")
    batches = [node[number] for number in range(1, len(node.inputs))]

    def step(number: Any, _: Any) -> None:
        given = [R.take(x, scalar(to_size(number)), 0) for x in batches]
        R.step((), tuple(_scanned(node, given[:-count], given[-count:])))

    return list(iterated(shape(batches[0])[0], (), step).var[1])
