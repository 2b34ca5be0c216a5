"""The types of 8 bits and fewer, which are stored, moved and converted."""

import ml_dtypes
import numpy as np
import onnx
import onnx_cases
import pytest
from onnx.reference import ReferenceEvaluator
from relax_cases import function
from support import sample

import xtir
from xtir.dialects.support.dtypes import STORED
from xtir.dialects.support.errors import XtirError
from xtir.importers.onnx.node import DTYPES
from xtir.relax.frontend.onnx import from_onnx
from xtir.script import from_source
from xtir.script.ir_builder import relax as R
from xtir.tools.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
POWERS = "float8_e8m0fnu"


def every(name):
    return np.arange(1 << STORED[name].bits, dtype="uint8").view(STORED[name].numpy)


def engines(func):
    yield lambda *arguments: xtir.execute(func, *arguments)
    yield xtir.compile(func)
    yield xtir.compile(func, "cuda", emulate=True)


def assert_same(found, expected):
    for got, want in zip(found, expected, strict=True):
        got = np.asarray(got)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.name in STORED:
            got, want = got.view("uint8"), want.view("uint8")
        np.testing.assert_array_equal(got, want)


def hard_floats(name):
    """Each value, each tie between two, the floats next to those, and the extremes."""
    values = np.unique(every(name).astype("float64"))
    values = values[np.isfinite(values)]
    ties = [(values[1:] + values[:-1]) / 2, values[-1] * np.linspace(1, 1.5, 65), values[:1] - 1]
    marks = np.concatenate([values, *ties, [1e-45, 3e38, np.inf]]).astype("float32")
    near = np.concatenate([marks, np.nextafter(marks, np.inf), np.nextafter(marks, -np.inf), [np.nan]])
    return np.concatenate([near, -near]).astype("float32")


@pytest.mark.parametrize("name", sample(sorted(set(STORED) - {POWERS}), 3))
def test_conversions_are_those_of_ml_dtypes(name):
    def body(codes, floats, integers):
        widened = codes.astype("float32"), codes.astype("float16")
        narrowed = floats.astype(name), floats.astype("float64").astype(name), integers.astype(name)
        return *widened, *narrowed, R.narrow(floats, name)

    dtype = STORED[name].numpy
    info = ml_dtypes.iinfo(dtype) if "int" in name else ml_dtypes.finfo(dtype)
    codes, floats, integers = every(name), hard_floats(name), np.arange(-600, 600, dtype="int32")
    narrowed = floats.astype(dtype)
    if "int" in name:  # versions of ml_dtypes differ on these
        narrowed[~((floats > info.min - 1) & (floats < info.max + 1))] = 0
    saturated = floats.clip(float(info.min), float(info.max)).astype(dtype)
    widened = codes.astype("float32")
    expected = widened, widened.astype("float16"), narrowed, narrowed, integers.astype(dtype), saturated
    for engine in engines(function(body, [f"{name} k", "f m", "i n"])):
        assert_same(engine(codes, floats, integers), expected)


def test_powers_of_two():
    def body(codes, x):
        modes = [R.narrow(x, POWERS, True, mode) for mode in ("up", "down", "nearest")]
        return codes.astype("float32"), *modes, R.narrow(x, POWERS, False, "nearest")

    x = np.array(
        [0, 2.0**-128, 2.0**-127, 1.25 * 2.0**-127, 1, 1.25, 1.5, 2.0**127, 3e38, np.inf, np.nan], "f"
    )
    codes = [
        [0, 0, 0, 1, 127, 128, 128, 254, 254, 254, 255],
        [0, 0, 0, 0, 127, 127, 127, 254, 254, 254, 255],
        [0, 0, 0, 0, 127, 127, 128, 254, 254, 254, 255],
        [255, 255, 0, 0, 127, 127, 128, 254, 255, 255, 255],
    ]
    expected = every(POWERS).astype("float32"), *np.array(codes, "uint8").view(STORED[POWERS].numpy)
    for engine in engines(function(body, [f"{POWERS} m", "f n"])):
        assert_same(engine(every(POWERS), x), expected)


@pytest.mark.parametrize("name", sample(["float8_e5m2", "int4"], 1))
def test_moves_keep_every_code(name, tmp_path):
    table = every(name)[:4]

    def body(x, is_kept):
        turned = R.permute_dims(R.concat([x, R.flip(x, 0)], 1))
        return x, turned, R.where(is_kept, x, R.const(table)), R.nn.pad(x, [0, 0, 1, 0], pad_value=-2.0)

    func = function(body, [f"{name} n 4", "b 4"])
    xtir.ir.assert_structural_equal(from_source(func.script()), func)
    again = xtir.IRModule.from_op(xtir.ir.parse_mlir(str(xtir.IRModule.from_expr(func).op)))
    xtir.ir.assert_structural_equal(again["main"], func)
    xtir.compile(func).export_library(tmp_path / "moves.xtir")
    is_kept = np.array([True, False, True, True])
    for engine in (*engines(func), xtir.load(tmp_path / "moves.xtir")):
        for x in (every(name).reshape(-1, 4), every(name)[:0].reshape(0, 4)):
            padded = np.concatenate([np.full((len(x), 1), -2).astype(x.dtype), x], 1)
            expected = x, np.concatenate([x, x[::-1]], 1).T, np.where(is_kept, x, table), padded
            assert_same(engine(x, is_kept), expected)


