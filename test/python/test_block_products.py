"""Products with weights in block formats run on integers, and give what their graphs define."""

import numpy as np
import onnxruntime
import pytest
from contributed_cases import Draw, model_of, node
from llama.formats import decode
from llama_files import HALVES, random_matrix
from low_precision import assert_runs_in_registers, scheduled
from support import assert_compiles_right, parse, sample

import xtir
from xtir import relax
from xtir.relax.frontend import nn
from xtir.relax.frontend.onnx import from_onnx
from xtir.script import from_source

TARGETS = [
    "llvm",
    *(f"llvm -mcpu={cpu}" for cpu in ("haswell", "neoverse-n1", "znver4", "nehalem", "cortex-a53")),
]


class Layer(nn.Module):
    def __init__(self, kind, stored):
        self.kind = kind
        self.stored = stored

    def forward(self, x, ids):
        weights = decode(nn.Tensor.from_const(self.stored), self.kind)
        product = nn.op.matmul(nn.op.round_in_blocks(x), nn.op.permute_dims(weights))
        return nn.op.relu(product), nn.op.take(weights, ids, axis=0)


def layer(kind, columns, shape):
    stored, floats = random_matrix(kind, columns, shape[-1], np.random.default_rng(0))
    spec = {"x": nn.spec.Tensor(shape, "float32"), "ids": nn.spec.Tensor([2], "int32")}
    return Layer(kind, stored).export_tvm({"forward": spec})[0], stored, floats


def rounded(x):
    blocks = x.reshape(-1, 32)
    scales = abs(blocks).max(1, keepdims=True) / np.float32(127)
    return (np.round(blocks / scales) * scales).reshape(x.shape)


def assert_near(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=2e-5 * np.nanmax(abs(wanted), initial=0))


@pytest.mark.parametrize(("target", "kind"), sample([(t, kind) for kind in HALVES for t in TARGETS], 4))
def test_each_format_on_each_cpu(target, kind):
    mod, _, floats = layer(kind, 70, ["n", 512])
    kernels = scheduled(mod, target)
    assert ("tirx.dot" in str(kernels.op)) == ("a53" not in target)
    forward = xtir.compile(kernels)["forward"]
    for rows in (0, 1, 7, 140):
        x = np.random.default_rng(rows).normal(size=(rows, 512)).astype("float32")
        product, taken = forward(x, np.int32([69, 3]))
        assert_near(product, np.maximum(rounded(x) @ floats.T, 0))
        assert_near(taken, floats[[69, 3]])


@pytest.mark.parametrize("shape", sample([["b", "n", 256], [256], [1, 1, 256], [3, 1, 256], [2, 13, 256]], 2))
def test_any_rank_keeps_the_weights_once(shape):
    mod, stored, floats = layer("Q5_K", 500, shape)
    compiled = xtir.compile(mod)
    assert sum({c.ctypes.data: c.nbytes for c in compiled.binary.constants}.values()) < 1.1 * stored.nbytes
    x = (
        np.random.default_rng(0)
        .normal(size=[3 if isinstance(n, str) else n for n in shape])
        .astype("float32")
    )
    assert_near(compiled(x, np.int32([0, -1]))[0], np.maximum(rounded(x) @ floats.T, 0))
    with pytest.raises(xtir.BoundsError, match="index 500"):  # the last panel has such a column
        compiled(x, np.int32([0, 500]))


@pytest.mark.parametrize(("columns", "shape"), sample([(1, [2, 32]), (32, [1, 32]), (33, ["n", 96])], 1))
def test_the_smallest_matrices(columns, shape):
    mod, _, floats = layer("Q5_0", columns, shape)
    x = np.random.default_rng(0).normal(size=(1 if shape[0] == 1 else 2, shape[1])).astype("float32")
    assert_near(xtir.compile(mod)(x, np.int32([0, 0]))[0], np.maximum(rounded(x) @ floats.T, 0))


