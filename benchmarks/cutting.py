"""Cuts an ONNX model into layers: an operator with the elementwise ones after it, as a model of its own."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import NodeProto, helper, numpy_helper
from onnx_engines import Feed

_ELEMENTWISE = set(
    """Abs Add BatchNormalization Cast Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater HardSigmoid HardSwish
    Identity LeakyRelu Less Log Max Min Mul Neg Not Pow PRelu Reciprocal Relu Sigmoid Sin Softplus Sqrt Sub
    Sum Tanh Where""".split()
)
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_NO_KERNELS = {"Dropout", "Flatten", "Identity", "If", "Loop", "Reshape", "Squeeze", "Unsqueeze"}
_FEWEST_ELEMENTS = 30_000
"""With fewer, the time is that of the call."""


@dataclass
class Layer:
    nodes: list[NodeProto]
    constants: Feed
    inputs: Feed
    outputs: Feed
    shapes: dict[str, list[int | str]] | None
    """Of its inputs, with names for the sizes that vary in the model; None if it has no such form."""

    @property
    def kind(self) -> Hashable:
        """What is left of it without its sizes."""
        first = self.nodes[0]
        options = {option.name: str(helper.get_attribute_value(option)) for option in first.attribute}
        options["group"] = str(options.get("group", "1") != "1")
        rank = next(iter(self.inputs.values())).ndim
        return (
            first.op_type,
            rank,
            tuple(sorted(options.items())),
            self.costly_operators,
            bool(self.constants),
        )

    @property
    def costly_operators(self) -> frozenset[str]:
        return frozenset({node.op_type for node in self.nodes} & {"Erf", "Pow", "Sigmoid", "Sin", "Tanh"})

    @property
    def bytes(self) -> int:
        tensors = self.inputs | self.outputs
        if self.nodes[0].op_type != "Gather":
            tensors |= self.constants
        return sum(tensor.nbytes for tensor in tensors.values())

    @property
    def flops(self) -> int:
        """Those of its product, if it has one."""
        first = self.nodes[0]
        if first.op_type not in _PRODUCTS:
            return 0
        data, weight = ((self.constants | self.inputs)[name] for name in first.input[:2])
        if first.op_type == "ConvTranspose":
            return 2 * data.size * math.prod(weight.shape[1:])
        depth = math.prod(weight.shape[1:]) if first.op_type == "Conv" else data.shape[-1]
        return 2 * depth * max(output.size for output in self.outputs.values())

    @property
    def title(self) -> str:
        first = self.nodes[0]
        tensors = self.constants | self.inputs
        shown = list(self.inputs)[:1]
        if first.op_type in _PRODUCTS:
            shown = first.input[:2]
        words = ["+".join(dict.fromkeys(node.op_type for node in self.nodes))[:32]]
        words += ["x".join(map(str, tensors[name].shape)) for name in shown]
        for option in first.attribute:
            if option.name in ("strides", "dilations", "perm") and max(option.ints) > 1:
                words.append(option.name[0] + "".join(map(str, option.ints)))
        return " ".join(words)

    def model(self, like: onnx.ModelProto, is_symbolic: bool) -> onnx.ModelProto:
        def described(name: str, tensor: Any, shape: Any) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), shape)

        shapes = self.shapes if is_symbolic else {name: tensor.shape for name, tensor in self.inputs.items()}
        inputs = [described(name, tensor, shapes[name]) for name, tensor in self.inputs.items()]
        outputs = [described(name, tensor, None) for name, tensor in self.outputs.items()]
        weights = [numpy_helper.from_array(tensor, name) for name, tensor in self.constants.items()]
        graph = helper.make_graph(self.nodes, "layer", inputs, outputs, weights)
        return helper.make_model(graph, opset_imports=like.opset_import, ir_version=max(like.ir_version, 4))


def _all_values(model: onnx.ModelProto, feeds: Sequence[Feed]) -> list[Feed]:
    """Every tensor of the graph, for each feed."""
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    del opened.graph.output[:]
    names = [name for node in model.graph.node for name in node.output if name]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(opened.SerializeToString(), options)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    return [weights | feed | dict(zip(names, session.run(None, feed))) for feed in feeds]


def _groups(graph: onnx.GraphProto, inputs: Iterable[str]) -> tuple[list[list[NodeProto]], set[str]]:
    """The nodes of each layer, and the values that depend on the inputs' elements."""
    group_of = dict.fromkeys(inputs, -1)
    groups: list[list[NodeProto]] = []
    for node in graph.node:
        sources = [group_of[name] for name in node.input if name in group_of]
        if not sources or node.op_type in ("Shape", "Size"):
            continue
        number = max(sources)
        first = groups[number][0].op_type if number >= 0 else "Identity"
        normalizes = node.op_type == "ReduceMean" and first == "ReduceMean"
        if first in _NO_KERNELS or not (node.op_type in _ELEMENTWISE or normalizes):
            number = len(groups)
            groups.append([])
        groups[number].append(node)
        group_of.update(dict.fromkeys(node.output, number))
    return [group for group in groups if group[0].op_type not in _NO_KERNELS], set(group_of)


def _symbolic_shapes(inputs: Feed, constants: Feed, other: Feed) -> dict[str, list[int | str]] | None:
    """A size is named after its two values."""
    if not all(np.array_equal(tensor, other[name]) for name, tensor in constants.items()):
        return None
    if all(tensor.shape == other[name].shape for name, tensor in inputs.items()):
        return None
    return {
        name: [a if a == b else f"n{a}_{b}" for a, b in zip(tensor.shape, other[name].shape)]
        for name, tensor in inputs.items()
    }


def layers_of(model: onnx.ModelProto, feeds: Sequence[Feed]) -> list[Layer]:
    """At the sizes of the last feed. Those that differ in the first are the symbolic ones."""
    found = _all_values(model, feeds)
    other, values = found[0], found[-1]
    groups, varying = _groups(model.graph, feeds[0])
    uses = Counter(name for node in model.graph.node for name in node.input)
    uses.update(output.name for output in model.graph.output)
    layers: list[Layer] = []
    for nodes in groups:
        read = Counter(name for node in nodes for name in node.input if name)
        made = [name for node in nodes for name in node.output if name]
        inputs = {name: values[name] for name in read if name not in made and name in varying}
        constants = {name: values[name] for name in read if name not in varying}
        outputs = {name: values[name] for name in made if uses[name] > read[name]}
        if not outputs or not all(isinstance(tensor, np.ndarray) for tensor in (inputs | outputs).values()):
            continue
        layer = Layer(nodes, constants, inputs, outputs, _symbolic_shapes(inputs, constants, other))
        if layer.bytes >= 4 * _FEWEST_ELEMENTS:
            layers.append(layer)
    return layers


def chosen(layers: Sequence[Layer], count: int, seen: Counter[Hashable]) -> list[Layer]:
    """The largest layer of each kind. First come the kinds that are least often `seen`, which is updated."""
    by_size = sorted(layers, key=lambda layer: layer.flops + 10 * layer.bytes, reverse=True)
    largest: dict[Hashable, Layer] = {}
    for layer in by_size:
        largest.setdefault(layer.kind, layer)
    kinds = sorted(largest, key=seen.__getitem__)[:count]
    seen.update(kinds)
    return [largest[kind] for kind in kinds]
