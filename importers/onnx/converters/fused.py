"""Converts the activations, normalizations and products that ONNX Runtime's optimizer fuses."""

from __future__ import annotations

from xtir.importers.onnx.converters.contributed import WINDOW, contributed, standard, with_bias
from xtir.importers.onnx.converters.normalization import root_mean_square_norm
from xtir.importers.onnx.converters.precision import as_result, at_least_float32, widened
from xtir.importers.onnx.converters.quantization import dequantized
from xtir.importers.onnx.node import Node, Value, shape, unsupported
from xtir.script.ir_builder import relax as R

_SKIP_EPSILON = 1e-12

_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
"""Those that a product may end in, each with the names of its parameters."""


@contributed("Gelu", "BiasGelu", inputs=range(2))
def _gelu(node: Node) -> Value:
    return R.nn.gelu(with_bias(node.x, node.optional(1)))


@contributed("FastGelu", inputs=range(2))
def _fast_gelu(node: Node) -> Value:
    return R.nn.gelu_tanh(with_bias(node.x, node.optional(1)))


@contributed("QuickGelu", attributes="alpha", inputs=range(1))
def _quick_gelu(node: Node) -> Value:
    return standard(node, "Swish", [node.x], alpha=node.attr("alpha", 1.702))


@contributed("BiasSplitGelu", inputs=range(2))
def _split_gelu(node: Node) -> Value:
    values, gates = R.split(node.x + node[1], 2, -1)
    return values * R.nn.gelu(gates)


@contributed("BiasAdd", inputs=range(3))
def _bias_add(node: Node) -> Value:
    return node.x + node[1] + node[2]


def _layer_norm(node: Node, x: Value, scale: Value, bias: Value | None) -> Value:
    epsilon = node.attr("epsilon", _SKIP_EPSILON)
    return standard(node, "LayerNormalization", [x, scale, bias], epsilon=epsilon)


@contributed("SkipLayerNormalization", attributes="epsilon", inputs=range(5), outputs=4)
def _skip_layer_norm(node: Node) -> list[Value]:
    """The result, the mean, the inverse of the standard deviation, and what was normalized."""
    total = with_bias(node.x, node.optional(4)) + node[1]
    wide = widened(total)
    variance = R.variance(wide, -1, keepdims=True) + node.attr("epsilon", _SKIP_EPSILON)
    statistics = [R.mean(wide, -1, keepdims=True), 1 / R.sqrt(variance)]
    result = _layer_norm(node, total, node[2], node.optional(3))
    return [result, *(value.astype("float32") for value in statistics), total]


@contributed("SkipSimplifiedLayerNormalization", attributes="epsilon", inputs=range(4), outputs=4)
def _skip_simplified_layer_norm(node: Node) -> list[Value]:
    total = with_bias(node.x, node.optional(3)) + node[1]
    result, inverse_root = root_mean_square_norm(total, node[2], [-1], node.attr("epsilon", _SKIP_EPSILON))
    return [result, R.zeros_like(inverse_root), inverse_root, total]


def _word_counts(node: Node) -> Value:
    """How many words of each sentence the mask leaves. They are all zero if there is no mask."""
    if not node.has_input(7):
        return R.zeros(shape(node.x)[:1], "int32")
    return R.sum(R.equal(node[7], 1).astype("int32"), 1)


@contributed("EmbedLayerNormalization", attributes="epsilon mask_index_type", inputs=range(9), outputs=3)
def _embed_layer_norm(node: Node) -> list[Value]:
    """The embeddings of the words, their positions and their segments are summed and normalized."""
    positions = node[8] if node.has_input(8) else R.arange(shape(node.x)[1])
    total = R.take(node[2], node.x, 0) + R.take(node[3], positions, 0)
    if node.has_input(1):
        total = total + R.take(node[4], node[1], 0)
    return [_layer_norm(node, total, node[5], node[6]), _word_counts(node), total]


