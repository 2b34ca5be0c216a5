"""Emits the nodes of a graph, and collects all that is not supported in it."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from xtir.dialects.support.errors import XtirError, location
from xtir.importers.common.late_sizes import LateSizes
from xtir.importers.common.shapes import Shapes
from xtir.importers.onnx.files import read_tensor
from xtir.importers.onnx.node import CONVERTERS, FIX_SHAPES, NeedsVariant, Node, Unsupported, Value, shape
from xtir.importers.onnx.phases import nodes_of
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import relax as R
from xtir.script.ir_builder.relax.annotations import Tensor
from xtir.script.ir_builder.relax.expr import Constant

if TYPE_CHECKING:
    from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

DEFAULT_DOMAINS = ("", "ai.onnx")
_LEFT_OUT = ("ai.onnx.ml.", "String", "RegexFullMatch", "TfIdfVectorizer", "ImageDecoder")
_MOST_LISTED = 40
"""The number of problems that one error shows."""


class _OutputSkipped(Exception):
    """An output of a graph depends on something that is not supported, which has been noted."""


def _all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    """The nodes of a graph and of its subgraphs."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _all_nodes(attribute.g)


def _operator_name(node: NodeProto) -> str:
    if node.domain in DEFAULT_DOMAINS:
        return str(node.op_type)  # protobuf gives bytes for a name that is not UTF-8
    return f"{node.domain}.{node.op_type}"


def _unknown_operators(graph: GraphProto) -> list[str]:
    """Each operator that has no converter, with the number of its nodes."""
    counts = Counter(_operator_name(node) for node in _all_nodes(graph))
    descriptions: list[str] = []
    for name, count in sorted(counts.items()):
        if name not in CONVERTERS:
            noun = "node" if count == 1 else "nodes"
            descriptions.append(f"{name} ({count} {noun})")
    return descriptions


def _advice(unknown: Sequence[str]) -> str:
    if any(name.startswith(_LEFT_OUT) for name in unknown):
        return "strings, image decoding and ai.onnx.ml are left out of xtir; do those steps outside the model"
    return "add an operator of your own with xtir.relax.frontend.onnx.register_converter"


def _label(node: NodeProto, number: int) -> str:
    """How messages name a node."""
    if node.name:
        return f"node {node.name!r} ({node.op_type})"
    return f"node {number} ({node.op_type})"


def _refusal(problems: Sequence[str]) -> Unsupported:
    lines = ["xtir cannot import this model:", *problems[:_MOST_LISTED]]
    if len(problems) > _MOST_LISTED:
        lines.append(f"and {len(problems) - _MOST_LISTED} more")
    return Unsupported("\n  ".join(lines))


