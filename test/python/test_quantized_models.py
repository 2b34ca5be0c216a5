"""Models in ONNX's QDQ form run on integers, and stay within one step of what is written."""

import numpy as np
import onnx
import onnx.parser
import pytest
from low_precision import drawn, scheduled
from support import optional_module, sample

import xtir
from xtir.relax.frontend.onnx import from_onnx

STEP = 0.25
LAYERS = {
    "dense": ("n, 64", (64, 40), 1, "p = MatMul(d, v) r = Add(p, bias)"),
    "residual": (
        "1, 32, 9, 8",
        (32, 32, 3, 3),
        0,
        "p = Conv<pads=[1,1,1,1]>(d, v, bias) a = Add(p, d) r = Relu(a)",
    ),
    "gemm": ("5, 4, 12", (24, 48), 0, "f = Flatten(d) r = Gemm<transB=1>(f, v, bias)"),
    "pooled": (
        "n, 16, 9, 9",
        (24, 16, 1, 1),
        0,
        "m = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(d) mq = QuantizeLinear(m, s, z) "
        "md = DequantizeLinear(mq, s, z) r = Conv(md, v, bias)",
    ),
    "image": ("1, 3, 20, 19", (16, 3, 7, 7), 0, "r = Conv<pads=[3,3,3,3], strides=[2,2]>(d, v, bias)"),
    "depthwise": ("1, 16, 6, 6", (16, 1, 3, 3), 0, "r = Conv<pads=[1,1,1,1], group=16>(d, v, bias)"),
    "scales along the sum": ("7, 32", (32, 32), 0, "r = MatMul(d, v)"),
}
IN_FLOATS = ("depthwise", "scales along the sum")
TYPES = [("uint8", "int8"), ("int8", "int8"), ("uint8", "uint8")]


def model_of(layer, data_type, weight_type):
    shape, weights, axis, body = LAYERS[layer]
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21]>
        g (float[{shape}] x) => (float y) {{
            q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
            v = DequantizeLinear<axis={axis}>(w, ws, wz)
            {body}
            rq = QuantizeLinear(r, step, z) y = DequantizeLinear(rq, step, z)
        }}""")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    random = np.random.default_rng(0)
    columns = weights[axis]
    points = np.zeros(columns) if weight_type == "int8" else random.integers(100, 150, columns)
    constants = {
        "s": np.float32(0.031),
        "z": np.array(7 if data_type == "int8" else 121, data_type),
        "step": np.float32(STEP),
        "w": drawn(weights, weight_type),
        "ws": random.uniform(0.002, 0.004, columns).astype("float32"),
        "wz": points.astype(weight_type),
        "bias": random.normal(0, 1, columns).astype("float32"),
    }
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in constants.items()
    )
    return model


def data_for(layer):
    shape = [3 if n == "n" else int(n) for n in LAYERS[layer][0].split(",")]
    return np.random.default_rng(1).normal(0, 2, shape).astype("float32")


def assert_within_a_step(got, want):
    assert len(np.unique(want)) > 10
    assert abs(got - want).max() <= STEP and (got != want).mean() < 0.01


@pytest.mark.parametrize(
    ("layer", "types"), sample([(layer, types) for layer in LAYERS for types in TYPES], 6)
)
def test_layers_agree_with_onnx_runtime(layer, types):
    onnxruntime = optional_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    model = model_of(layer, *types)
    x = data_for(layer)
    (want,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})
    kernels = scheduled(from_onnx(model), "llvm -mcpu=haswell")
    assert ("tirx.dot" in str(kernels.op)) == (layer not in IN_FLOATS)
    assert_within_a_step(xtir.compile(kernels)(x), want)


@pytest.mark.parametrize("types", TYPES[:2])
def test_a_nan_and_the_infinities_become_the_same_bytes(types):
    mod = from_onnx(model_of("dense", *types))
    x = data_for("dense")
    x[:, 5] = np.nan, np.inf, -np.inf
    assert_within_a_step(xtir.compile(mod)(x), xtir.execute(mod, x))
