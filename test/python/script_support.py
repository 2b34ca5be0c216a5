"""What the tests of TVMScript share."""

import textwrap

import numpy as np

import xtir
from xtir.dialects.core.parsing import parse_mlir
from xtir.dialects.executor.samples import copies
from xtir.script import from_source


def parse_one(text):
    found = from_source(text)
    return found[next(iter(found))] if isinstance(found, xtir.IRModule) else found


def function_text(signature, body):
    """The body starts on line 3."""
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return f"@T.prim_func(s_tir=True)\ndef main({signature}):\n{lines}\n"


def results(function, arguments):
    arguments = copies(arguments)
    xtir.execute(function, *arguments)
    return arguments


def assert_same(found, expected):
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_array_equal(np.atleast_1d(got).view(np.uint8), np.atleast_1d(want).view(np.uint8))


def assert_round_trips(function, arguments):
    """The function's TVMScript and its MLIR parse again, to functions with the same results."""
    expected, reparsed = results(function, arguments), parse_one(function.script())
    assert_same(results(reparsed, arguments), expected)
    assert parse_one(reparsed.script()).script() == reparsed.script()
    text = str(xtir.IRModule.from_expr(function).op)
    module = xtir.IRModule.from_op(parse_mlir(text))
    assert str(module.op) == text
    assert_same(results(module["main"], arguments), expected)