class GraphImporter:
    """A node that is not supported is noted, and those that depend on it are skipped."""

    def __init__(self, opset: int, model_path: str | None) -> None:
        self._opset = opset
        self._model_path = model_path
        self._shapes = Shapes(advice=FIX_SHAPES)
        self._late = LateSizes(self._shapes)
        self.needed: NeedsVariant | None = None
        """The first reason why the graph can be imported only for a particular call."""
        self._values: ChainMap[str, Value] = ChainMap()
        self._skipped: set[str] = set()
        self._problems: list[str] = []
        self.weights: dict[str, Constant] = {}
        """The initializers."""

    def define(self, name: str, value: Value) -> None:
        self._values[name] = value

    def refuse(self, names: Sequence[str], problem: str) -> None:
        """Notes why the values `names` cannot be imported."""
        self._skip(names)
        self._problems.append(problem)

    def emit_main_graph(self, graph: GraphProto) -> list[Value]:
        """The outputs of a model's graph; or else one error that lists all that is not supported."""
        try:
            outputs = self._emit_graph(graph, dict(self._values))
        except _OutputSkipped:
            outputs = []
        problems = self._problems
        unknown = _unknown_operators(graph)
        if unknown:
            problems = [f"unsupported operators: {', '.join(unknown)}", *problems, _advice(unknown)]
        if problems:
            raise _refusal(problems)
        if self.needed is not None:
            raise self.needed
        return outputs

    def _emit_subgraph(self, graph: GraphProto, *inputs: Value) -> list[Value]:
        if len(inputs) != len(graph.input):
            raise XtirError(f"its graph must have {len(inputs)} inputs, not {len(graph.input)}")
        with self._late.region():
            return self._emit_graph(graph, {info.name: value for info, value in zip(graph.input, inputs)})

    def _emit_graph(self, graph: GraphProto, inputs: dict[str, Value]) -> list[Value]:
        """The outputs of a graph, which sees the values of those around it."""
        self._values = self._values.new_child(inputs)
        try:
            for tensor in graph.initializer:
                if tensor.name not in inputs:
                    self._define_initializer(tensor)
            for number, node in enumerate(nodes_of(graph)):
                self._emit_node(node, _label(node, number))
            output_names = [output.name for output in graph.output]
            if self._skipped.intersection(output_names):
                raise _OutputSkipped
            return [self._lookup(name) for name in output_names]
        finally:
            self._values = self._values.parents

    def _define_initializer(self, tensor: TensorProto) -> None:
        try:
            weight = read_tensor(tensor, self._model_path)
            self.weights.setdefault(tensor.name, weight)
            self.define(tensor.name, weight)
        except Unsupported as error:
            self.refuse([tensor.name], f"the initializer {tensor.name!r}: {error.message}")

    def _emit_node(self, proto: NodeProto, label: str) -> None:
        has_converter = _operator_name(proto) in CONVERTERS
        if not has_converter or self._skipped.intersection(proto.input):
            self._skip(proto.output)
            return
        try:
            results = self._convert(proto, label)
        except _OutputSkipped:
            self._skip(proto.output)
        except NeedsVariant as error:
            error.args = (f"{label}: {error}",)
            self.needed = self.needed or error
            self._skip(proto.output)
        except Unsupported as error:
            self.refuse(proto.output, f"{label}: {error.message}")
        else:
            for name, value in zip(proto.output, results):
                self.define(name, value)

    def _convert(self, proto: NodeProto, label: str) -> list[Value]:
        """Runs the converter of a node. The ops that it emits, and its errors, are located at `label`."""
        place = location(label, 0, 0)
        try:
            with IRBuilder.current().with_source_span(place):
                results = CONVERTERS[_operator_name(proto)](self._read_node(proto))
                return list(map(self._named, results if isinstance(results, list) else [results]))
        except XtirError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # The converters take the types and the lengths of attributes on trust.
            raise XtirError(f"its inputs or its attributes are not valid ({error})", place) from None

    def _named(self, value: Value) -> Value:
        if not isinstance(getattr(value, "ty", None), Tensor):
            return value
        extents = shape(value)
        named = list(map(self._late.named, extents))
        return value if named == extents else R.match_cast(value, R.Tensor(named))

    def _read_node(self, proto: NodeProto) -> Node:
        return Node(
            op_type=proto.op_type,
            opset=self._opset,
            inputs=[self._read_input(name) for name in proto.input],
            attributes={attribute.name: self._read_attribute(attribute) for attribute in proto.attribute},
            outputs=proto.output,
            shapes=self._shapes,
            late=self._late,
            subgraph=self._emit_subgraph,
        )

    def _read_input(self, name: str) -> Value | None:
        """An optional input that is left out has an empty name."""
        if not name:
            return None
        return self._lookup(name)

    def _read_attribute(self, attribute: AttributeProto) -> object:
        import onnx

        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return read_tensor(value, self._model_path)
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return value

    def _lookup(self, name: str) -> Value:
        if name not in self._values:
            raise XtirError(f"nothing before it defines the value {name!r}")
        return self._values[name]

    def _skip(self, names: Sequence[str]) -> None:
        self._skipped.update(name for name in names if name)
