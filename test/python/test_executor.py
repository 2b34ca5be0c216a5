"""The reference executor against NumPy and Python's integers, for each scalar op and type."""

import itertools
import math
import operator

import numpy as np
import pytest
from script_support import assert_same, function_text, parse_one, results
from test_script_programs import ARGUMENTS, CASES, SIGNATURE

import xtir
from xtir.dialects.executor import batches
from xtir.dialects.executor.samples import mismatch
from xtir.dialects.kernels import scalar
from xtir.dialects.support.dtypes import DTYPES

FLOATS = [name for name, dtype in DTYPES.items() if dtype.is_float]
INTEGERS = [name for name in DTYPES if "int" in name]
COMPARISONS = {
    f"a {s} b": getattr(operator, n)
    for s, n in zip(["<", "<=", ">", ">=", "==", "!="], ["lt", "le", "gt", "ge", "eq", "ne"])
}


def samples(name):
    dtype = DTYPES[name]
    low, high = dtype.limits
    if dtype.is_float:
        values = [0, -0.0, 0.3, -0.5, 1, 1.5, 2.5, -7.75, 300, low, high, math.inf, -math.inf, math.nan]
    else:
        values = [
            v for v in dict.fromkeys([0, 1, 2, 7, -1, -7, 100, high // 2 + 1, high, low]) if low <= v <= high
        ]
    return np.array(values, dtype.numpy)


def run(expressions, name):
    """Each expression on all pairs of samples, as one loop over arrays and on a few lone scalars."""
    a, b = (np.ascontiguousarray(grid.ravel()) for grid in np.meshgrid(samples(name), samples(name)))
    signature = f'A: T.Buffer(("n",), "{name}"), B: T.Buffer(("n",), "{name}"), '
    signature += ", ".join(f'O{n}: T.Buffer(("n",), "{name}")' for n in range(len(expressions)))
    stores = "".join(f"\n  O{n}[i] = {text}" for n, text in enumerate(expressions))
    function = parse_one(function_text(signature, f"for i in range(n):\n  a = A[i]\n  b = B[i]{stores}"))
    found = results(function, [a, b, *(np.zeros_like(a) for _ in expressions)])[2:]
    few = slice(3, None, len(a) // 6 + 1)
    alone = results(function, [a[few].copy(), b[few].copy(), *(np.zeros_like(a[few]) for _ in expressions)])[
        2:
    ]
    for text, whole, part in zip(expressions, found, alone):
        np.testing.assert_allclose(
            part.astype(np.float64), whole[few].astype(np.float64), rtol=1e-14, err_msg=text
        )
    return a, b, dict(zip(expressions, found))


def truncated(a, b):
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_ops(name):
    dtype = DTYPES[name]
    bits = dtype.bits
    meanings = COMPARISONS | {
        "a + b": operator.add, "a - b": operator.sub, "a * b": operator.mul,
        "a & b": operator.and_, "a | b": operator.or_, "a ^ b": operator.xor,
        "a // b": lambda a, b: b and a // b, "a % b": lambda a, b: b and a % b,
        "T.truncdiv(a, b)": truncated, "T.truncmod(a, b)": lambda a, b: b and a - b * truncated(a, b),
        "a << b": lambda a, b: a << b if 0 <= b < bits else 0, "a >> b": lambda a, b: a >> (b if 0 <= b < bits else bits),
        "T.min(a, b)": min, "T.max(a, b)": max, "-a": lambda a, b: -a, "~a": lambda a, b: ~a, "T.abs(a)": lambda a, b: abs(a),
        "T.popcount(a)": lambda a, b: (a % 2**bits).bit_count(), "T.clz(a)": lambda a, b: bits - (a % 2**bits).bit_length(),
        "T.Select(a < b, a, b)": min, "T.if_then_else(a < b, b, a)": max,
    }  # fmt: skip
    a, b, found = run(list(meanings), name)
    for text, meaning in meanings.items():
        assert found[text].tolist() == [
            dtype.wrap(int(meaning(x, y))) for x, y in zip(a.tolist(), b.tolist())
        ], text


def test_boolean_ops():
    meanings = COMPARISONS | {"a and b": operator.and_, "a or b": operator.or_, "a ^ b": operator.xor}
    meanings |= {
        "not a": lambda a, b: ~a,
        "T.min(a, b)": operator.and_,
        "T.max(a, b)": operator.or_,
        "a * b": operator.and_,
    }
    a, b, found = run(list(meanings), "bool")
    for text, meaning in meanings.items():
        assert found[text].tolist() == meaning(a, b).tolist(), text


@pytest.mark.parametrize("name", FLOATS)
def test_float_ops(name):
    special = {
        "rsqrt": lambda a: a**-0.5 * np.where(a == 0, np.copysign(1, a), np.sqrt(np.sign(a))), "round": np.rint,
        "sigmoid": lambda a: np.exp(-np.logaddexp(0, -a)), "erf": np.vectorize(math.erf),
    }  # fmt: skip
    meanings = COMPARISONS | {
        "a + b": np.add, "a - b": np.subtract, "a * b": np.multiply, "a / b": np.divide, "-a": lambda a, b: -a,
        "T.min(a, b)": np.minimum, "T.max(a, b)": np.maximum, f"T.fma(a, T.{name}(0.5), b)": lambda a, b: a * 0.5 + b,
    }  # fmt: skip
    for function in ("pow", "atan2", "copysign", "fmod", "hypot"):
        meanings[f"T.{function}(a, b)"] = getattr(np, function)
    meanings["T.ldexp(a, -3)"] = lambda a, b: a / 8
    for function in sorted(
        {*scalar.FUNCTIONS, "isnan", "isinf", "isfinite"}
        - {"pow", "atan2", "copysign", "fmod", "fma", "ldexp"}
    ):
        unary = special.get(function) or getattr(np, function)
        meanings[f"T.{function}(a)"] = lambda a, b, unary=unary: unary(a)
    a, b, found = run([*meanings, "T.nextafter(a, b)"], name)
    rounding = {"float16": 1e-3, "bfloat16": 1e-2, "float32": 2e-7, "float64": 1e-15}[name]
    with np.errstate(all="ignore"):
        meanings["T.nextafter(a, b)"] = lambda *_: np.nextafter(a, b)
        for text, meaning in meanings.items():
            expected = meaning(a.astype(np.float64), b.astype(np.float64)).astype(a.dtype).astype(np.float64)
            tolerance = rounding if "hypot" in text else 1e-15
            np.testing.assert_allclose(found[text].astype(np.float64), expected, rtol=tolerance, err_msg=text)


@pytest.mark.parametrize("source", DTYPES)
def test_casts(source):
    def converted(value, dtype):
        if dtype.is_float or dtype.kind == "bool":
            return np.array(float(value)).astype(dtype.numpy)
        if not isinstance(value, float):
            return dtype.wrap(value)
        return 0 if math.isnan(value) else int(min(max(value, dtype.limits[0]), dtype.limits[1]))

    values = samples(source)
    signature = ", ".join(
        f'{n}: T.Buffer(({len(values)},), "{t}")' for n, t in [("A", source), *zip(DTYPES, DTYPES)]
    )
    body = f"for i in range({len(values)}):" + "".join(f"\n  {name}[i] = A[i]" for name in DTYPES)
    outputs = [np.zeros(len(values), dtype.numpy) for dtype in DTYPES.values()]
    numbers = values.astype(np.float64).tolist() if source in FLOATS else values.tolist()
    for dtype, found in zip(
        DTYPES.values(), results(parse_one(function_text(signature, body)), [values, *outputs])[1:]
    ):
        with np.errstate(all="ignore"):
            expected = np.array([converted(number, dtype) for number in numbers], dtype.numpy)
            wide = np.float64 if dtype.is_float else dtype.numpy
            np.testing.assert_array_equal(found.astype(wide), expected.astype(wide), err_msg=dtype.name)


NESTS = [
    f"for i, j in T.grid(4, 8):\n  if {guard}:\n    M[{place}] = {value}"
    for place, value, guard in itertools.product(
        ["i, j", "0, j", "i, j // 2", "(i + j) % 4, j", "i, P[j] // 2"],
        ["M[i, j] * 2 + i", "M[3 - i, 7 - j] + 1", "T.if_then_else(j > 0, A[j - 1], M[0, j])"],
        ["A[j] > i"],
    )
]


@pytest.mark.parametrize(
    "body", NESTS + [CASES[name][0] for name in ("reduction", "argmax", "elif", "predicate")]
)
def test_running_a_nest_at_once_equals_running_it_in_order(body, monkeypatch):
    function = parse_one(function_text(SIGNATURE, body))
    together = results(function, ARGUMENTS)
    monkeypatch.setattr(batches, "plan", lambda loop: None)
    assert_same(together, results(function, ARGUMENTS))


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (
            "for i in range(8):\n  O[i] = A[P[i] + 1]",
            xtir.BoundsError,
            r":4:\d+: index 8 is out of bounds for axis 0 of A, of size 8",
        ),
        ("M[0, -1] = 0", xtir.BoundsError, "index -1 is out of bounds for axis 1 of M"),
        ("O[6:10] = 0", xtir.BoundsError, "index 8 is out of bounds"),
        ('T.check_index(n, 5, "the table")', xtir.BoundsError, "index 5 is out of bounds for the table"),
        ('assert n < 0, "n is negative"', xtir.ExecutionError, ":3:5: n is negative"),
    ],
)
def test_a_failure_names_its_place(body, error, message):
    with pytest.raises(error, match=message):
        results(parse_one(function_text(SIGNATURE, body)), ARGUMENTS)


def test_execute_takes_one_function():
    with pytest.raises(xtir.XtirError, match="execute takes one function"):
        xtir.execute(xtir.IRModule())


@pytest.mark.parametrize(
    ("found", "message"),
    [([1, math.nan, math.inf], None), ([1.00001, math.nan, math.inf], None), ([1.01, math.nan, math.inf], "A[0]"),
     ([1, 0, math.inf], "A[1]"), ([1, math.nan, -math.inf], "A[2]"), ([math.nan, math.nan, math.inf], "A[0]")],
)  # fmt: skip
def test_mismatch_allows_rounding_only(found, message):
    function = parse_one(function_text("A: T.Buffer((3,))", "pass"))
    verdict = mismatch(function.op, [np.float32([1, math.nan, math.inf])], [np.float32(found)])
    assert (verdict and verdict[:4]) == message
