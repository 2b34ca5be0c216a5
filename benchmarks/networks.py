"""The ONNX models that are measured. Each function writes or fetches one, and returns its path."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper


def minilm(_: Path) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def _random_like(random: np.random.Generator, weight: Any, is_positive: bool) -> Any:
    if is_positive:
        return random.uniform(0.5, 1, weight.shape).astype("float32")
    spread = 0.1
    if weight.ndim > 1:
        spread = (weight.size / len(weight)) ** -0.5
    return random.normal(0, spread, weight.shape).astype("float32")


def light(name: str, folder: Path) -> str:
    """A model in onnx's test data, whose weights are all one number, with seeded random ones."""
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    graph = model.graph
    random = np.random.default_rng(0)
    known = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            known[node.output[0]] = np.empty(known.pop(node.input[0]), "float32")
        else:
            nodes.append(node)
    for node in nodes:
        for number, key in enumerate(node.input):
            if key in known and known[key].dtype == np.float32:
                is_scale_or_variance = node.op_type == "BatchNormalization" and number in (1, 4)
                known[key] = _random_like(random, known[key], is_scale_or_variance)
    used = {name for node in nodes for name in node.input}
    inputs = [info for info in graph.input if info.name in used and info.name not in known]
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in known.items() if name in used]
    rebuilt = helper.make_graph(nodes, name, inputs, graph.output, weights)
    path = folder / f"{name}.onnx"
    onnx.save(helper.make_model(rebuilt, opset_imports=model.opset_import, ir_version=4), path)
    return str(path)


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def _name_of(self, given: Any) -> str:
        if isinstance(given, str):
            return given
        if isinstance(given, float):
            given = np.float32(given)
        name = f"w{len(self.weights)}"
        self.weights.append(onnx.numpy_helper.from_array(np.asarray(given), name))
        return name

    def node(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """An input is the name of a value, or the numbers of a constant."""
        results = [f"v{len(self.nodes)}_{n}" for n in range(outputs)]
        names = [self._name_of(given) for given in inputs]
        self.nodes.append(helper.make_node(kind, names, results, **attributes))
        if outputs == 1:
            return results[0]
        return results

    def save(self, path: Path, inputs: dict[str, list[Any]], outputs: list[str]) -> str:
        kinds = {name: TensorProto.INT64 if name.endswith("_ids") else TensorProto.FLOAT for name in inputs}
        given = [helper.make_tensor_value_info(name, kinds[name], shape) for name, shape in inputs.items()]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, path.stem, given, results, self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), path)
        return str(path)


def mobilenet_v2(folder: Path) -> str:
    """With seeded random weights, into which batch normalization is folded, as exporters do."""
    graph = _Graph()
    random = np.random.default_rng(0)

    def drawn(*shape: int) -> Any:
        return random.normal(0, np.prod(shape[1:] or 100) ** -0.5, shape).astype("float32")

    def conv(x: str, channels: int, filters: int, window: int = 1, stride: int = 1, group: int = 1) -> str:
        options = {"pads": [window // 2] * 4, "strides": [stride] * 2, "group": group}
        return graph.node(
            "Conv", x, drawn(filters, channels // group, window, window), drawn(filters), **options
        )

    def relu6(x: str) -> str:
        return graph.node("Clip", x, 0.0, 6.0)

    channels = 32
    x = relu6(conv("image", 3, channels, 3, 2))
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for filters, count, first_stride in stages:
        for stride in [first_stride] + [1] * (count - 1):
            wide = channels
            y = x
            if filters != 16:  # the first stage has no expansion
                wide = 6 * channels
                y = relu6(conv(x, channels, wide))
            y = conv(relu6(conv(y, wide, wide, 3, stride, wide)), wide, filters)
            if channels == filters:
                y = graph.node("Add", x, y)
            x = y
            channels = filters
    x = graph.node("Flatten", graph.node("GlobalAveragePool", relu6(conv(x, channels, 1280))))
    x = graph.node("Gemm", x, drawn(1000, 1280), drawn(1000), transB=1)
    return graph.save(folder / "mobilenet.onnx", {"image": [1, 3, 224, 224]}, [x])


def distilgpt2(folder: Path) -> str:
    """One step of decoding, with its real weights. It takes the past keys and values, and extends them."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    stored = load_file(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    weights = {name.removeprefix("transformer."): array for name, array in stored.items()}
    graph = _Graph()
    node = graph.node
    inputs: dict[str, list[Any]] = {"input_ids": [1, 1], "position_ids": [1, 1]}
    kept: list[str] = []

    def norm(x: str, prefix: str) -> str:
        return node("LayerNormalization", x, weights[f"{prefix}.weight"], weights[f"{prefix}.bias"])

    def dense(x: str, prefix: str) -> str:
        return node("Add", node("MatMul", x, weights[f"{prefix}.weight"]), weights[f"{prefix}.bias"])

    x = node("Gather", weights["wte.weight"], "input_ids")
    x = node("Add", x, node("Gather", weights["wpe.weight"], "position_ids"))
    for layer in range(6):
        h = f"h.{layer}"
        parts = node("Split", dense(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn"), [768] * 3, axis=2, outputs=3)
        query, *new = (node("Reshape", part, [1, 12, 1, 64]) for part in parts)
        for name, part in zip((f"{h}.keys", f"{h}.values"), new):
            inputs[name] = [1, 12, "past", 64]
            kept.append(node("Concat", name, part, axis=2))
        scores = node("Mul", node("MatMul", query, node("Transpose", kept[-2], perm=[0, 1, 3, 2])), 0.125)
        mixed = node("Reshape", node("MatMul", node("Softmax", scores), kept[-1]), [1, 1, 768])
        x = node("Add", x, dense(mixed, f"{h}.attn.c_proj"))
        hidden = node("Gelu", dense(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc"), approximate="tanh")
        x = node("Add", x, dense(hidden, f"{h}.mlp.c_proj"))
    logits = node("MatMul", norm(x, "ln_f"), weights["wte.weight"].T)
    return graph.save(folder / "distilgpt2.onnx", inputs, [logits, *kept])
