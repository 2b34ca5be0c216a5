"""Models whose shapes or steps are decided as they run, beside ONNX Runtime; and variants."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.numpy_helper import from_array
from support import optional_module, sample

import xtir
from xtir import onnx_backend, relax
from xtir.importers.onnx import CONVERTERS
from xtir.relax.frontend.onnx import from_onnx, register_converter
from xtir.script import relax as R

i64 = np.int64


def model(signature, body, opset=19, **constants):
    proto = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}]> net {signature} {{ {body} }}'
    )
    for name, value in constants.items():
        array = np.asarray(value)
        proto.graph.initializer.append(
            from_array(array.astype("f4") if array.dtype == float else array, name)
        )
    return proto


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def check(proto, *calls, variants=0, target="llvm"):
    runtime = optional_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    session = runtime.InferenceSession(proto.SerializeToString(), options)
    function = xtir.compile(from_onnx(proto), target, emulate=target == "cuda")["main"]
    for call in calls:
        feed = {info.name: np.asarray(value) for info, value in zip(proto.graph.input, call)}
        found = function(**feed)
        for got, want in zip(
            found if isinstance(found, tuple) else [found], session.run(None, feed), strict=True
        ):
            np.testing.assert_allclose(np.asarray(got), want, rtol=1e-4, atol=1e-5, strict=True)
    assert len(function.kept) == variants


X = floats(4, 6)
APPEND = """
n = Shape<end = 1>(x) m = Squeeze(n) e = SequenceEmpty() parts = SplitToSequence<axis = 1>(t, one)
s = Loop(m, yes, e) <body = b (int64 i, bool c, so_far) => (d, more) {
    d = Identity(c) row = SequenceAt(parts, i) k = Gather(counts, i) k1 = Unsqueeze(k, zero)
    times = Concat<axis = 0>(ones, k1) wide = Tile(row, times) more = SequenceInsert(so_far, wide) }>