def test_sums_in_groups_of_another_form_get_the_usual_rules():
    func = parse("""
@T.prim_func
def main(A: T.Buffer((5, 4, 32), "int8"), B: T.Buffer((4, 32, 24), "int8"), C: T.Buffer((5, 24))):
    S = T.sblock_alloc_buffer((5, 4, 24), "int32")
    for i, g, j, k in T.grid(5, 4, 24, 32):
        with T.sblock("S"):
            vi, vg, vj, vk = T.axis.remap("SSSR", [i, g, j, k])
            with T.init():
                S[vi, vg, vj] = 0
            S[vi, vg, vj] += T.Cast("int32", A[vi, vg, vk]) * T.Cast("int32", B[vg, vk, vj])
    for i, j, g in T.grid(5, 24, 4):
        with T.sblock("C"):
            vi, vj, vg = T.axis.remap("SSR", [i, j, g])
            with T.init():
                C[vi, vj] = 0.0
            C[vi, vj] += T.Cast("float32", S[vi, vg, vj]) * 0.5
""")
    assert_compiles_right(func, schedule="default")


def test_one_row_is_unpacked_in_registers():
    assembly = xtir.compile(layer("Q6_K", 64, [1, 2048])[0], "llvm -mcpu=znver4").inspect_source("asm")
    assert_runs_in_registers(assembly, "vpdpbusd", 8)


@pytest.mark.parametrize(
    ("weights", "is_affine"),
    sample(
        [
            ("s - f(codes(2)) / s", True),
            ("f(codes(8) - R.repeat(codes(8, 8), 16, 1)) * -s", True),
            ("f(R.bitwise_or(codes(2), R.left_shift(codes(1), 2))) * s + 0.5", True),
            ("f(codes(4)) * f(codes(4)) * s", False),
            ("f(codes(1)) * s", True),
            ("f(R.bitwise_and(codes(8), 127) - 200) * s * s", True),
            ("f(codes(8) * 3) * s", False),
            ("R.take(R.exp(f(R.arange(16))), codes(4)) * s", False),
            ("f(R.astype(codes(8) + R.repeat(codes(8, 8), 16, 1), 'int8')) * s", True),
        ],
        3,
    ),
)
def test_formats_follow_from_their_formulas(weights, is_affine):
    random = np.random.default_rng(0)
    text = f"""
@R.function
def main(x: R.Tensor((5, 128), "float32")):
    s = R.repeat(R.const(SCALES), 32, 1)
    return R.matmul(R.round_in_blocks(x), R.permute_dims({weights}))
"""
    names = {
        "SCALES": random.uniform(1, 2, (40, 4)).astype("float32"),
        "f": lambda x: relax.op.astype(x, "float32"),
        "codes": lambda bits, count=128: relax.op.unpack_bits(
            relax.const(random.integers(0, 256, (40, count * bits // 8), "uint8")), bits, count
        ),
    }
    mod = xtir.IRModule.from_expr(from_source(text, names))
    assert ("group_sums" in relax.transform.UseBlockProducts()(mod).script()) == is_affine
    x = random.normal(size=(5, 128)).astype("float32")
    x[1], x[2, :32], x[3, 5], x[4, 7] = x[1] * 1e-30, 0, np.inf, np.nan
    found = xtir.compile(mod)(x)
    assert np.isnan(found[3:]).all()
    for own, wanted in zip(found[:3], xtir.execute(mod, x)):
        assert_near(own, wanted)


@pytest.mark.parametrize(
    ("bits", "block_size", "has_zeros"),
    sample([(4, 128, True), (4, 32, False), (8, 16, True), (2, 64, False)], 1),
)
def test_matmul_n_bits_rounds_its_activations_if_it_is_asked(bits, block_size, has_zeros):
    d = Draw(0)
    blocks = 256 // block_size
    zeros = d.integers(0, 256, "uint8", 100, blocks * bits // 8) if has_zeros else None
    weights = d.integers(0, 256, "uint8", 100, blocks, block_size * bits // 8), d.scale(100, blocks), zeros
    x = d.floats("batch", "length", 256)
    options = {"K": 256, "N": 100, "bits": bits, "block_size": block_size}
    plain, feed = model_of("MatMulNBits", *node(x, *weights, **options))
    asking = from_onnx(model_of("MatMulNBits", *node(x, *weights, accuracy_level=4, **options))[0])
    assert "group_sums" in relax.transform.UseBlockProducts()(asking).script()
    assert "quantized" not in relax.transform.UseBlockProducts()(from_onnx(plain)).script()
    (exact,) = onnxruntime.InferenceSession(plain.SerializeToString()).run(None, feed)
    assert_near(xtir.compile(from_onnx(plain))(**feed), exact)
    found = xtir.compile(asking)(**feed)
    assert_near(found, xtir.execute(asking, **feed))
    assert np.linalg.norm(found - exact) < 0.01 * np.linalg.norm(exact)
