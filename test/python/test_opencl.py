"""OpenCL C gives the reference executor's results, on whichever device is there; and so do the Adreno rules."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from gpu_support import build
from operators import SMALL, program
from support import EVERYTHING, parse, sample, slow
from test_graph_optimizations import graph

import xtir
from xtir import s_tir
from xtir.dialects.executor.graphs import result_difference
from xtir.dialects.executor.samples import copies, mismatch, sample_arguments
from xtir.dialects.support import dtypes
from xtir.relax import transform
from xtir.relax.frontend.onnx import from_onnx
from xtir.s_tir import dlight as dl
from xtir.schedule.dlight.apply import ApplyTargetRules, default_rules
from xtir.target import Target

ADRENO = Target("adreno")


@pytest.fixture
def device():
    if not xtir.opencl().exist:
        assert not os.environ.get("XTIR_REQUIRE_OPENCL"), "there is no OpenCL device"
        pytest.skip("there is no OpenCL device; install pocl-opencl-icd")
    return xtir.opencl()


def assert_right(original, func=None, target="opencl", *, sizes=None, emulate=False, whole=True):
    executable = xtir.compile(func or original, target, schedule=None if func else "default", emulate=emulate)
    arguments = sample_arguments(original.op, sizes=sizes, whole=whole)
    expected, found = copies(arguments), copies(arguments)
    xtir.execute(original, *expected)
    executable(*found)
    assert mismatch(original.op, expected, found) is None
    return executable.inspect_source()


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (dl.gpu.Matmul(), "dense('m', 70, 100)"),
        (dl.gpu.Matmul(), "tensor_matmul(33, 40, 35, dtype='bfloat16')"),
        (dl.gpu.GEMV(), "four_bit(1, 24, 256)"),
        (dl.gpu.LowBatchGEMV(), "matmul('m', 21, 150, b='j, r')"),
        (dl.gpu.RMSNorm(), "rms_norm(5, 1024)"),
        (dl.gpu.Reduction(), "total((2, 40000), 'i')" if EVERYTHING else "total((20, 300), 'i')"),
        (dl.gpu.GeneralReduction(), "softmax('m', 300)"),
        (dl.gpu.Transpose(), "permute((70, 50), 'ji')"),
        (dl.gpu.Fallback(), "argmax(20, 37)"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_each_gpu_rule(rule, text, device):
    func = build(text)
    with Target("opencl") as target:
        found = rule.apply(func, target, False).mod["main"]
    for emulate in (False, True):
        assert_right(func, found, emulate=emulate)


@pytest.mark.parametrize("text", sample(SMALL, 6))
def test_default_schedules(text, device):
    if "float16" in text and "cl_khr_fp16" not in device._handle.extensions:
        pytest.skip("the device has no float16")
    assert_right(build(text))


EDGES = {"int": [0, 1, -1, 2, -7, 8, 63, 127, -128], "float": [0, -0.0, 1.5, -2.5, 300, 1e10, np.inf, np.nan]}
FORMULAS = {
    "int": [
        "a + b", "a * b", "a // b", "a % b", "T.truncdiv(a, b)", "T.truncmod(a, b)", "a << b", "a >> b",
        "T.max(a, b)", "T.Select(a < b, a ^ b, ~a)", "T.popcount(a)", 'T.Cast("float32", a) * 3.0',
    ],
    "float": [
        "a / b", "T.min(a, b)", "T.round(a)", "T.Select(a != b, a - b, -a)", 'T.Cast("uint8", a)',
        'T.Cast("int64", a)', "T.fmod(a, b)", 'T.Cast("float16", a)', "T.sqrt(a)",
    ],
}  # fmt: skip


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64", "float32", "float64", "bfloat16"])
def test_arithmetic_at_its_edges(dtype, device):
    kind = "float" if "float" in dtype else "int"
    formulas = [f for f in FORMULAS[kind] if dtype != "float64" or "float16" not in f]
    values = np.array(EDGES[kind]).astype(dtypes.named(dtype).numpy)
    values[-1] = values[-1] if kind == "float" else np.iinfo(dtype).min
    a, b = (np.ascontiguousarray(grid).ravel() for grid in np.meshgrid(values, values))
    func = parse(f"""
    @T.prim_func
    def main(A: T.Buffer({a.shape}, "{dtype}"), B: T.Buffer({a.shape}, "{dtype}"), C: T.Buffer(({len(formulas)}, {len(a)}), "{dtype}")):
        for i in T.thread_binding({len(a)}, "threadIdx.x"):
            a = A[i]
            b = B[i]
            {"; ".join(f'C[{n}, i] = T.Cast("{dtype}", {formula})' for n, formula in enumerate(formulas))}
    """)
    expected, found = np.zeros((2, len(formulas), len(a)), values.dtype)
    xtir.execute(func, a, b, expected)
    xtir.compile(func, "opencl")(a, b, found)
    np.testing.assert_array_equal(*(x.astype("float64") if kind == "float" else x for x in (found, expected)))


def test_half_needs_its_extension_only_for_arithmetic(device):
    def scaled(value):
        return program("X[6, 9] Y[6, 9]", f"i=6 j=9: Y[i, j] = {value}", dtype="float16")

    assert "fp16" not in assert_right(scaled('T.Cast("float16", T.Cast("float32", X[i, j]) * 0.3)'))
    if "cl_khr_fp16" in device._handle.extensions:
        assert_right(scaled("X[i, j] * X[i, j]"))
    else:
        with pytest.raises(
            xtir.ExecutionError, match="lacks cl_khr_fp16, and main_kernel computes in float16"
        ):
            assert_right(scaled("X[i, j] * X[i, j]"))


def test_a_failing_thread_keeps_to_the_barriers(device):
    func = parse("""
    @T.prim_func
    def main(I: T.Buffer((8,), "int32"), A: T.Buffer((4,)), B: T.Buffer((8,))):
        for block in T.thread_binding(1, "blockIdx.x"):
            S = T.alloc_buffer((8,), scope="shared")
            for i in T.thread_binding(8, "threadIdx.x"):
                S[i] = A[I[i]]
            for i in T.thread_binding(8, "threadIdx.x"):
                B[i] = S[7 - i]
    """)
    run, a, b = xtir.compile(func, "opencl"), np.arange(4, dtype="float32"), np.zeros(8, "float32")
    with pytest.raises(xtir.BoundsError, match="-1000000"):
        run(np.array([0, 1, 2, -1000000] * 2, "int32"), a, b)
    run(np.array([0, 1, 2, 3] * 2, "int32"), a, b)
    assert b.tolist() == [3, 2, 1, 0] * 2


def test_names_stay_text(device):
    text = program("kernel[4] float4[4]", "half=4: float4[half] = kernel[half]").script()
    assert_right(func := parse(text))
    mod = xtir.IRModule({'a */ "b\n#': func, "a_b": func})
    assert "*/" not in (source := xtir.compile(mod, "opencl", schedule="default").inspect_source())
    assert len({line for line in source.splitlines() if line.startswith("void")}) == 2


BLOCKED = "data_layout='NCHW4c', kernel_layout='OIHW4o'"
KERNELS = [
    ("Conv2d", f"R.nn.relu(conv(x, w(3, 8, 3, 3, 4), 1, 1, {BLOCKED}) + w(3, 1, 1, 4))", (1, 2, 9, 7, 4)),
    ("Conv2d", f"conv(x, w(2, 4, 5, 3, 4), 2, [2, 0], 2, {BLOCKED})", ("n", 1, 11, 13, 4)),
    ("Conv2d", f"conv(x, w(4, 4, 1, 1, 4), {BLOCKED})", (1, 1, 65, 67, 4)),
    ("Conv2d", f"R.nn.relu6(conv(x, w(3, 1, 3, 3, 4), 2, 1, groups=12, {BLOCKED}))", (2, 3, 7, 10, 4)),
    ("Pool2D", "R.nn.max_pool2d(x, 3, 2, 1, layout='NCHW4c')", (1, 2, 9, 7, 4)),
    ("Pool2D", "R.nn.avg_pool2d(x, 3, 2, 1, ceil_mode=True, layout='NCHW4c')", (2, 1, 6, 11, 4)),
    ("LayoutTransform", "R.permute_dims(x, [0, 1, 3, 4, 2])", (1, 3, 4, 5, 7)),
    ("LayoutTransform", "R.permute_dims(x, [0, 1, 4, 2, 3])", ("n", 3, 5, 7, 4)),
    ("Fallback", "R.sigmoid(x) * x", (1, 3, 5, 7, 4)),
]


def kernel_of(text, shape, scope):
    """The one kernel of a graph, with each parameter that has pixels in `scope`."""
    mod = xtir.transform.Sequential([transform.LegalizeOps(), transform.FuseOps(), transform.FuseTIR()])(
        graph(text, *shape)
    )
    (func,) = mod.prim_funcs.values()
    return parse(
        func.script()
        .replace('T.int64(4)), "float32")', f'T.int64(4)), "float32", scope="{scope}")')
        .replace(f"def {func.name}", "def main")
    )


@pytest.mark.parametrize("scope", ["global", "global.texture"])
@pytest.mark.parametrize(("name", "text", "shape"), KERNELS)
def test_each_adreno_rule(name, text, shape, scope, device):
    func = kernel_of(text, shape, scope)
    first = next(rule for rule in default_rules(ADRENO) if rule.fits(func, ADRENO))
    assert type(first) is getattr(dl.adreno, name)
    source = assert_right(func, target=ADRENO)
    assert ("image2d_t" in source) == (scope != "global") and source.count("__kernel") == 1
    assert ("_imagef(" if scope != "global" else "4(") in source and "barrier" not in source


@pytest.mark.parametrize(("name", "text", "shape"), KERNELS)
def test_adreno_rules_and_their_spaces_have_no_race(name, text, shape):
    func = kernel_of(text, shape, "global")
    with ADRENO:
        space = getattr(dl.adreno, name)().apply(func, ADRENO, True)
        space[-1].trace.apply_to_schedule(
            other := s_tir.Schedule(func, seed=3), decision_provider=lambda *_: None
        )
    assert "sample_categorical" in str(space[0].trace)
    for sch in (space[0], other):
        assert_right(func, sch.mod["main"], ADRENO, emulate=True)


def test_a_texture_keeps_what_a_kernel_does_not_write(device):
    func = parse("""
    @T.prim_func
    def main(X: T.Buffer((3, 5, 4), scope="global.texture"), Y: T.Buffer((3, 5, 4), scope="global.texture")):
        for i in T.thread_binding(2, "threadIdx.x"):
            for c in T.vectorized(4):
                Y[i, 1, c] = X[i, 2, 3 - c]
        for i in T.thread_binding(3, "threadIdx.x"):
            Y[i, 0, i] = Y[i, 1, 0] + X[0, i, i]
    """)
    assert assert_right(func, func, ADRENO).count("image2d_t") == 3


def test_a_cache_becomes_a_texture(device):
    sch = s_tir.Schedule(func := kernel_of(*KERNELS[0][1:], "global"))
    sch.cache_read(sch.get_sblock("conv"), 1, "global.texture")
    with ADRENO:
        source = assert_right(func, ApplyTargetRules()(sch.mod)["main"], ADRENO)
    assert "write_imagef" in source and "read_imagef" in source


CNN = """<ir_version: 8, opset_import: ["" : 17]>
net (float[n, 3, 17, 19] x) => (float[n, 10] y) {
  a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
  b = Relu(a)
  c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
  d = Conv <pads = [1, 1, 1, 1], group = 8> (c, w2)
  e = Add(c, d)
  f = Conv(e, w3)
  g = Concat <axis = 1> (f, c)
  h = GlobalAveragePool(g)
  i = Flatten(h)
  y = Gemm(i, w4)
}"""


@slow
def test_a_cnn_runs_from_the_command_line_and_from_an_artifact(device, tmp_path):
    model, random = onnx.parser.parse_model(CNN), np.random.default_rng(0)
    for name, shape in {
        "w1": (8, 3, 3, 3),
        "b1": 8,
        "w2": (8, 1, 3, 3),
        "w3": (12, 8, 1, 1),
        "w4": (20, 10),
    }.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.normal(0, 1, shape).astype("f4"), name)
        )
    onnx.save(model, path := tmp_path / "net.onnx")
    command = [
        Path(sys.executable).with_name("xtir"),
        "run",
        path,
        "--target",
        "adreno",
        "--size",
        "n=2",
        "--check",
    ]
    assert "passed" in subprocess.check_output(command, text=True)
    mod, x = from_onnx(path), random.normal(0, 1, (3, 3, 17, 19)).astype("f4")
    xtir.compile(mod, "adreno").export_library(tmp_path / "net.xtir")
    loaded, expected = xtir.load(tmp_path / "net.xtir"), xtir.compile(mod)(x)
    assert loaded.inspect_source().count("write_imagef") >= 5
    for given in (x, x, xtir.runtime.tensor(x, device)):
        assert result_difference(expected, np.asarray(loaded(given))) is None
    plain = xtir.compile(mod, "adreno -texture_spatial_limit=0", emulate=True)
    assert "image2d_t" not in plain.inspect_source() and result_difference(expected, plain(x)) is None


def test_a_missing_device_is_a_clear_error():
    with pytest.raises(xtir.XtirError, match="cannot use OpenCL.*emulate=True"):
        xtir.runtime.empty(4, "float32", xtir.opencl(99))