y = ConcatFromSequence<axis = 1>(s) z = SequenceAt(s, last)
"""
AT_RUN_TIME = {
    "reshape": (
        model("(float[n, m] x, int64[3] s) => (y)", "r = Reshape(x, s) y = Softmax(r)"),
        [(X, i64(s)) for s in ([2, 3, 4], [0, -1, 2], [-1, 0, 1])],
    ),
    "slice": (
        model("(float[n, m] x, int64[2] a, int64[2] b, int64[2] c) => (y)", "y = Slice(x, a, b, , c)"),
        [(X, *i64(s)) for s in ([[1, -2], [3, 2**63 - 1], [1, 1]], [[-1, 9], [-(2**63), 0], [-1, -2]], [[3, 0], [1, 6], [1, 4]])],
    ),
    "pad and tile": (
        model("(float[n, m] x, int64[4] p, int64[2] r) => (y)", 'q = Pad<mode = "reflect">(x, p) y = Tile(q, r)'),
        [(X, i64([1, 0, 2, 3]), i64([1, 2])), (X, i64([0, 2, 0, 0]), i64([0, 1]))],
    ),
    "range": (
        model("(float a, float b, float c) => (y)", "y = Range(a, b, c)"),
        [np.float32(bounds) for bounds in ([0, 1, 0.25], [5, -1, -1.5], [2, 1, 1])],
    ),
    "a count from data": (
        model(
            "(float[n] x) => (y)",
            """a = Abs(x) s = ReduceSum<keepdims = 0>(a) k = Cast<to = 7>(s) r = Range(zero, k, one)
            f = Cast<to = 1>(r) u = Unsqueeze(k, first) t = Concat<axis = 0>(u, ones) g = Reshape(f, t) y = Mul(g, x)""",
            zero=0, one=1, first=[0], ones=[1],
        ),
        [(floats(n),) for n in (1, 5, 9)],
    ),
    "while": (
        model(
            "(float[n] x, float limit) => (y, z)",
            """y, z = Loop(, yes, x) <body = b (int64 i, bool c, float[k] v) => (d, w, s) {
                a = Abs(v) w = Concat<axis = 0>(v, a) s = ReduceSumSquare<keepdims = 0>(w) d = Less(s, limit) }>""",
            yes=True,
        ),
        [(floats(3), np.float32(limit)) for limit in (0, 100)],
    ),
    "repeat_interleave": (
        model(
            "(float[n, m] x, int64[n] counts) => (y, z)",
            "t = Transpose(x)" + APPEND,
            yes=True, one=1, zero=[0], ones=[1], last=-1,
        ),
        [(X, i64([2, 0, 1, 3])), (floats(1, 2), i64([2]))],
    ),
    "scan": (
        model(
            "(float[n, m] x, float[n] first) => (y, z)",
            """y, z = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[n] s, float[n] v) => (t, u) { t = Add(s, v) u = Mul(t, v) }>""",
        ),
        [(X, floats(4)), (floats(2, 1), floats(2))],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", AT_RUN_TIME)
def test_one_compile_serves_all_calls(name):
    proto, calls = AT_RUN_TIME[name]
    check(proto, *calls)


@pytest.mark.parametrize("name", sample(list(AT_RUN_TIME), 1))
def test_so_it_does_on_a_gpu(name):
    proto, calls = AT_RUN_TIME[name]
    check(proto, *calls, target="cuda")


LAYERS = [
    ("LSTM", 4, 'direction = "bidirectional"'),
    ("GRU", 3, 'direction = "reverse", linear_before_reset = 1'),
    ("LSTM", 4, "input_forget = 1, clip = 0.7"),
    (
        "GRU",
        3,
        'activations = ["HardSigmoid", "LeakyRelu"], activation_alpha = [0.3, 0.1], activation_beta = [0.4]',
    ),
    ("RNN", 1, 'direction = "bidirectional", activations = ["Relu", "Softsign"]'),
]


@pytest.mark.parametrize(("kind", "gates", "options"), sample(LAYERS, 2))
def test_recurrent_layers(kind, gates, options):
    count = 2 if "bidirectional" in options else 1
    more, last = (", h, p", ", c") if kind == "LSTM" else ("", "")
    proto = model(
        f"(float[t, b, 3] x, int32[b] n, float[{count}, b, 5] h) => (y, z{last})",
        f"y, z{last} = {kind}<hidden_size = 5, {options}>(x, w, r, bias, n, h{more})",
        w=floats(count, 5 * gates, 3), r=floats(count, 5 * gates, 5), bias=floats(count, 10 * gates),
        p=floats(count, 15),
    )  # fmt: skip
    check(
        proto, *((floats(max(n), len(n), 3), np.int32(n), floats(count, len(n), 5)) for n in ([4, 1, 3], [6]))
    )


def test_the_phase_of_a_spectrum_that_has_exact_zeros():
    body = """s = DFT<onesided = 1>(x) re = Gather<axis = 2>(s, first) im = Gather<axis = 2>(s, second)
        q = Div(im, re) a = Atan(q) up = Greater(im, zero) left = Less(re, zero) plus = Add(a, pi)
        minus = Sub(a, pi) turned = Where(up, plus, minus) y = Where(left, turned, a)"""
    proto = model("(float[n, 4, 1] x) => (y)", body, first=0, second=1, zero=0.0, pi=np.pi)
    x = np.float32([[-1, -1, -1, -1], [0, 0, 0, 0], [1, 2, 4, 8]])
    found = xtir.execute(from_onnx(proto), x[..., None])
    np.testing.assert_allclose(found[0, 0], np.pi, rtol=1e-6)
    np.testing.assert_allclose(found[1:], np.angle(np.fft.rfft(x[1:])), atol=1e-6)


SUM = model("(float[n, m] x, int64[1] axes) => (y)", "y = ReduceSum<keepdims = 0>(x, axes)")


def test_an_axis_that_is_an_input_gets_a_variant():
    check(SUM, (X, i64([0])), (X, i64([1])), (floats(2, 3), i64([0])), variants=2)


def test_one_name_for_different_sizes():
    proto = model("(float[n] a, float[n] b) => (y)", "y = Concat<axis = 0>(a, b)")
    check(proto, *((floats(a), floats(b)) for a, b in [(2, 2), (2, 3), (5, 1)]), variants=1)


def test_an_input_of_any_rank():
    proto = model("(float[] x) => (y)", "y = Transpose(x)")
    check(proto, (X,), (floats(2, 3, 4),), (floats(3, 2),), variants=2)


def test_an_if_that_decides_a_rank():
    body = """s = Shape<start = 1>(x) c = Equal(s, one)
        y = If<then_branch = a () => (p) { p = Squeeze(x, one) }, else_branch = b () => (q) { q = Neg(x) }>(c)"""
    function = xtir.compile(from_onnx(model("(float[n, m] x) => (y)", body, one=[1])))["main"]
    assert [function(floats(*shape)).shape for shape in [(4, 6), (3, 1), (5, 1), (2, 2)]] == [
        (4, 6),
        (3,),
        (5,),
        (2, 2),
    ]
    assert len(function.kept) == 1


def test_an_initializer_that_is_an_input_has_a_default():
    function = xtir.compile(from_onnx(model("(float[n] x, float[1] w) => (y)", "y = Mul(x, w)", w=[2.0])))
    x = np.float32([1, 2])
    assert [function(x, **more).tolist() for more in ({}, {"w": np.float32([3])}, {})] == [
        [2, 4],
        [3, 6],
        [2, 4],
    ]
    with pytest.raises(xtir.ArgumentError, match="has no parameter 'v'"):
        function(x, v=x)


def test_an_artifact_has_the_variants_that_were_used(tmp_path):
    built = xtir.compile(from_onnx(SUM))
    built(X, i64([1]))
    built.export_library(tmp_path / "sum.xtir")
    loaded = xtir.load(tmp_path / "sum.xtir")
    np.testing.assert_allclose(loaded(X[:2], i64([1])), X[:2].sum(1), rtol=1e-5)
    with pytest.raises(xtir.ExecutionError, match="(?s)depends on the values of axes.*before export_library"):
        loaded(X, i64([0]))


def test_what_has_no_variants_says_so(tmp_path):
    with pytest.raises(xtir.ExecutionError, match="make it an initializer"):
        xtir.compile(relax.transform.LegalizeOps()(from_onnx(SUM)))(X, i64([0]))
    onnx.save(SUM, path := tmp_path / "sum.onnx")
    built = xtir.compile(from_onnx(path))
    onnx.save(model("(float[n, m] x, int64[1] axes) => (y)", "y = Neg(x)"), path)
    with pytest.raises(xtir.XtirError, match="which has changed"):
        built(X, i64([0]))


def test_a_converter_of_ones_own(monkeypatch):
    proto = model("(float[n, m] x) => (y)", "y = com.example.Scaled<by = 3.0>(x)")
    with pytest.raises(xtir.XtirError, match="(?s)com.example.Scaled.*register_converter"):
        from_onnx(proto)
    monkeypatch.setitem(CONVERTERS, "com.example.Scaled", None)  # so that it is taken out again
    register_converter("com.example.Scaled")(lambda node: R.multiply(node[0], node.attr("by")))
    np.testing.assert_array_equal(xtir.execute(from_onnx(proto), X), X * 3)


def test_the_standard_back_end():
    (y,) = onnx_backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), [X])
    np.testing.assert_array_equal(y, np.maximum(X, 0))
    assert onnx_backend.run_model(SUM, {"axes": i64([0]), "x": X}).y.shape == (6,)
    assert onnx_backend.supports_device("CPU") and onnx_backend.is_compatible(SUM)


def test_expand_refuses_extents_that_do_not_broadcast():
    main = xtir.compile(
        from_onnx(model("(float[n] x, float[m] like) => (y)", "s = Shape(like) y = Expand(x, s)"))
    )
    for n, m, size in ((3, 1, 3), (1, 3, 3), (0, 1, 0), (2, 2, 2)):
        assert main(floats(n), floats(m)).shape == (size,)
    for n, m in ((3, 2), (2, 3), (0, 2)):
        with pytest.raises(xtir.XtirError, match="not broadcast"):
            main(floats(n), floats(m))