@pytest.mark.parametrize(
    "body",
    [
        lambda x: x + x,
        lambda x: R.equal(x, x),
        lambda x: R.maximum(x, x),
        lambda x: R.max(x),
        lambda x: R.argmax(x),
        lambda x: R.sort(x),
        lambda x: R.matmul(x, x, "float32"),
        lambda x: R.demote(x, "float32"),
        lambda x: R.arange(4, dtype="int4"),
    ],
)
def test_arithmetic_is_refused(body):
    with pytest.raises(XtirError, match="int4 is only stored, moved and converted; cast it to a wider type"):
        function(body, ["int4 4"])


def test_a_bitcast_keeps_the_code():
    codes = every("float4_e2m1fn")
    func = function(lambda x: R.bitcast(x, "int4"), ["float4_e2m1fn n"])
    assert_same([xtir.compile(func)(codes)], [codes.view(ml_dtypes.int4)])
    with pytest.raises(XtirError, match="int4 and uint8 differ in size"):
        function(lambda x: R.bitcast(x, "uint8"), ["int4 n"])


def test_a_kernel_cannot_hold_one():
    with pytest.raises(XtirError, match="only Relax tensors hold int4"):
        from_source('@T.prim_func\ndef f(A: T.Buffer((4,), "int4")):\n    A[0] = A[1]')


def test_8_bit_floats_pass_through_dlpack():
    x = every("float8_e4m3fn")
    flip = xtir.compile(function(lambda x: R.flip(x, 0), ["float8_e4m3fn n"]))

    class Foreign:
        __dlpack__ = flip(x).__dlpack__
        __dlpack_device__ = flip(x).__dlpack_device__

    assert_same([flip(Foreign())], [x])


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["" : 25]>\n{text}')


def test_the_command_runs_a_model(tmp_path):
    model = parse("g (int4[n] x) => (float8e4m3fn[n] y) { y = Cast<to = 17>(x) }")
    onnx.save(model, path := str(tmp_path / "cast.onnx"))
    np.savez(tmp_path / "given.npz", x=every("int4"))
    assert not main(["run", path, "--inputs", str(tmp_path / "given.npz"), "--check"])


WEIGHTS = [("int4", 0, 32), ("uint2", 1, 0), ("uint4", 0, 0), ("int2", 1, 16)]


@pytest.mark.parametrize(("name", "axis", "block_size"), sample(WEIGHTS, 2))
def test_large_weights_stay_packed(name, axis, block_size, tmp_path):
    model = parse(f"""g (float[n, 1001] x) => (float[n, 1000] y) {{
        floats = DequantizeLinear<axis = {axis}, block_size = {block_size}>(w, scale, zero)
        y = MatMul(x, floats) }}""")
    random = np.random.default_rng(0)
    shape = [1001, 1000]
    steps = [shape[axis]]
    if block_size:
        steps = [-(-extent // block_size) if n == axis else extent for n, extent in enumerate(shape)]
    arrays = {
        "w": random.choice(every(name), shape),
        "scale": random.integers(1, 4, steps).astype("float32"),
        "zero": random.choice(every(name), steps),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, key) for key, array in arrays.items())
    x = random.integers(-2, 3, (3, 1001)).astype("float32")
    compiled = xtir.compile(from_onnx(model))
    assert_same([compiled(x)], ReferenceEvaluator(model).run(None, {"x": x}))
    compiled.export_library(tmp_path / "packed.xtir")
    needed = arrays["w"].size * STORED[name].bits // 8 + 2 * arrays["scale"].nbytes
    assert (tmp_path / "packed.xtir").stat().st_size < needed + 100_000


def test_node_tests_give_the_same_bits():
    def has_stored(case):
        infos = [*case.model.graph.input, *case.model.graph.output]
        return any(DTYPES.get(info.type.tensor_type.elem_type) in STORED for info in infos)

    for case in sample([case for case in onnx_cases.cases().values() if has_stored(case)], 3):
        inputs, expected = (list(map(onnx_cases._array, values)) for values in case.data_sets[0])
        for engine in engines(from_onnx(case.model)["main"]):
            assert_same([engine(*inputs)], expected)
