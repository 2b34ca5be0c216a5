"""Random nodes of ONNX Runtime's own operators. `python contributed_cases.py [WORD [COUNT]]` runs many of each."""

import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper

import xtir
from xtir.relax.frontend.onnx import from_onnx

CASES = {}
IN_DEFAULT_DOMAIN = {"SimplifiedLayerNormalization", "QLinearMatMul"}


class Input:
    """An array that is given at the call. Its first axes have the named sizes."""

    def __init__(self, array, *names):
        self.array = np.asarray(array)
        self.shape = [*names, *self.array.shape[len(names) :]]


class Draw:
    """Draws the parts of one node."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.sizes = {"batch": self.pick(1, 2, 3), "length": self.pick(1, 2, 5), "past": self.pick(0, 1, 4)}
        self.sizes["total"] = self.sizes["past"] + self.sizes["length"]

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def maybe(self, value):
        return self.pick(value, None)

    def _tensor(self, shape, make):
        """A shape that starts with the name of a size is an input's, and any other a constant's."""
        array = np.asarray(make([self.sizes.get(extent, extent) for extent in shape]))
        return Input(array, *shape) if shape and isinstance(shape[0], str) else array

    def floats(self, *shape):
        return self._tensor(shape, lambda extents: self.random.normal(0, 0.7, extents).astype("float32"))

    def integers(self, low, high, dtype, *shape):
        return self._tensor(shape, lambda extents: self.random.integers(low, high, extents).astype(dtype))

    def bytes(self, dtype, *shape):
        """Those of 7 bits keep ONNX Runtime's 16-bit sums of pairs from saturating."""
        return self.integers(*((-64, 64) if dtype == "int8" else (0, 128)), dtype, *shape)

    def scale(self, *shape, near=0.02):
        return (self.random.uniform(0.5, 1.5, shape) * near).astype("float32")

    def quantized(self, dtype, *shape):
        return self.bytes(dtype, *shape), self.scale(), self.bytes(dtype)


def case(*op_types):
    def register(draw_node):
        CASES.update(dict.fromkeys(op_types, draw_node))

    return register


def node(*inputs, outputs=(0,), **attributes):
    return inputs, outputs, {key: value for key, value in attributes.items() if value is not None}


@case("Gelu", "FastGelu", "BiasGelu", "QuickGelu")
def _(d, op):
    bias = {"BiasGelu": d.floats(9), "FastGelu": d.maybe(d.floats(9))}.get(op)
    return node(d.floats("batch", "length", 9), bias, alpha=d.maybe(1.3) if op == "QuickGelu" else None)


@case("SimplifiedLayerNormalization")
def _(d, op):
    axis = d.pick(1, -1)
    return node(d.floats("batch", 3, 8), d.floats(*[3, 8][axis == -1 :]), axis=axis, epsilon=d.maybe(0.1))


