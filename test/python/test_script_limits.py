"""Text past a stated limit is refused before it is built, and text at the limit works."""

import sys

import numpy as np
import pytest
from support import EVERYTHING, assert_compiles_right, parse

import xtir
from xtir.dialects.core.parsing import parse_mlir
from xtir.script import from_source
from xtir.script.ir_builder import IRBuilder
from xtir.script.ir_builder import tirx as T
from xtir.script.parser import statements
from xtir.script.parser.limits import DEEPEST_EXPRESSION

HEADER = '@T.prim_func\ndef main(A: T.Buffer((8,)), P: T.Buffer((8,), "int32"), n: T.int32):\n'
NEVER_BUILT = " T.no_such_name()\n"


def results(func):
    a, p = np.ones(8, "float32"), np.zeros(8, "int32")
    xtir.execute(func, a, p, 3)
    return a[0], p[0]


@pytest.mark.parametrize("header", [HEADER, "@R.function\ndef main():\n", "@T.macro\ndef main():\n"])
def test_too_many_statements(header):
    with pytest.raises(xtir.ScriptError, match="50003:3: the function has more than 50,000 statements"):
        from_source(header + NEVER_BUILT + " if n:\n" + "  pass\n" * 49_999)


def test_macros_that_expand_to_too_many_statements():
    text = "@T.macro\ndef m0():\n pass\n"
    for level in range(40):
        text += f"@T.macro\ndef m{level + 1}():\n m{level}()\n m{level}()\n"
    for body in [NEVER_BUILT + " m40()\n", NEVER_BUILT + " m8()\n" * 100, " if n:\n  m40()\n"]:
        with pytest.raises(xtir.ScriptError, match="50,000 statements after its macros are expanded"):
            from_source(text + HEADER + body)


def test_a_macro_that_calls_itself_is_counted_as_it_expands(monkeypatch):
    monkeypatch.setattr(statements, "MOST_STATEMENTS", 200)
    text = "@T.macro\ndef m(A, k):\n A[0] += 1.0\n if k:\n  m(A, k - 1)\n  m(A, k - 1)\n" + HEADER
    assert results(from_source(text + " m(A, 4)\n"))[0] == 32
    with pytest.raises(xtir.ScriptError, match="after its macros are expanded"):
        from_source(text + " m(A, 40)\n")


def test_the_most_statements():
    steps = 49_998 if EVERYTHING else 2_000
    body = " x = A[0]\n" + " x = x + A[1]\n" * steps + " pass\n" * (49_998 - steps) + " A[0] = x\n"
    func = parse(HEADER + body)
    assert results(func)[0] == steps + 1
    assert f"x_{steps}" in func.script()


@pytest.mark.parametrize(
    ("statement", "operator", "term", "expected"),
    [
        ("A[0] = {}", "+", "A[1]", (DEEPEST_EXPRESSION + 1, 0)),
        ("P[0] = {}", "+", "n", (1, 3 * DEEPEST_EXPRESSION + 3)),
        ("P[{}] = 7", "-", "P[1]", (1, 7)),
        ("if {}: P[0] = 7", " and ", "A[1] > 0", (1, 7)),
        ("if {}: P[0] = 7", " or ", "n == 3", (1, 7)),
    ],
)
def test_the_longest_expression(statement, operator, term, expected):
    line = statement.format(operator.join([term] * (DEEPEST_EXPRESSION + 1)))
    assert results(parse(f"{HEADER} {line}\n")) == expected


@pytest.mark.parametrize("terms", [DEEPEST_EXPRESSION + 2, 100_000])
def test_an_expression_that_is_too_deep(terms):
    usual = sys.getrecursionlimit()
    with pytest.raises(xtir.ScriptError, match="2,500 operators deep"):
        from_source(f"{HEADER}{NEVER_BUILT} A[0] = {'+'.join(['n'] * terms)}\n")
    assert sys.getrecursionlimit() == usual


def test_a_long_sum_from_the_builder_prints_and_compiles():
    with IRBuilder() as builder, T.prim_func():
        A = T.arg("A", T.Buffer((8,), "float32"))
        A[0] = sum(A[k % 8] for k in range(600))
    assert_compiles_right(builder.get(), parse(builder.get().script()))


def test_the_most_brackets():
    assert results(parse(f"{HEADER} A[0] = {'A[1] + A[2] * (' * 199}A[3]{')' * 199}\n"))[0] == 200


def test_the_deepest_statements():
    def nest(depth):
        with IRBuilder() as builder, T.prim_func():
            A = T.arg("A", T.Buffer((1,), "float32"))
            with T.grid(*[1] * (depth - 1)):
                A[0] = 2.0
        return builder.get()

    assert_compiles_right(nest(100), xtir.IRModule.from_op(parse_mlir(str(nest(100).op)))["main"])
    with pytest.raises(xtir.XtirError, match="nested more than 100 deep"):
        nest(101)


@pytest.mark.parametrize("constant", ["2 ** {}", "1 << {}", "len([0] * ({} + 1))"])
def test_the_largest_constant(constant):
    assert results(parse(f"{HEADER} P[0] = ({constant.format(65_535)}) % 3\n"))[1] > 0
    with pytest.raises(xtir.ScriptError, match="too large"):
        parse(f"{HEADER} P[0] = ({constant.format(65_536)}) % 3\n")
