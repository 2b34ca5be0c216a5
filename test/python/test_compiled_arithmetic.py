"""Every operator and cast, compiled as scalars and as vectors, gives the executor's values on edge cases."""

import numpy as np
import pytest
from support import parse

import xtir
from xtir.backends.llvm.needs import needs_of, unmet_need
from xtir.dialects.support import dtypes
from xtir.target import Target

ORDER = ["T.min(a, b)", "T.max(a, b)", "T.Select(a < b, a, b)", "T.if_then_else(a >= b, a, b)"]
COMPARISONS = [f"a {symbol} b" for symbol in ("<", "<=", ">", ">=", "==", "!=")]
BITWISE = ["a & b", "a | b", "a ^ b", "~a"]
ARITHMETIC = ["a + b", "a - b", "a * b", "-a", "T.abs(a)", "T.max(a, 3)", "T.min(3, a)"]
INTEGER = [
    *("a // b", "a % b", "T.truncdiv(a, b)", "T.truncmod(a, b)", "a // 7", "a % 7", "a // 4", "a % 4"),
    *("a << b", "a >> b", "a << 3", "a >> 3", "T.popcount(a)", "T.clz(a)"),
]
SIGNED = ["a // -1", "a % -1", "a // -3", "a % -3", "T.truncdiv(a, -1)", "T.truncmod(a, -3)"]
FLOAT = [
    *("a / b", "T.sqrt(a)", "T.floor(a)", "T.ceil(a)", "T.trunc(a)", "T.round(a)", "T.copysign(a, b)"),
    *("T.pow(a, 2)", "T.pow(a, -1)"),
]
LIBRARY = "exp exp2 expm1 log log2 log10 log1p rsqrt cbrt erf tanh sigmoid sin cos tan sinh cosh asin acos atan asinh acosh atanh"
FLOATS = [name for name, dtype in dtypes.DTYPES.items() if dtype.is_float]


def edge_values(dtype):
    if dtype.kind == "bool":
        return np.array([False, True])
    low, high = dtype.limits
    if dtype.is_float:
        values = [0.0, 0.5, 1, 1.5, 2.5, 0.1, 3, 127.9, 128, 255.5, 256, 2049, 65519, 65520, 2.0**31, 2.0**32]
        values += [
            2.0**63,
            2.0**64,
            6e-8,
            2.9e-8,
            1e-40,
            1e-310,
            1 + 2**-8 + 2**-30,
            1 + 2**-11 + 2**-40,
            high,
            np.inf,
        ]
        with np.errstate(over="ignore"):
            return np.array([*values, *(-value for value in values), np.nan]).astype(dtype.numpy)
    values = [
        0,
        1,
        2,
        3,
        7,
        -1,
        -2,
        -7,
        100,
        2049,
        65520,
        2**24 + 1,
        2**53 + 2**29 + 1,
        dtype.bits - 1,
        dtype.bits,
    ]
    return np.array(
        [dtype.wrap(v) for v in (*values, low, low + 1, high, high - 1, high // 2 + 1)], dtype.numpy
    )


def results(dtype, cases, target, compile=xtir.compile, rows="range({})"):
    """For each `(expression, type)`: its name, and the executor's, the scalar and the vector results."""
    a, b = (grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype)))
    buffers = [("A", dtype), ("B", dtype), *((f"R{n}", type) for n, (_, type) in enumerate(cases))]
    head = ", ".join(f'{name}: T.Buffer(({len(a)},), "{type}")' for name, type in buffers)
    body = "".join(f"            R{n}[i * 8 + j] = {text}\n" for n, (text, _) in enumerate(cases))
    body = f"            a: T.let = A[i * 8 + j]\n            b: T.let = B[i * 8 + j]\n{body}"
    padded = -len(a) % 8
    head = head.replace(f"({len(a)},)", f"({len(a) + padded},)")
    a, b = np.pad(a, (0, padded), "edge"), np.pad(b, (0, padded), "edge")
    funcs = {
        kind: parse(
            f"@T.prim_func\ndef main({head}):\n    for i in {rows.format(len(a) // 8)}:\n        for j in T.{kind}(8):\n{body}"
        )
        for kind in ("serial", "vectorized")
    }
    compiled = compile(xtir.IRModule(funcs), target)
    runs = []
    for run in (lambda *arrays: xtir.execute(funcs["serial"], *arrays), *(compiled[kind] for kind in funcs)):
        runs.append([np.zeros(len(a), dtypes.named(type).numpy) for _, type in cases])
        run(a, b, *runs[-1])
    return a, b, zip((text for text, _ in cases), *runs)


def cases_of(dtype):
    if dtype.kind == "bool":
        same = BITWISE + ORDER + ["a and b", "a or b", "not a"]
    else:
        same = (
            ARITHMETIC
            + ORDER
            + (FLOAT if dtype.is_float else BITWISE + INTEGER + SIGNED * (dtype.kind == "int"))
        )
    tests = COMPARISONS + ["T.isnan(a)", "T.isinf(a)", "T.isfinite(a)"] * dtype.is_float
    cases = [(text, dtype.name) for text in same] + [(text, "bool") for text in tests]
    return cases + [(f'T.Cast("{name}", a)', name) for name in dtypes.DTYPES]


OLDER = [
    (cpu, name) for cpu in ("x86-64", "haswell") for name in ("float16", "bfloat16", "float64", "uint64")
]


@pytest.mark.parametrize(("cpu", "name"), [(None, name) for name in dtypes.DTYPES] + OLDER)
def test_operators_and_casts_are_exact(cpu, name):
    target = Target("llvm" if cpu is None else f"llvm -mcpu={cpu}")
    if missing := unmet_need(needs_of(target)):
        pytest.skip(f"this CPU lacks {missing}")
    assert_exact(dtypes.named(name), target)


def assert_exact(dtype, *how):
    a, b, outcomes = results(dtype, cases_of(dtype), *how)
    wrong = []
    for text, expected, *runs in outcomes:
        for kind, found in zip(("scalar", "vector"), runs):
            equal = found.view(f"u{found.itemsize}") == expected.view(f"u{found.itemsize}")
            with np.errstate(invalid="ignore"):
                equal |= (found != found) & (expected != expected)
                equal |= (found == expected) & text.startswith(("T.min", "T.max"))  # either zero
            for n in np.flatnonzero(~equal)[:1]:
                wrong.append(f"{kind} {text} of a={a[n]}, b={b[n]} is {found[n]}, not {expected[n]}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("name", FLOATS)
def test_elementary_functions_of_edge_values(name):
    assert_elementary(name, 1, "llvm")


def assert_elementary(name, slack, *how):
    texts = [f"T.{function}(a)" for function in LIBRARY.split()] + ["T.pow(a, b)", "T.atan2(a, b)"]
    dtype = dtypes.named(name)
    relative, tiny = {
        "float16": (1e-3, 6e-8),
        "bfloat16": (8e-3, 1e-40),
        "float32": (4e-7, 3e-45),
        "float64": (1e-15, 1e-320),
    }[name]
    for text, expected, *runs in results(dtype, [(text, name) for text in texts], *how)[2]:
        for found in runs:
            np.testing.assert_allclose(
                found.astype(float), expected.astype(float), relative * slack, tiny, err_msg=text
            )
            zeros = (expected == 0) & (found == 0)
            np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]), text)
