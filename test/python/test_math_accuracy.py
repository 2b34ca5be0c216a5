"""The float32 elementary functions keep the error bounds of docs/semantics.md.

`python test_math_accuracy.py STRIDE [TARGET]` prints the largest errors over every STRIDE-th bit pattern.
"""

import math
import sys

import numpy as np
import pytest
from support import parse

import xtir
from xtir.backends.llvm.needs import needs_of, unmet_need
from xtir.target import Target

FUNCTIONS = {
    "exp": (np.exp, 1.5),
    "log": (np.log, 1.5),
    "tanh": (np.tanh, 2),
    "erf": (np.vectorize(math.erf, otypes=[float]), 2),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 3),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
    "pow": (np.power, 1),
    "expm1": (np.expm1, 3),
    "log1p": (np.log1p, 2),
    "sin": (np.sin, 3),
    "cos": (np.cos, 3),
}
"""The float64 reference of each function, and its bound in units of the last place."""
SPECIAL = np.float32(
    [
        0,
        1,
        2,
        3,
        0.5,
        1e-45,
        1.17549435e-38,
        88.72283,
        88.72284,
        103.97,
        2**24 - 1,
        3.4028235e38,
        np.inf,
        np.nan,
    ]
)
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])


def inputs(name, stride):
    x = np.arange(0, 1 << 32, stride, dtype=np.int64).astype(np.uint32).view(np.float32)
    if name != "pow":
        return [np.concatenate([x, SPECIAL])]
    # Exponents that spread the results over the whole range; whole ones for most negative bases.
    y = (np.random.default_rng(0).uniform(-152, 130, len(x)) / np.log2(abs(x))).astype(np.float32)
    y = np.where((x < 0) & (np.arange(len(x)) % 8 > 0), np.rint(y), y)
    return [
        np.concatenate([swept, grid.ravel()]) for swept, grid in zip((x, y), np.meshgrid(SPECIAL, SPECIAL))
    ]


def largest_error(name, stride, target):
    call = f"T.{name}(X[i], Y[i])" if name == "pow" else f"T.{name}(X[i])"
    kernel = xtir.compile(
        parse(f"""
        @T.prim_func
        def main(x: T.handle, y: T.handle, r: T.handle):
            n = T.int64()
            X, Y, R = T.match_buffer(x, (n,)), T.match_buffer(y, (n,)), T.match_buffer(r, (n,))
            for i in T.vectorized(n):
                R[i] = {call}
        """),
        target,
    )
    with np.errstate(all="ignore"):
        pieces = zip(*(np.array_split(operand, len(operand) // 8192) for operand in inputs(name, stride)))
        return max(error(kernel, FUNCTIONS[name][0], operands) for operands in pieces)


def error(kernel, reference, operands):
    found = np.empty_like(operands[0])
    kernel(operands[0], operands[-1], found)
    exact = reference(*(operand.astype(float) for operand in operands))
    assert np.array_equal(np.isnan(found), np.isnan(exact))
    # An infinity counts as the number after the largest.
    found, exact = (np.nan_to_num(a.astype(float)).clip(-(2.0**128), 2.0**128) for a in (found, exact))
    unit = np.ldexp(1.0, np.frexp(np.maximum(abs(exact), 2.0**-126))[1].clip(max=128) - 24)
    return (abs(found - exact) / unit).max()


@pytest.mark.parametrize("target", ["llvm", "llvm -mcpu=x86-64"], ids=["host", "without FMA"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_bound(name, target):
    if missing := unmet_need(needs_of(Target(target))):
        pytest.skip(f"this CPU lacks {missing}")
    assert largest_error(name, 10007, target) <= FUNCTIONS[name][1]


def test_one_plus_erf_is_close_and_saturates():
    kernel = xtir.compile(
        parse("""
        @T.prim_func
        def main(X: T.Buffer((40004,)), R: T.Buffer((40004,))):
            for i in T.vectorized(40004):
                R[i] = T.erf(X[i]) + 1
        """)
    )
    x = np.float32([*np.linspace(-5, 5, 40000), -np.inf, -1e30, 1e30, np.nan])
    found = np.empty_like(x)
    kernel(x, found)
    assert abs(found - 1.0 - FUNCTIONS["erf"][0](x))[:-1].max() < 3e-7
    np.testing.assert_array_equal(found[-4:], [0, 0, 2, np.nan])


if __name__ == "__main__":
    for name in FUNCTIONS:
        print(
            f"{name:8} {largest_error(name, int(sys.argv[1]), (sys.argv[2:] or ['llvm'])[0]):.2f}", flush=True
        )
