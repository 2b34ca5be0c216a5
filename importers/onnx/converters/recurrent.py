"""Converts `RNN`, `GRU` and `LSTM`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx.node import CONVERTERS, Node, Value, converts, shape, unsupported
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.expr import Constant

_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), ("alpha",)),
    **dict.fromkeys(("Affine", "ScaledTanh", "HardSigmoid"), ("alpha", "beta")),
}
"""Those of each activation, which it takes from the node's lists in turn."""
_CELL_OUTPUT = 2
"""The number of the one activation of an LSTM whose input is not clipped."""


def _activation(
    node: Node, name: str, parameters: dict[str, float], clip: float | None
) -> Callable[[Value], Any]:
    def apply(x: Value) -> Any:
        if clip is not None:
            x = R.clip(x, -clip, clip)
        if name == "Affine":
            return x * parameters.get("alpha", 1.0) + parameters.get("beta", 0.0)
        if name == "ScaledTanh":
            return R.tanh(x * parameters.get("beta", 1.0)) * parameters.get("alpha", 1.0)
        return CONVERTERS[name](replace(node, op_type=name, inputs=[x], attributes=parameters))

    return apply


def _activations(node: Node, directions: int) -> list[list[Callable[[Value], Any]]]:
    """For each direction."""
    defaults = _DEFAULTS[node.op_type]
    spellings = {name.lower(): name for name in _PARAMETERS}
    remaining = {key: list(node.attr(f"activation_{key}", [])) for key in ("alpha", "beta")}
    given = [name.decode() for name in node.attr("activations", [])] or defaults * directions
    if len(given) < len(defaults) * directions:
        raise XtirError(f"it needs {len(defaults) * directions} activations, not {len(given)}")
    found: list[Callable[[Value], Any]] = []
    for number, spelling in enumerate(given):
        if spelling.lower() not in spellings:
            raise unsupported(f"the activation {spelling!r}")
        name = spellings[spelling.lower()]
        parameters = {key: remaining[key].pop(0) for key in _PARAMETERS[name] if remaining[key]}
        clip = None if number % len(defaults) == _CELL_OUTPUT else node.attr("clip", None)
        found.append(_activation(node, name, parameters, clip))
    return [found[number * len(defaults) :][: len(defaults)] for number in range(directions)]


def _of_direction(x: Value | None, number: int, axis: int = 0) -> Any:
    if x is None:
        return None
    if isinstance(x, Constant) and axis == 0:
        return R.const(x.data[number])
    return R.take(x, R.const(number, "int64"), axis)


def _one_direction(node: Node, x: Value, number: int, reverse: bool, activations: list[Any]) -> list[Value]:
    weight, recurrence, biases, peepholes = (_of_direction(node.optional(n), number) for n in (1, 2, 3, 7))
    hidden, cell = (_of_direction(node.optional(n), number, node.attr("layout", 0)) for n in (5, 6))
    given = {"hidden": hidden, "lengths": node.optional(4), "reverse": reverse}
    bias = recurrence_bias = None
    if biases is not None:
        bias, recurrence_bias = R.split(biases, 2)
    if node.op_type == "GRU":
        given |= {"linear_before_reset": bool(node.attr("linear_before_reset", 0)), "update_first": True}
        return list(R.gru(x, weight, recurrence, bias, recurrence_bias, activations=activations, **given))
    if bias is not None:
        bias += recurrence_bias
    if node.op_type == "RNN":
        return list(R.rnn(x, weight, recurrence, bias, activation=activations[0], **given))
    given |= {"cell": cell, "peepholes": peepholes, "couples_gates": bool(node.attr("input_forget", 0))}
    return list(R.lstm(x, weight, recurrence, bias, activations=activations, order="iofc", **given))


@converts(*_DEFAULTS)
def _recurrent(node: Node) -> list[Value]:
    directions = node.choice("direction", "forward", _DIRECTIONS)
    batch_first = node.attr("layout", 0)
    x = R.permute_dims(node.x, [1, 0, 2]) if batch_first else node.x
    results = [
        _one_direction(node, x, number, reverse, activations)
        for number, (reverse, activations) in enumerate(zip(directions, _activations(node, len(directions))))
    ]
    outputs, *states = (R.concat([R.expand_dims(own, -3) for own in found], -3) for found in zip(*results))
    if node.has_input(4):
        has_steps = R.reshape(node[4], [shape(x)[1], 1], allowzero=True) > 0
        states = [R.where(has_steps, state, 0) for state in states]
    if batch_first:
        return [
            R.permute_dims(outputs, [2, 0, 1, 3]),
            *(R.permute_dims(state, [1, 0, 2]) for state in states),
        ]
    return [outputs, *states]
