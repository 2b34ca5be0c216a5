"""The quantized ONNX models that are measured: float32 ones, through ONNX Runtime's quantizer."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from networks import _Graph, minilm, mobilenet_v2
from onnxruntime import quantization
from safetensors.numpy import load_file

__all__ = ["minilm", "mobilenet_v2"]

Inputs = dict[str, Any]
_TOKENS = 128


def resnet50(folder: Path) -> str:
    """With its real weights, into which batch normalization is folded, as exporters do."""
    weights = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    graph = _Graph()
    node = graph.node

    def conv(x: str, name: str, norm: str, stride: int = 1) -> str:
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        filters = weights[f"{name}.weight"] * scale[:, None, None, None]
        return node("Conv", x, filters, bias, pads=[filters.shape[-1] // 2] * 4, strides=[stride] * 2)

    x = node("Relu", conv("image", "conv1", "bn1", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer, count in enumerate((3, 4, 6, 3), 1):
        for number in range(count):
            block = f"layer{layer}.{number}"
            stride = 2 if layer > 1 and number == 0 else 1
            y = node("Relu", conv(x, f"{block}.conv1", f"{block}.bn1"))
            y = node("Relu", conv(y, f"{block}.conv2", f"{block}.bn2", stride))
            y = conv(y, f"{block}.conv3", f"{block}.bn3")
            if number == 0:
                x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = node("Relu", node("Add", y, x))
    x = node("Flatten", node("GlobalAveragePool", x))
    x = node("Gemm", x, weights["fc.weight"], weights["fc.bias"], transB=1)
    return graph.save(folder / "resnet50.onnx", {"image": [1, 3, 224, 224]}, [x])


def distilbert(folder: Path) -> str:
    """The encoder, with its real weights, on one sequence."""
    stored = load_file(hf_hub_download("distilbert/distilbert-base-uncased", "model.safetensors"))
    weights = {name.removeprefix("distilbert."): array for name, array in stored.items()}
    graph = _Graph()
    node = graph.node

    def norm(x: str, name: str) -> str:
        return node(
            "LayerNormalization", x, weights[f"{name}.weight"], weights[f"{name}.bias"], epsilon=1e-12
        )

    def dense(x: str, name: str) -> str:
        return node("Add", node("MatMul", x, weights[f"{name}.weight"].T), weights[f"{name}.bias"])

    def heads(x: str, name: str, order: list[int]) -> str:
        return node("Transpose", node("Reshape", dense(x, name), [1, _TOKENS, 12, 64]), perm=order)

    x = node("Gather", weights["embeddings.word_embeddings.weight"], "input_ids")
    x = node("Add", x, weights["embeddings.position_embeddings.weight"][:_TOKENS])
    x = norm(x, "embeddings.LayerNorm")
    for number in range(6):
        layer = f"transformer.layer.{number}"
        queries = heads(x, f"{layer}.attention.q_lin", [0, 2, 1, 3])
        keys = heads(x, f"{layer}.attention.k_lin", [0, 2, 3, 1])
        values = heads(x, f"{layer}.attention.v_lin", [0, 2, 1, 3])
        mixed = node("MatMul", node("Softmax", node("Mul", node("MatMul", queries, keys), 0.125)), values)
        mixed = node("Reshape", node("Transpose", mixed, perm=[0, 2, 1, 3]), [1, _TOKENS, 768])
        x = norm(node("Add", dense(mixed, f"{layer}.attention.out_lin"), x), f"{layer}.sa_layer_norm")
        hidden = node("Gelu", dense(x, f"{layer}.ffn.lin1"))
        x = norm(node("Add", dense(hidden, f"{layer}.ffn.lin2"), x), f"{layer}.output_layer_norm")
    return graph.save(folder / "distilbert.onnx", {"input_ids": [1, _TOKENS]}, [x])


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs: Inputs) -> None:
        self.remaining = [inputs]

    def get_next(self) -> Any:
        return self.remaining.pop() if self.remaining else None


def static(source: str, path: str, inputs: Inputs, **options: Any) -> None:
    """QDQ, with unsigned activations and signed weights, which is what the peers are fastest on."""
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(source, path, _Calibration(inputs), activation_type=unsigned, **options)


per_tensor = static
per_channel = partial(static, per_channel=True)
products_per_channel = partial(static, per_channel=True, op_types_to_quantize=["MatMul"])


def dynamic(source: str, path: str, _: Inputs) -> None:
    quantization.quantize_dynamic(source, path, op_types_to_quantize=["MatMul"])


def one_product(folder: Path) -> tuple[str, Inputs, Any]:
    """A QDQ matmul with scales of one, its input and its exact result. The weights are like trained ones."""
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (64, 256)).astype("float32")
    weights = random.normal(0, 36, (256, 64)).round().clip(-127, 127).astype("int8")
    graph = _Graph()
    data = graph.node(
        "DequantizeLinear", graph.node("QuantizeLinear", "x", 1.0, np.uint8(0)), 1.0, np.uint8(0)
    )
    product = graph.node("MatMul", data, graph.node("DequantizeLinear", weights, 1.0, np.int8(0)))
    return graph.save(folder / "product.onnx", {"x": [64, 256]}, [product]), {"x": x}, x.astype(int) @ weights
