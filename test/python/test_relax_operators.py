"""Each operator gives NumPy's values in the reference executor and compiled, and survives as text."""

import numpy as np
import pytest
from relax_cases import CASES, SIZES, arrays, function

import xtir
from xtir.dialects import relax
from xtir.script import from_source
from xtir.script import relax as R


def assert_close(found, expected):
    for got, want in zip(*(x if isinstance(x, tuple) else (x,) for x in (found, expected)), strict=True):
        tolerance = {"float16": 2e-3, "float64": 1e-12}.get(got.dtype.name, 3e-5)
        assert got.shape == np.shape(want)
        np.testing.assert_allclose(got.astype("float64"), np.asarray(want, "float64"), tolerance, tolerance)


def test_every_operator_has_a_case():
    assert {name.split()[0] for name in CASES} == set(relax.OPERATORS)


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    specs, body, numpy = CASES[name]
    operands = list(arrays(specs))
    expected = numpy(*(x.astype("float64") if x.dtype.kind == "f" else x for x in operands))
    symbolic, static = function(body, specs), function(body, specs, SIZES)
    assert_close(xtir.execute(symbolic, *operands), expected)
    for func in (symbolic, static):
        assert_close(xtir.compile(func)(*operands), expected)
    xtir.ir.assert_structural_equal(from_source(symbolic.script()), symbolic)
    again = xtir.IRModule.from_op(xtir.ir.parse_mlir(str(xtir.IRModule.from_expr(symbolic).op)))
    xtir.ir.assert_structural_equal(again["main"], symbolic)


@pytest.mark.parametrize(
    ("specs", "body", "expected"),
    [
        (["f m n"], lambda x: R.sum(x, 1), np.zeros(7)),
        (["f m n"], lambda x: R.max(x, 1) + 1, np.full(7, -np.inf)),
        (["f m n"], lambda x: R.mean(x), np.nan),
        (["f m n", "f n 40"], lambda x, y: R.matmul(x, y) + 1, np.ones((7, 40))),
        (["f m n"], R.nn.softmax, np.zeros((7, 0))),
        (["f n 2", "f 3 2"], lambda x, y: R.concat([x, R.ones_like(y)]), np.ones((3, 2))),
    ],
)
@pytest.mark.parametrize("static", [False, True])
def test_an_empty_axis(specs, body, expected, static):
    sizes = {"m": 7, "n": 0}
    func, operands = function(body, specs, sizes if static else None), list(arrays(specs, sizes))
    assert_close(xtir.compile(func)(*operands), expected)
    assert_close(xtir.execute(func, *operands), expected)


def test_a_large_unsigned_index_does_not_count_from_the_end():
    func = function(lambda x, i: R.take(x, i.astype("uint64")), ["f 3", "k 1"])
    with pytest.raises(xtir.BoundsError):
        xtir.compile(func)(np.zeros(3, "float32"), np.array([-1]))


