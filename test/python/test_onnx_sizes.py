"""Imported models are right for every value of their symbolic sizes, or the call is refused."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.numpy_helper import from_array
from support import sample

import xtir
from xtir.dialects.index.expr import const, count_calls
from xtir.dialects.relax.sizes import symbol
from xtir.relax.frontend.onnx import from_onnx

END = 2**63 - 1


def model(inputs, body, opset=19, **constants):
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    proto = onnx.parser.parse_model(f"{header} net ({inputs}) => (y) {{ {body} }}")
    for name, value in constants.items():
        array = np.asarray(value)
        proto.graph.initializer.append(
            from_array(array.astype("f4") if array.dtype == float else array, name)
        )
    return proto


def compiled(*arguments, **constants):
    return xtir.compile(from_onnx(model(*arguments, **constants)))["main"]


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def extent(module, n):
    return module["main"].op.result_type.shape[0].substitute({symbol("n"): const(n)})


LINKS = {
    "both ends": ("Y = Slice(X, one, back)", lambda x: x[1:-1]),
    "backward": ("Y = Slice(X, back, zero, zero, back)", lambda x: x[:0:-1]),
    "every other": ("Y = Slice(X, zero, end, zero, two)", lambda x: x[::2]),
    "window": ("aY = Slice(X, one, wide) Y = Slice(aY, far, end)", lambda x: x[1:100][-90:]),
    "to a size": ("sY = Shape(X) eY = Sub(sY, one) Y = Slice(X, zero, eY)", lambda x: x[: len(x) - 1]),
    "second half": ("sY = Shape(X) hY = Div(sY, two) Y = Slice(X, hY, sY)", lambda x: x[len(x) // 2 :]),
    "roll": (
        "aY = Slice(X, one, end) bY = Slice(X, zero, one) Y = Concat<axis = 0>(aY, bY)",
        lambda x: np.roll(x, -1),
    ),
}


def chain(link, length):
    body = " ".join(link.replace("X", f"x{n}").replace("Y", f"x{n + 1}") for n in range(length))
    constants = {"zero": [0], "one": [1], "two": [2], "back": [-1], "end": [END], "wide": [100], "far": [-90]}
    return from_onnx(model("float[n] x0", f"{body} y = Neg(x{length})", **constants))


@pytest.mark.parametrize("name", LINKS)
def test_the_size_after_a_chain_of_slices_stays_short(name):
    (size,) = chain(LINKS[name][0], 30)["main"].op.result_type.shape
    assert count_calls(size) <= 3


@pytest.mark.parametrize("name", sample(LINKS, 3))
def test_a_chain_of_slices(name):
    link, in_numpy = LINKS[name]
    function = xtir.compile(chain(link, 6))["main"]
    for n in (0, 1, 2, 7, 13, 131):
        expected = ramp(n)
        for _ in range(6):
            expected = in_numpy(expected)
        np.testing.assert_array_equal(function(ramp(n)), -expected, strict=True)


@pytest.mark.parametrize("size", ["n", "4"])
@pytest.mark.parametrize("start", [-6, -END])
def test_a_backward_slice_from_before_the_axis_takes_the_first_element(size, start):
    module = from_onnx(
        model(f"float[{size}] x", "y = Slice(x, a, b, c, d)", a=[start], b=[-END], c=[0], d=[-1])
    )
    assert xtir.execute(module, ramp(4) + 1).tolist() == [1]


def test_a_bound_beyond_32_bits_is_not_the_end():
    module = from_onnx(model("uint8[n] x", "y = Slice(x, a, b)", a=[0], b=[2**31 + 5]))
    assert extent(module, 2**32) == 2**31 + 5


@pytest.mark.parametrize("divisor", [2, -2, -3])
def test_sizes_divide_toward_zero(divisor):
    body = "s = Shape(x) d = Sub(four, s) q = Div(d, k) y = Slice(x, q, end)"
    module = from_onnx(model("float[n] x", body, four=[4], k=[divisor], end=[END]))
    for n in range(10):
        assert xtir.execute(module, ramp(n)).tolist() == ramp(n)[int((4 - n) / divisor) :].tolist()


@pytest.mark.parametrize("scale", sample([1.05, 0.6, 0.9, 1.3, 1 / 3, 0.7071, 2.1, 1.9999999, 0.013], 5))
def test_the_extent_of_a_resize_is_a_float32_product(scale):
    function = compiled("float[n] x", "y = Resize(x, , s)", s=[scale])
    for n in [*range(130), *range(130, 200_000, 1970)]:
        assert len(function(ramp(n))) == int(np.float32(n) * np.float32(scale))


def test_a_resize_by_a_rounded_scale():
    function = compiled("float[n] x", "y = Resize(x, , s)", s=[1.05])
    assert [len(function(ramp(n))) for n in (0, 20, 60)] == [0, 21, 62]
    assert len(function(ramp(1 << 20))) == int(np.float32(1 << 20) * np.float32(1.05))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (10, "y = Resize(x, s)"),
        (19, 'y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , s)'),
        (19, 'y = Resize<coordinate_transformation_mode = "half_pixel_symmetric">(x, , s)'),
    ],
)
def test_nearest_elements_are_those_of_onnxruntime(opset, body):
    proto = model("float[h, w] x", body, opset, s=[1.5, 0.6])
    session = pytest.importorskip("onnxruntime").InferenceSession(proto.SerializeToString())
    x = ramp(5, 100)
    np.testing.assert_array_equal(xtir.compile(from_onnx(proto))(x), session.run(None, {"x": x})[0])


@pytest.mark.parametrize(("dtype", "base"), [("int32", 2**30 + 1), ("int64", 2**40 + 1), ("uint8", 240)])
def test_integers_are_interpolated_with_all_their_digits(dtype, base):
    body = 'y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , , s)'
    function = compiled(f"{dtype}[n] x", body, s=[13])
    assert function(np.array([0, 4, 8, 12], dtype) + base).tolist() == list(range(base, base + 13))
    assert function(np.full(6, base, dtype)).tolist() == [base] * 13


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_tap_of_weight_zero_spreads_nothing(mode):
    options = f'mode = "{mode}", coordinate_transformation_mode = "asymmetric", cubic_coeff_a = -0.6'
    function = compiled("float[n] x", f"y = Resize<{options}>(x, , s)", s=[2.0])
    x = np.array([1, np.inf, -0.0, np.nan, 2], "float32")
    assert repr(function(x)[::2].tolist()) == repr(x.tolist())


def test_an_axis_that_turns_out_to_keep_its_extent_is_copied():
    function = compiled("float[n] x", 'y = Resize<mode = "linear">(x, , , s)', s=[3])
    assert function(np.array([1, np.inf, 2], "float32")).tolist() == [1, np.inf, 2]


@pytest.mark.parametrize(
    ("body", "usual", "other"),
    [
        ("y = Squeeze(x)", (3, 2), (1, 2)),
        ("s = Squeeze(x) y = Shape(s)", (0, 2), (2, 1)),
        ("t = Transpose(x) s = Add(x, t) y = Shape(s)", (2, 2), (1, 4)),
        (
            "s = Shape(x) f = Cast<to = 1>(s) i = Cast<to = 7>(f) y = ConstantOfShape(i)",
            (2**24, 0),
            (2**24 + 1, 0),
        ),
        (
            "s = Shape(x) f = Cast<to = 6>(s) i = Cast<to = 7>(f) y = ConstantOfShape(i)",
            (2**31 - 1, 0),
            (2**32, 0),
        ),
    ],
)
def test_sizes_that_change_the_meaning(body, usual, other):
    function = compiled("float[n, m] x", body)
    for shape in (usual, other):
        fixed = from_onnx(model("float[n, m] x", body), {"x": shape})
        np.testing.assert_array_equal(function(ramp(*shape)), xtir.execute(fixed, ramp(*shape)), strict=True)


def test_the_largest_of_nothing_is_refused():
    with pytest.raises(xtir.ExecutionError, match="is empty on axis 0"):
        compiled("float[n, m] x", "y = ArgMax(x)")(ramp(0, 2))


@pytest.mark.parametrize(
    ("body", "right"),
    [
        ("q = Div(f, k) p = Mul(q, k)", lambda n, k: n / k * k),
        ("q = Div(f, k) c = Concat<axis = 0>(q, k) p = ReduceProd(c)", lambda n, k: n / k * k),
        ("p = Sqrt(f)", lambda n, k: np.sqrt(n)),
    ],
)
def test_a_shape_that_is_no_polynomial_is_computed_by_the_call(body, right):
    """In float32, 2 / 41 * 41 is less than 2."""
    body = f"s = Shape(x) f = Cast<to = 1>(s) {body} i = Cast<to = 7>(p) y = ConstantOfShape(i)"
    function = compiled("float[n] x", body, k=[41.0])
    for n in (0, 2, 8, 9, 41):
        assert len(function(ramp(n))) == int(right(np.float32(n), np.float32(41)))
    assert not function.kept


def test_a_pad_of_negative_zero():
    function = compiled("float[n] x", "y = Pad(x, pads, value)", pads=[1, 0], value=-0.0)
    assert np.signbit(function(ramp(1))).tolist() == [True, False]
