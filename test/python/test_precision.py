"""Results that fit their type are right although the steps toward them would not fit, or are many."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator
from relax_cases import function
from support import sample

import xtir
from xtir.relax.frontend.onnx import from_onnx
from xtir.script import relax as R


def normal(*shape, scale=1.0, offset=0.0):
    return (np.random.default_rng(len(shape)).standard_normal(shape) * scale + offset).astype("float16")


def both(func, *operands, **options):
    return xtir.compile(func, **options)(*operands), xtir.execute(func, *operands)


def standardized(x, mean, sqrt):
    centred = x - mean(x, 1, keepdims=True)
    return centred / sqrt(mean(centred * centred, 1, keepdims=True))


@pytest.mark.parametrize("options", [{}, {"target": "cuda", "emulate": True}], ids=["cpu", "gpu"])
def test_halves_stay_float32_between_operators(options):
    x = normal(3, 64, scale=400)
    func = function(lambda x: standardized(x, R.mean, R.sqrt), ["h 3 64"])
    for found in both(func, x, **options):
        np.testing.assert_allclose(found, standardized(x.astype(float), np.mean, np.sqrt), 1e-3, 1e-4)


@pytest.mark.parametrize("options", [{}, {"target": "cuda", "emulate": True}], ids=["cpu", "gpu"])
def test_a_score_plus_a_mask(options):
    """Both are finite, and each row is masked as a whole."""

    def attend(q, k, mask):
        return R.matmul(R.nn.softmax(R.matmul(q, k) + mask), R.permute_dims(k, [0, 2, 1]))

    q, k = np.full((2, 16, 16), -4, "float16"), np.full((2, 16, 16), 2, "float16")
    func = function(attend, ["h 2 16 16", "h 2 16 16", "h 16"])
    for found in both(func, q, k, np.full(16, -65504, "float16"), **options):
        np.testing.assert_array_equal(found, k)


def test_an_explicit_cast_rounds():
    func = function(lambda x: ((x + 1).astype("float16") - x, (x * x).astype("float32") / 4), ["h 1"])
    for rounded, widened in both(func, np.float16([4096])):
        assert (rounded[0], widened[0]) == (0, 4096**2 / 4)


def test_a_returned_maximum_equals_its_element():
    def body(x):
        top = R.max(third := x / 3)
        return top, R.equal(third, top)

    for _, is_top in both(function(body, ["h 2"]), np.float16([1, 0])):
        assert list(is_top) == [True, False]


def test_folded_constants_keep_their_range():
    func = function(lambda x: x * R.square(R.const(np.float16([300, 2]))), ["h 2"])
    for found in both(func, np.float16([0.5, 0.5])):
        np.testing.assert_array_equal(found, np.float16([45000, 2]))


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64"])
def test_integer_means_are_exact(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rows = [[high, high, high - 1], [low, low + 1, low + 1], [low, high, 0], [high, low, 5]]
    wanted = [abs(sum(row)) // 3 * (1 if sum(row) > 0 else -1) for row in rows]
    func = function(lambda x: (R.mean(x, 2), R.nn.avg_pool1d(x, 3)), [f"{dtype} 1 4 n"])
    for means, pooled in both(func, np.array([rows], dtype)):
        assert means.ravel().tolist() == pooled.ravel().tolist() == wanted


LONG = {
    "image": (R.mean, ["f n m"], {"n": 2048, "m": 2048}, np.mean),
    "columns": (lambda x: R.sum(x, 0), ["f n m"], {"n": 2**15 + 1, "m": 100}, lambda x: x.sum(0)),
    "product": (R.matmul, ["f 13 n", "f n 19"], {"n": 2**17 + 1}, np.matmul),
    "apart": (lambda x: R.sum(x, (0, 2)), ["f n 2 m"], {"n": 2**17 + 1, "m": 7}, lambda x: x.sum((0, 2))),
    "running": (R.cumsum, ["f n"], {"n": 2**20 + 5}, np.cumsum),
}


@pytest.mark.parametrize(("name", "fixed"), sample([(n, f) for f in (True, False) for n in LONG], 5))
def test_long_sums(name, fixed):
    body, specs, sizes, numpy = LONG[name]
    operands = [np.full([sizes.get(d) or int(d) for d in s.split()[1:]], 0.7, "float32") for s in specs]
    compiled = xtir.compile(function(body, specs, sizes if fixed else None))
    np.testing.assert_allclose(compiled(*operands), numpy(*(x.astype(float) for x in operands)), 3e-5)
    operands[0].flat[5] = np.inf
    np.testing.assert_allclose(compiled(*operands), numpy(*(x.astype(float) for x in operands)), 3e-5)


NODES = {
    "Attention": [normal(1, 2, 4, 64, scale=40)] * 2 + [normal(1, 2, 4, 64)],
    "Attention<scale = 1e-8, softcap = 1e5>": [normal(1, 2, 4, 64, scale=9000)] * 2 + [normal(1, 2, 4, 64)],
    "Gemm<alpha = 1e-8, beta = 1e5>": [
        normal(3, 8, scale=9000),
        normal(8, 4, scale=9000),
        normal(4, scale=1e-4),
    ],
    "BatchNormalization": [normal(2, 3, scale=300), *np.float32([[1] * 3, [0] * 3, [7e4] * 3, [2.5e5] * 3])],
    "LpNormalization": [normal(3, 64, scale=9000)],
    "LpNormalization<p = 1>": [normal(3, 64, scale=9000)],
    "Mean": [normal(8, scale=500, offset=40000)] * 3,
    "Pow": [np.float16([-1, 1.001, 2]), np.int64([2049, 4001, -3])],
    "Pow ": [np.float16([9000, 0.5]), np.float32([1.1003, 1e5])],
    "ReduceL2": [normal(64, scale=3000)],
    "ReduceLogSumExp": [normal(64, scale=3000)],
    "ReduceMean": [normal(64, scale=500, offset=40000)],
    "GlobalAveragePool": [normal(1, 2, 9, scale=500, offset=40000)],
    "RMSNormalization": [normal(2, 64, scale=9000), normal(64)],
    "LayerNormalization": [normal(2, 64, scale=9000), normal(1)],
    "MeanVarianceNormalization": [normal(2, 2, 3, 3, scale=9000)],
    "Elu": [normal(64, scale=1e-4)],
    "Celu<alpha = 1e5>": [normal(64, scale=9000)],
    "HardSigmoid<alpha = 1e-8, beta = 0.0>": [normal(64, scale=9000)],
    "Softsign": [np.float16([65504, -65504])],
}


def node_model(node, inputs):
    names = [f"x{n}" for n in range(len(inputs))]
    text = f'<ir_version: 10, opset_import: ["" : 23]> g () => (y) {{ y = {node}({", ".join(names)}) }}'
    model = onnx.parser.parse_model(text)
    for name, x in zip(names, inputs):
        type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, type, x.shape))
    return model, dict(zip(names, inputs))


def in_float64(node, inputs):
    if node == "RMSNormalization":  # onnx's reference always computes this one in float32
        return inputs[0] / np.sqrt((inputs[0] ** 2).mean(-1, keepdims=True) + 1e-5) * inputs[1]
    model, feeds = node_model(node, inputs)
    return ReferenceEvaluator(model).run(None, feeds)[0]


@pytest.mark.parametrize("node", sample(NODES, 10))
def test_onnx_nodes_in_float16(node):
    model, feeds = node_model(node, NODES[node])
    found = xtir.compile(from_onnx(model))["main"](**feeds)
    assert found.dtype == "float16"
    np.testing.assert_allclose(found, in_float64(node, [x.astype(float) for x in NODES[node]]), 1e-3, 1e-7)


def test_batch_norm_with_a_mean_that_dwarfs_the_spread():
    mean, variance = np.float32([101325.3, 4_000_001.5]), np.float32([0.09, 0.49])
    statistics = [np.ones(2, "float32"), np.zeros(2, "float32"), mean, variance]
    func = function(lambda x: R.nn.batch_norm(x, *map(R.const, statistics), 1, training=False)[0], ["f 3 2"])
    x = mean + np.float32([[0, 0], [0.25, 0.5], [-0.5, -1]])
    np.testing.assert_allclose(xtir.compile(func)(x), (x - mean) / np.sqrt(variance + 1e-5), 1e-6)


@pytest.mark.parametrize("shape", sample([(2, 18, 23, 128), (1, 10, 10, 256)], 1))
def test_winograd_keeps_an_outlier_in_its_windows(shape):
    random = np.random.default_rng(0)
    channels = shape[-1]
    weights = R.const(random.standard_normal((channels, channels, 3, 3), "float32") / 30)
    spec = "f n {} {} {}".format(*shape[1:])
    func = function(lambda x: R.nn.conv2d(x, weights, 1, 1, data_layout="NHWC"), [spec])
    fast = xtir.compile(func)
    with xtir.transform.PassContext(config={"strict_math": True}):
        direct = xtir.compile(func)
    assert "winograd" in fast.inspect_source()
    for value in (np.nan, np.inf, 1e9, 3e4, 3e38, 0):
        x = random.standard_normal(shape, "float32")
        x[-1, -1, -1, 0] = x[0, 5, 6, 7] = value
        x[0, :2, :7] = 0
        found, wanted = fast(x), direct(x)
        np.testing.assert_allclose(found, wanted, 1e-3, 1e-4)
        assert not found[0, 0, :6].any()