@case("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _(d, op):
    skip = d.pick(d.floats("batch", "length", 8), d.floats("length", 8))
    biases = [d.maybe(d.floats(8)) for _ in range(1 if "Simplified" in op else 2)]
    outputs = d.pick((0,), (0, 3), (0, 1, 2, 3))
    return node(
        d.floats("batch", "length", 8), skip, d.floats(8), *biases, outputs=outputs, epsilon=d.maybe(0.1)
    )


def _sentences(d):
    lengths = d.random.integers(1, d.sizes["length"] + 1, (d.sizes["batch"], 1))
    mask = Input((np.arange(d.sizes["length"]) < lengths).astype("int32"), "batch", "length")
    return [d.integers(0, high, "int32", "batch", "length") for high in (11, 2, 6)] + [mask]


@case("EmbedLayerNormalization")
def _(d, op):
    words, segments, positions, mask = _sentences(d)
    segments = d.maybe(segments)
    tables = d.floats(11, 8), d.floats(6, 8), segments and d.floats(2, 8)
    rest = d.floats(8), d.floats(8), d.maybe(mask), d.maybe(positions)
    return node(words, segments, *tables, *rest, outputs=(0, 1, 2), epsilon=d.maybe(0.1))


@case("QEmbedLayerNormalization")
def _(d, op):
    words, segments, _, mask = _sentences(d)
    data, scales, zeros = zip(
        *(d.quantized("uint8", *shape) for shape in ((11, 8), (6, 8), (2, 8), [8], [8]))
    )
    return node(words, segments, *data, mask, *scales, *zeros, outputs=(0, 1))


@case("FusedMatMul")
def _(d, op):
    flags = {f"trans{kind}{letter}": d.pick(0, 1) for kind in ("", "Batch") for letter in "AB"}

    def operand(letter, *matrix):
        rows, columns = matrix[::-1] if flags[f"trans{letter}"] else matrix
        shape = [rows, 2, 3, columns] if flags[f"transBatch{letter}"] else [2, 3, rows, columns]
        return Input(d.floats(*shape))

    return node(operand("A", 4, 5), operand("B", 5, 6), alpha=d.maybe(0.3), **flags)


@case("FusedGemm")
def _(d, op):
    activation = d.pick(
        "Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Elu", "Selu", "Softplus", "Softsign"
    )
    operands = d.floats("batch", 7), d.floats(7, 7), d.maybe(d.floats(7))
    parameters = {"activation_alpha": 0.3, "activation_beta": 0.4, "activation_gamma": 1.2}
    return node(*operands, transB=d.pick(0, 1), alpha=d.maybe(0.5), activation=activation, **parameters)


@case("FusedConv")
def _(d, op):
    activation, parameters = d.pick(
        ("Relu", None),
        ("Tanh", None),
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.3, 0.4]),
    )
    group = d.pick(1, 2)
    addends = d.maybe(d.floats(6)), d.maybe(d.floats("batch", 6, 5, 5))
    operands = d.floats("batch", 4, 5, 5), d.floats(6, 4 // group, 3, 3), *addends
    return node(*operands, pads=[1] * 4, group=group, activation=activation, activation_params=parameters)


@case("MatMulNBits")
def _(d, op):
    bits, block_size, depth, columns = (
        d.pick(2, 4, 8),
        d.pick(16, 32),
        d.pick(16, 50, 192),
        d.pick(3, 24, 200),
    )
    blocks = -(-depth // block_size)
    zeros = d.pick(None, d.integers(0, 256, "uint8", columns, -(-blocks * bits // 8)))
    if bits == 4:
        zeros = d.pick(zeros, zeros, d.floats(columns, blocks))
    data = d.integers(0, 256, "uint8", columns, blocks, block_size * bits // 8)
    operands = d.floats("batch", "length", depth), data, d.scale(columns, blocks), zeros, None
    return node(*operands, d.maybe(d.floats(columns)), K=depth, N=columns, bits=bits, block_size=block_size)


@case("GatherBlockQuantized")
def _(d, op):
    rows = d.pick(20, 300)
    indices = d.integers(-20, 20, d.pick("int32", "int64"), "batch", "length")
    dtype = d.pick("uint8", ml_dtypes.int4, ml_dtypes.uint4)
    if dtype == "uint8":
        bits = d.pick(2, 4, 8)
        zeros = d.maybe(d.integers(0, 256, dtype, rows, -(-5 * bits // 8)))
        data = d.integers(0, 256, dtype, rows, 10 * bits)
        return node(data, indices, d.scale(rows, 5), zeros, bits=bits, block_size=16)
    axis = d.pick(0, 1)
    blocks = [rows, 5] if axis else [-(-rows // 16), 75]
    operands = (
        d.integers(0, 16, dtype, rows, 75),
        indices,
        d.scale(*blocks),
        d.maybe(d.integers(0, 16, dtype, *blocks)),
    )
    return node(*operands, block_size=16, quantize_axis=axis, gather_axis=d.pick(0, 1))


@case("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QLinearMatMul", "QGemm")
def _(d, op):
    a_type, b_type = d.pick(("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8"))
    columns = d.pick([], [12])
    b, b_scale, b_zero = d.bytes(b_type, 12, 12), d.scale(*columns), d.bytes(b_type, *columns)
    a, a_scale, a_zero = d.quantized(a_type, "batch", *([] if op == "QGemm" else ["length"]), 12)
    output = d.scale(near=0.3), d.bytes(a_type)
    bias = d.maybe(d.floats(12))
    if op == "DynamicQuantizeMatMul":
        return node(d.floats("batch", "length", 12), b, b_scale, d.maybe(b_zero), bias)
    if op == "MatMulIntegerToFloat":
        return node(a, b, a_scale, b_scale, d.maybe(a_zero), d.maybe(b_zero), bias)
    if op == "QLinearMatMul":
        return node(a, a_scale, a_zero, b, b_scale, b_zero, *output)
    rest = d.maybe(d.integers(-999, 999, "int32", 12)), *d.pick(output, ())
    return node(a, a_scale, a_zero, b, b_scale, b_zero, *rest, transB=d.pick(0, 1), alpha=d.maybe(0.5))


@case("QLinearConv")
def _(d, op):
    dtype, channels, group = d.pick("uint8", "int8"), d.pick([], [6]), d.pick(1, 2)
    weights = d.bytes("int8", 6, 4 // group, 3, 2), d.scale(*channels), np.zeros(channels, "int8")
    rest = d.scale(near=0.3), d.bytes(dtype), d.maybe(d.integers(-999, 999, "int32", 6))
    attributes = {"channels_last": d.pick(0, 1), "pads": d.maybe([1, 0, 2, 1]), "strides": d.maybe([1, 2])}
    return node(*d.quantized(dtype, "batch", 4, 5, 4), *weights, *rest, group=group, **attributes)


@case("QLinearAdd", "QLinearMul", "QLinearConcat", "QLinearWhere")
def _(d, op):
    dtype = d.pick("uint8", "int8")
    operands = *d.quantized(dtype, "batch", 7), *d.quantized(dtype, "batch", 7)
    output = d.scale(), d.bytes(dtype)
    if op == "QLinearConcat":
        return node(*output, *operands, axis=d.pick(0, -1))
    if op == "QLinearWhere":
        return node(d.integers(0, 2, bool, "batch", 1), *operands, *output)
    return node(*operands, *output)


@case(
    "QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "QLinearAveragePool", "QLinearGlobalAveragePool"
)
def _(d, op):
    dtype = d.pick("uint8", "int8")
    output = d.scale(), d.bytes(dtype)
    layout = {"channels_last": d.pick(0, 1)}
    window = {"kernel_shape": [3, 2], "pads": d.maybe([1, 0, 1, 1]), "count_include_pad": d.pick(0, 1)}
    attributes = {
        "QLinearLeakyRelu": {"alpha": d.maybe(0.3)},
        "QLinearSoftmax": {"opset": d.pick(11, 13), "axis": d.pick(1, 2, -1)},
        "QLinearAveragePool": layout | window,
        "QLinearGlobalAveragePool": layout,
    }
    if op == "QLinearSoftmax":  # what the quantizer gives it
        output = np.float32(1 / 256), np.iinfo(dtype).min + np.zeros((), dtype)
    return node(*d.quantized(dtype, "batch", 3, 5, 4), *output, **attributes.get(op, {}))


@case("NhwcMaxPool")
def _(d, op):
    return node(d.bytes("int8", "batch", 6, 5, 3), kernel_shape=[2, 3], strides=[2, 1], pads=d.maybe([1] * 4))


def _mask(d, keys):
    """Each leaves the first key."""
    raw = d.integers(0, 2, "int32", "batch", *d.pick([], ["length"]), keys)
    raw.array[..., 0] = 1
    return d.pick(None, raw, raw, d.integers(1, d.sizes[keys] + 1, "int32", "batch"))


def _masking(d):
    return {
        "num_heads": 2,
        "unidirectional": d.pick(0, 1),
        "scale": d.maybe(0.2),
        "mask_filter_value": d.maybe(-3.0),
    }


@case("Attention", "QAttention")
def _(d, op):
    past = d.maybe(Input(d.floats(2, d.sizes["batch"], 2, d.sizes["past"], 4), 2, "batch", 2, "past"))
    keys = "total" if past else "length"
    mask = _mask(d, keys)
    attributes = _masking(d) | {"outputs": (0, 1) if past else (0,)}
    if op == "QAttention":
        columns = d.pick([], [24])
        x, scale, zero = d.quantized("uint8", "batch", "length", 6)
        operands = x, d.bytes("int8", 6, 24), d.floats(24), scale, d.scale(*columns, near=0.005)
        return node(*operands, mask, zero, d.bytes("int8", *columns), past, **attributes)
    if past:
        return node(d.floats("batch", "length", 6), d.floats(6, 24), d.floats(24), mask, past, **attributes)
    if mask is None:
        bounds = np.repeat([d.sizes[keys], d.sizes[keys] // 2], d.sizes["batch"]).astype("int32")
        attributes["unidirectional"] = 0
        mask = d.maybe(Input(bounds, "bounds"))
    widths = d.pick([8, 8, 8], [8, 8, 12])
    operands = d.floats("batch", "length", 6), d.floats(6, sum(widths)), d.floats(sum(widths)), mask, None
    return node(
        *operands, d.maybe(d.floats("batch", 2, "length", keys)), qkv_hidden_sizes=widths, **attributes
    )


@case("MultiHeadAttention")
def _(d, op):
    query = d.floats("batch", "length", 8)
    form = d.pick("self", "cached", "cross", "split")
    keys = "length" if form == "self" else "total"
    rest = d.maybe(d.floats(24)), _mask(d, keys), d.maybe(d.floats("batch", 2, "length", keys))
    shape = {"cross": ["total", 8], "split": [2, "total", 4]}.get(form, ["length", 8])
    operands = query, d.floats("batch", *shape), d.floats("batch", *shape), *rest
    if form != "cached":
        is_aligned = form == "self" or d.sizes["length"] == 1
        return node(*operands, **_masking(d) | {"unidirectional": is_aligned * d.pick(0, 1)})
    past = [d.floats("batch", 2, "past", 4) for _ in "kv"]
    return node(*operands, *past, outputs=(0, 1, 2), **_masking(d))


@case("RotaryEmbedding")
def _(d, op):
    x = d.pick(d.floats("batch", "length", 24), d.floats("batch", 3, "length", 8))
    positions = d.pick(d.integers(0, 12, "int64", "batch", "length"), Input(d.integers(0, 6, "int64", 1)))
    size = d.pick(0, 4)
    caches = [d.floats(12, (size or 8) // 2) for _ in "cs"]
    return node(
        x, positions, *caches, interleaved=d.pick(0, 1), rotary_embedding_dim=size, num_heads=size and 3
    )


@case("GroupQueryAttention")
def _(d, op):
    """One token for samples of differing lengths, or several for samples of one length."""
    sizes = d.sizes
    if sizes["length"] > 1 and sizes["past"]:
        sizes["batch"] = 1
    ends = np.full(sizes["batch"], sizes["total"], "int32")
    if sizes["length"] == 1:
        ends[1:] = d.random.integers(1, sizes["total"] + 1, len(ends) - 1)
    sizes["room"] = d.pick(sizes["past"], sizes["total"] + 2)
    key_heads = d.pick(1, 2, 4)
    separate = [d.floats("batch", "length", heads * 32) for heads in (4, key_heads, key_heads)]
    new = d.pick(separate, [d.floats("batch", "length", (4 + 2 * key_heads) * 32), None, None])
    past = [d.floats("batch", key_heads, "room", 32) for _ in "kv"]
    pairs = d.pick(0, 8, 16)
    caches = [d.floats(12, pairs) if pairs else None for _ in "cs"]
    lengths = Input(ends - 1, "batch"), np.int32(sizes["total"])
    extras = None, d.maybe(d.floats("batch", 4, "length", "total")), d.maybe(d.floats(4))
    attributes = {"scale": d.maybe(0.3), "softcap": d.maybe(1.5), "local_window_size": d.maybe(2)}
    attributes |= {
        "do_rotary": int(pairs > 0),
        "rotary_interleaved": d.pick(0, 1),
        "smooth_softmax": d.maybe(1),
    }
    operands = *new, *past, *lengths, *caches, *extras
    return node(*operands, outputs=(0, 1, 2), num_heads=4, kv_num_heads=key_heads, **attributes)


def model_of(op_type, inputs, outputs, attributes, is_symbolic=True):
    """The model of one node, and its inputs."""
    names = ["" if value is None else f"x{number}" for number, value in enumerate(inputs)]
    while not names[-1]:
        names.pop()
    feed, declared, constants = {}, [], []
    for name, value in zip(names, inputs):
        if isinstance(value, Input):
            feed[name] = value.array
            type = helper.np_dtype_to_tensor_dtype(value.array.dtype)
            shape = value.shape if is_symbolic else value.array.shape
            declared.append(helper.make_tensor_value_info(name, type, shape))
        elif value is not None:
            constants.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    results = [f"y{number}" if number in outputs else "" for number in range(max(outputs) + 1)]
    domain = "" if op_type in IN_DEFAULT_DOMAIN else "com.microsoft"
    nodes = [helper.make_node(op_type, names, results, domain=domain, **attributes)]
    wanted = [onnx.ValueInfoProto(name=name) for name in results if name]
    graph = helper.make_graph(nodes, op_type, declared, wanted, constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def check(op_type, seed, *target, **options):
    draw = Draw(seed)
    model, feed = model_of(op_type, *CASES[op_type](draw, op_type), is_symbolic=draw.pick(True, True, False))
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 4
    expected = onnxruntime.InferenceSession(model.SerializeToString(), settings).run(None, feed)
    found = xtir.compile(from_onnx(model), *target, **options)(**feed)
    for got, want in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        got = np.asarray(got)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.itemsize == 1:  # a number near a tie may round either way
            np.testing.assert_allclose(got.astype(int), want, atol=1)
            assert np.count_nonzero(got != want) <= 1 + want.size // 50
        else:
            np.testing.assert_allclose(got, want, 1e-4, 1e-4)


if __name__ == "__main__":
    word, count = [*sys.argv[1:], *["", 20][len(sys.argv) - 1 :]]
    failures = 0
    for op_type in CASES:
        for seed in range(int(count) * (word in op_type)):
            try:
                check(op_type, seed)
            except Exception as error:
                failures += 1
                print(op_type, seed, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
    sys.exit(bool(failures))
