"""A call's arguments are checked, and each refusal names the argument."""

import re

import numpy as np
import pytest
from script_support import function_text, parse_one

import xtir

FUNCTION = parse_one(
    function_text(
        'A: T.Buffer(("n", 4)), B: T.Buffer(("n", 4)), O: T.Buffer(("n * 2 + 1",)), k: T.int8, x: T.float32',
        "O[0] = n * 100 + k + x",
    )
)


def zeros(*shape):
    return np.zeros(shape, np.float32)


def call(**changes):
    arguments = {"A": zeros(3, 4), "B": zeros(3, 4), "O": zeros(7), "k": 1, "x": 0.5} | changes
    xtir.execute(FUNCTION, *arguments.values())
    return arguments["O"]


class Foreign:
    """A tensor of another library."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


SHARED = zeros(20)
REFUSALS = [
    ({"extra": 1}, "main takes 5 arguments (A, B, O, k, x), not 6"),
    ({"A": [[0.0] * 4] * 3}, "argument A of main must be a NumPy array or a DLPack tensor, not list"),
    ({"B": np.zeros((3, 4))}, "argument B of main must have dtype float32, but has dtype float64"),
    ({"B": np.zeros((3, 4), ">f4")}, "argument B of main must have dtype float32"),
    ({"A": zeros(12)}, "argument A of main must have shape (n, 4), but has shape (12,)"),
    ({"A": zeros(3, 5)}, "argument A of main must have shape (n, 4), but has shape (3, 5)"),
    (
        {"B": zeros(2, 4)},
        "argument B of main must have shape (n, 4), but has shape (2, 4); n is 3, from axis 0 of A",
    ),
    ({"O": zeros(8)}, "argument O of main must have shape (n * 2 + 1)"),
    ({"B": zeros(4, 3).T}, "argument B of main must be contiguous"),
    (
        {"O": np.frombuffer(bytes(28), np.float32)},
        "argument O of main is written, but the array is read-only",
    ),
    (
        {"B": SHARED[:12].reshape(3, 4), "O": SHARED[11:18]},
        "argument O of main is written, and overlaps argument B",
    ),
    ({"k": 1.0}, "argument k of main must be a scalar of type int8, not float"),
    ({"k": 128}, "argument k of main does not fit in int8"),
    ({"x": zeros(2)}, "argument x of main must be a scalar of type float32, not ndarray"),
]


@pytest.mark.parametrize(("changes", "message"), REFUSALS)
def test_a_wrong_argument_is_named(changes, message):
    with pytest.raises(xtir.ArgumentError, match=re.escape(message)):
        call(**changes)


def test_what_is_allowed():
    constant = np.frombuffer(bytes(48), np.float32).reshape(3, 4)
    assert call(A=constant, B=constant, k=np.int64(-2), x=np.array(3))[0] == 301
    assert call(B=SHARED[:12].reshape(3, 4), O=SHARED[12:19])[0] == 301.5
    assert call(A=zeros(0, 4), B=zeros(0, 4), O=zeros(1))[0] == 1.5
    assert call(A=Foreign(zeros(3, 4)))[0] == 301.5


def test_a_size_is_solved_from_an_expression():
    function = parse_one(function_text('A: T.Buffer(("n * 4 + 2",))', "A[0] = n"))
    xtir.execute(function, array := zeros(14))
    assert array[0] == 3
    with pytest.raises(xtir.ArgumentError, match="argument A of main must have shape"):
        xtir.execute(function, zeros(15))


def test_a_size_that_no_shape_determines_is_refused():
    with pytest.raises(
        xtir.XtirError, match="cannot be found from the shapes of the arguments; pass it as a scalar"
    ):
        xtir.execute(parse_one(function_text('A: T.Buffer(("n * m",))', "A[0] = n")), zeros(4))


def test_a_32_bit_size_takes_no_larger_scalar():
    function = parse_one(function_text("n: T.int32, A: T.Buffer((n,))", "pass"))
    with pytest.raises(xtir.ArgumentError, match="argument n of main does not fit in int32"):
        xtir.execute(function, 2**31, zeros(4))
    with pytest.raises(xtir.ArgumentError, match="argument A of main .* n is 5"):
        xtir.execute(function, 5, zeros(4))