def test_an_index_into_a_constant_of_one_element_is_checked():
    func = function(lambda i: R.take(R.const([1.0]), i), ["k 1"])
    with pytest.raises(xtir.BoundsError):
        xtir.compile(func)(np.array([1]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_constants_that_compare_equal_are_not_confused(dtype):
    """Each zero and the NaN survive as options, operands and arrays, through text and merging alike."""
    numbers = [0.0, -0.0, np.nan]

    def uses(x, number):
        return [
            R.nn.pad(x, [1, -1], pad_value=number),
            R.full([1], number, dtype),
            R.nn.leakyrelu(-x, number),
            x * number,
            x * R.const([number] * 2, dtype),
        ]

    def body(x):
        return R.concat([use for number in numbers for use in uses(x.astype(dtype), number)]).astype(
            "float64"
        )

    func = function(body, ["f 2"])
    expected = [value for zero in numbers for value in (zero, 1, zero, -zero, -zero, zero, zero, zero, zero)]
    parsed = xtir.IRModule.from_op(xtir.ir.parse_mlir(str(xtir.IRModule.from_expr(func).op)))
    for program in (func, from_source(func.script()), parsed):
        found = xtir.compile(program)(np.ones(2, "float32"))
        assert repr(found.tolist()) == repr(list(map(float, expected)))


def test_numbers_and_sizes_take_the_dtype_beside_them():
    func = function(
        lambda x, y: (2 - x / x.ty.shape[0], y * np.int64(100), R.where(y > 2, 1.5, 0)), ["h n", "u n"]
    )
    x, y = arrays(["h n", "u n"])
    found = xtir.compile(func)(x, y)
    assert [a.dtype.name for a in found] == ["float16", "uint8", "float32"]
    assert_close(found, (2 - x / 5, y * np.uint8(100), np.where(y > 2, 1.5, 0)))


@pytest.mark.parametrize(
    ("specs", "body", "message"),
    [
        (["f 3", "f 4"], R.add, r"R.add: x1, of shape \(3\), and x2, of shape \(4\), do not broadcast"),
        (["f 3", "i 3"], R.add, "x1 is float32, but x2 is int32; convert one with R.astype"),
        (["f n 3", "f 4 2"], R.matmul, r"x1, of shape \(n, 3\), and x2, of shape \(4, 2\), differ"),
        (["f n", "f n"], lambda x, y: R.nn.pad(x, [1, 1]) + R.nn.pad(y, [1, 2]), "do not broadcast"),
        (["i 3"], lambda x: x * 0.5, "x2: 0.5 is not a value of int32"),
        (["u 3"], lambda x: x + 300, "300 is not a value of uint8"),
        (["i 3"], R.exp, "x must hold floats, but is int32"),
        (["f 3"], lambda x: R.sum(x, 1), r"x, of shape \(3\), has no axis 1"),
        (["f 3"], lambda x: R.sum(x, axes=0), "unexpected keyword argument 'axes'"),
        (["f 3"], lambda x: R.sum(x, "0"), "axis must be integers"),
        (["f 3"], lambda x: R.reshape(x, (2, 2)), "does not have the elements"),
        (["f 3"], lambda x: R.reshape(x, ("q",)), "the size q has no value"),
        (["f 3"], lambda x: R.exp((x, x)), "x must be a tensor, but is a tuple of 2"),
        (["f 3"], lambda x: R.zeros((1 << 40, 1 << 40), "int8"), "too large"),
        (["f 1 3 8 8", "f 4 2 3 3"], R.nn.conv2d, r"data, of shape \(1, 3, 8, 8\), must have 2 channels"),
        (["f 1 3 2 2"], lambda x: R.nn.max_pool2d(x, 3), "smaller than the window"),
        (
            ["f 2 3", "f 2 4"],
            lambda *x: R.concat(x),
            r"tensors\[1\], of shape \(2, 4\), must have shape \(2, 3\)",
        ),
    ],
)
def test_an_error_names_the_operand(specs, body, message):
    with pytest.raises(xtir.ScriptError, match=message):
        function(body, specs)


@pytest.mark.parametrize(
    ("specs", "body", "error", "message"),
    [
        (["f n", "f m"], R.add, xtir.ExecutionError, r"x2, of shape \(m\), do not broadcast"),
        (["f n m"], lambda x: R.reshape(x, (-1, 2)), xtir.ExecutionError, "does not have the elements"),
        (["f n"], lambda x: R.squeeze(x, 0), xtir.ExecutionError, "n must equal 1"),
        (["f 1 1 n"], lambda x: R.sum(R.nn.max_pool1d(x, 9)), xtir.ExecutionError, "negative"),
        (["f 2", "i m"], R.take, xtir.BoundsError, "index -?[2357] is out of bounds for axis 0 of x"),
    ],
)
def test_what_only_a_call_can_check(specs, body, error, message):
    func = function(body, specs)
    for call in (xtir.compile(func), lambda *x: xtir.execute(func, *x)):
        with pytest.raises(error, match=message):
            call(*arrays(specs))
