"""ONNX Runtime's own operators, against ONNX Runtime."""

import numpy as np
import pytest
from contributed_cases import CASES, Draw, Input, check, model_of, node
from support import sample

import xtir
from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx import CONVERTERS
from xtir.relax.frontend.onnx import from_onnx

ONLY_ON_GPUS = {"GroupNorm", "SkipGroupNorm", "BiasSplitGelu", "BiasAdd", "QLinearReduceMean"}
"""ONNX Runtime has no kernel for these on a CPU, so they are compared with their formulas."""
OTHER_NAMES = {"QuantizeLinear", "DequantizeLinear", "TransposeMatMul"}


def test_every_operator_has_a_case():
    names = {name.removeprefix("com.microsoft.") for name in CONVERTERS if name.startswith("com.microsoft.")}
    assert names - set(CASES) == ONLY_ON_GPUS | OTHER_NAMES


@pytest.mark.parametrize(
    ("op_type", "seed"), sample([(name, seed) for name in CASES for seed in range(6)], 8)
)
def test_random_nodes(op_type, seed):
    check(op_type, seed)


@pytest.mark.parametrize("op_type", sample(list(CASES), 2))
def test_on_the_gpu_executor(op_type):
    check(op_type, 0, "cuda", emulate=True)


def run(op_type, *inputs, **attributes):
    model, feed = model_of(op_type, *node(*inputs, **attributes))
    return xtir.execute(from_onnx(model)["main"], *feed.values())


@pytest.mark.parametrize("is_last", [0, 1])
def test_group_norm(is_last):
    d = Draw(0)
    x, skip, (scale, shift, bias) = d.floats(2, 3, 5, 6), d.floats(2, 6), d.floats(3, 6)
    total = x + skip[:, None, None] + bias
    groups = total.reshape(2, 15, 2, 3)
    normal = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    result = normal.reshape(x.shape) * scale + shift
    order = (0, 1, 2, 3) if is_last else (0, 3, 1, 2)
    layout = {"groups": 2, "channels_last": is_last}
    operands = Input(x.transpose(order).copy()), scale, shift, skip, bias
    gated, summed = run("SkipGroupNorm", *operands, outputs=(0, 1), activation=1, **layout)
    np.testing.assert_allclose(gated, (result / (1 + np.exp(-result))).transpose(order), atol=1e-5)
    plain = run("GroupNorm", Input(summed), scale, shift, activation=0, **layout)
    np.testing.assert_allclose(plain, result.transpose(order), atol=1e-5)


def test_biases_and_a_quantized_mean():
    d = Draw(0)
    x, bias = d.floats(2, 3, 8), d.floats(8)
    np.testing.assert_allclose(run("BiasAdd", Input(x), bias, x), x + bias + x)
    values, gates = np.split(x + bias, 2, -1)
    np.testing.assert_allclose(run("BiasSplitGelu", Input(x), bias), values * run("Gelu", Input(gates)), 1e-6)
    operands = (
        Input(np.uint8([[3, 5, 10], [1, 1, 4]])),
        np.float32(2),
        np.uint8(1),
        np.float32(0.5),
        np.uint8(7),
    )
    assert run("QLinearReduceMean", *operands, axes=[1], keepdims=0).tolist() == [27, 11]


def test_an_index_out_of_range_gathers_zeros():
    operands = np.full((2, 8), 0x9A, "uint8"), Input([-3, -2, 1, 2]), np.ones((2, 1), "float32")
    assert run("GatherBlockQuantized", *operands, block_size=16)[:, 0].tolist() == [0, 2, 2, 0]


def test_a_causal_mask_needs_a_key_for_each_query():
    query, key = (
        Input(np.zeros((1, length, 4), "float32"), 1, name) for length, name in ((2, "n"), (3, "m"))
    )
    with pytest.raises(XtirError, match="as many new keys as queries"):
        run("MultiHeadAttention", query, key, key, num_heads=1, unidirectional=1)


def test_weights_of_4_bits_stay_packed(tmp_path):
    d = Draw(0)
    data, scales = d.integers(0, 256, "uint8", 1024, 8, 64), d.scale(1024, 8)
    operands = node(d.floats("batch", 1024), data, scales, K=1024, N=1024, bits=4, block_size=128)
    compiled = xtir.compile(from_onnx(model_of("MatMulNBits", *operands)[0]))
    compiled.export_library(tmp_path / "packed.xtir")
    assert (tmp_path / "packed.xtir").stat().st_size < data.nbytes + scales.nbytes + 100_000


@pytest.mark.parametrize(
    ("op_type", "changes", "message"),
    [
        ("Gelu", {"new_option": 1}, "the attribute new_option is not supported"),
        ("Attention", {"do_rotary": 1}, "do_rotary=1 is not supported"),
        ("GroupQueryAttention", {"k_quant_type": "PER_TENSOR"}, "k_quant_type='PER_TENSOR' is not supported"),
        ("MatMulNBits", {"bits": 3}, "bits=3 is not supported"),
        ("MatMulNBits", {"block_size": 0}, "block_size must be positive"),
        ("FusedGemm", {"activation": "Cube"}, "activation='Cube' is not supported"),
    ],
)
def test_refusals(op_type, changes, message):
    inputs, outputs, attributes = CASES[op_type](Draw(0), op_type)
    with pytest.raises(XtirError, match=message):
        from_onnx(model_of(op_type, inputs, outputs, attributes | changes)[0])