@contributed("QEmbedLayerNormalization", attributes="epsilon", inputs=range(18), outputs=2)
def _quantized_embed_layer_norm(node: Node) -> list[Value]:
    def in_floats(number: int, indices: Value | None = None) -> Value:
        """The scales and the zero points of inputs 2 to 6 start at inputs 8 and 13."""
        rows = node[number] if indices is None else R.take(node[number], indices, 0)
        return dequantized(rows, node[number + 6], node[number + 11])

    total = in_floats(2, node.x) + in_floats(3, R.arange(shape(node.x)[1]))
    if node.has_input(1):
        total = total + in_floats(4, node[1])
    return [_layer_norm(node, total, in_floats(5), in_floats(6)), _word_counts(node)]


@contributed(
    "GroupNorm",
    "SkipGroupNorm",
    attributes="activation channels_last epsilon groups",
    inputs=range(5),
    outputs=2,
)
def _group_norm(node: Node) -> list[Value]:
    """The result, and what was normalized."""
    is_last = node.attr("channels_last", 1)
    total = node.x
    for addend in (node.optional(3), node.optional(4)):
        if addend is None:
            continue
        if addend.ty.ndim < 4:
            addend = R.expand_dims(addend, [-3, -2] if is_last else [-2, -1])
        total = total + addend
    wide = at_least_float32(total)
    scale, bias = (node[number].astype(wide.ty.dtype) for number in (1, 2))
    channel_axis, axes = (3, [1, 2]) if is_last else (1, [2, 3])
    result = R.nn.group_norm(
        wide, scale, bias, node.attr("groups"), channel_axis, axes, node.attr("epsilon", 1e-5)
    )
    if node.attr("activation"):
        result = R.nn.silu(result)
    return [as_result(result, total.ty.dtype), total]


def _matmul_operand(node: Node, number: int, letter: str) -> Value:
    x = node[number]
    if x.ty.ndim < 2:
        return x
    axes = list(range(x.ty.ndim))
    if node.attr(f"transBatch{letter}", 0):
        axes = [*axes[1:-1], 0, axes[-1]]
    if node.attr(f"trans{letter}", 0):
        axes[-2:] = axes[-1], axes[-2]
    return x if axes == sorted(axes) else R.permute_dims(x, axes)


@contributed(
    "FusedMatMul",
    "TransposeMatMul",
    attributes="alpha transA transB transBatchA transBatchB",
    inputs=range(2),
)
def _fused_matmul(node: Node) -> Value:
    product = R.matmul(_matmul_operand(node, 0, "A"), _matmul_operand(node, 1, "B"))
    alpha = node.attr("alpha", 1.0)
    if alpha == 1:
        return product
    return as_result(at_least_float32(product) * alpha, node.x.ty.dtype)


def _activation(node: Node) -> tuple[str, tuple[str, ...]]:
    """The operator that a product ends in, and the names of its parameters."""
    name = node.attr("activation", "")
    if not name:
        return "Identity", ()
    if name not in _ACTIVATIONS:
        raise unsupported(f"activation={name!r}")
    return name, _ACTIVATIONS[name]


@contributed(
    "FusedGemm",
    attributes="alpha beta transA transB activation activation_alpha activation_beta activation_gamma",
    inputs=range(3),
)
def _fused_gemm(node: Node) -> Value:
    activation, names = _activation(node)
    parameters = {name: node.attr(f"activation_{name}") for name in names}
    return standard(node, activation, [standard(node, "Gemm", node.inputs)], **parameters)


@contributed("FusedConv", attributes=f"{WINDOW} group activation activation_params", inputs=range(4))
def _fused_convolution(node: Node) -> Value:
    """Input 3 is added before the activation."""
    activation, names = _activation(node)
    parameters = dict(zip(names, node.attr("activation_params"), strict=True)) if names else {}
    total = with_bias(standard(node, "Conv", node.inputs[:3]), node.optional(3))
    return standard(node, activation, [total], **parameters)
