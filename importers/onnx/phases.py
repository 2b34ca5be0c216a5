"""Recognizes the phase of a spectrum, which exporters spell out, since ONNX has no atan2.

Their formula gives NaN for 0 / 0, and -pi where a negative real part has an imaginary part of exactly zero.
Such models work only on a transform whose rounding never leaves a zero, and xtir's leaves many. atan2 gives
what the formula does a rounding error further on, and what the model was trained with.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from xtir.importers.onnx.node import Node, Value, converts
from xtir.script.ir_builder import relax as R

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto

_TRANSFORMS = ("STFT", "DFT")
_MOVES = ("Gather", "Slice", "Split", "Squeeze", "Unsqueeze", "Transpose", "Reshape", "Identity")


@converts("xtir.Phase")
def _phase(node: Node) -> Value:
    imaginary = node[0]
    return R.atan2(R.where(R.equal(imaginary, 0), 0, imaginary), node[1])


class _Graph:
    def __init__(self, graph: GraphProto) -> None:
        self._makers = {name: node for node in graph.node for name in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute and node.output:
                self._constants[node.output[0]] = node.attribute[0].t
        for info in graph.input:
            self._constants.pop(info.name, None)

    def _inputs(self, name: str, op_type: str) -> list[str]:
        """Those of the node that makes a value, if it is of that type."""
        node = self._makers.get(name)
        return list(node.input) if node is not None and node.op_type == op_type and not node.domain else []

    def _is_number(self, name: str, number: float) -> bool:
        from onnx.numpy_helper import to_array

        tensor = self._constants.get(name)
        if tensor is None or not tensor.data_type or tensor.dims or tensor.external_data:
            return False
        return math.isclose(to_array(tensor).item(), number, rel_tol=1e-7)

    def _applies(self, name: str, op_type: str, source: str, number: float) -> bool:
        found = self._inputs(name, op_type)
        return len(found) == 2 and found[0] == source and self._is_number(found[1], number)

    def _is_of_spectrum(self, name: str) -> bool:
        for _ in self._makers:
            node = self._makers.get(name)
            if node is None or node.op_type not in _MOVES or not node.input:
                return node is not None and node.op_type in _TRANSFORMS
            name = node.input[0]
        return False

    def parts(self, node: NodeProto) -> list[str]:
        """The imaginary and the real part, if the node ends the formula for their phase."""
        if node.op_type != "Where" or len(node.input) != 3:
            return []
        is_left, turned, angle = node.input
        parts = [part for ratio in self._inputs(angle, "Atan") for part in self._inputs(ratio, "Div")]
        choice = self._inputs(turned, "Where")
        if len(parts) != 2 or len(choice) != 3 or not all(map(self._is_of_spectrum, parts)):
            return []
        steps = [
            (is_left, "Less", parts[1], 0),
            (choice[0], "Greater", parts[0], 0),
            (choice[1], "Add", angle, math.pi),
            (choice[2], "Sub", angle, math.pi),
        ]
        return parts if all(self._applies(*step) for step in steps) else []


def nodes_of(graph: GraphProto) -> Iterator[NodeProto]:
    """Its nodes, with one of xtir's own for each such phase."""
    from onnx.helper import make_node

    if not any(node.op_type in _TRANSFORMS for node in graph.node):
        yield from graph.node
        return
    view = _Graph(graph)
    for node in graph.node:
        parts = view.parts(node)
        yield make_node("Phase", parts, node.output, node.name, domain="xtir") if parts else node
