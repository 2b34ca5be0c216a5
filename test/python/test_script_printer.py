"""Seeded random expressions of every type keep their value through the printer."""

import os
import random

import numpy as np
from script_support import assert_round_trips, function_text, parse_one

from xtir.dialects.support.dtypes import DTYPES

INTEGERS = [name for name in DTYPES if "int" in name]
FLOATS = [name for name in DTYPES if "float" in name]
SIGNATURE = ", ".join(f'{name}: T.Buffer((8,), "{name}")' for name in DTYPES)
SIGNATURE += ', n: T.int32, O: T.Buffer((8,), "int64"), F: T.Buffer((8,), "float64")'
ON_INTEGERS = [f"({{}} {op} {{}})" for op in ["+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>"]]
ON_INTEGERS += ["T.truncdiv({}, {})", "T.truncmod({}, {})", "(~{})", "T.popcount({})"]
ON_NUMBERS = ["({} + {})", "({} - {})", "({} * {})", "T.min({}, {})", "T.max({}, {})", "(-{})", "T.abs({})"]


def draw(rng, kind, depth, index):
    """An expression whose type is among `kind`: INTEGERS, FLOATS, or None for a boolean."""

    def fill(pattern, *kinds):
        return pattern.format(*(draw(rng, k, depth - 1, index) for k in kinds))

    choice = rng.random()
    if kind is None:
        if depth <= 0:
            return f"bool[{index}]"
        if choice < 0.3:
            return fill(
                rng.choice(["({} and {})", "({} or {})", "(not {})", "({} ^ {})", "({} == {})"]), None, None
            )
        return fill(
            f"({{}} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {{}})",
            *[rng.choice([INTEGERS, FLOATS])] * 2,
        )
    dtype = rng.choice(kind)
    if depth <= 0:
        constant = f"T.{dtype}({rng.choice([0, 1, 3, DTYPES[dtype].limits[0], DTYPES[dtype].limits[1]])})"
        return rng.choice([f"{dtype}[{index}]"] * 3 + [constant] + [index, "n"] * (kind is INTEGERS))
    if choice < 0.2:
        return fill(f'T.Cast("{dtype}", {{}})', rng.choice([INTEGERS, FLOATS, None]))
    if choice < 0.35:
        return fill(rng.choice(["T.Select", "T.if_then_else"]) + "({}, {}, {})", None, kind, kind)
    return fill(rng.choice(ON_NUMBERS + ON_INTEGERS * (kind is INTEGERS)), kind, kind)


def test_random_expressions_round_trip():
    rng, values = random.Random(0), np.array([0, 1, -1, 2, 5, -100, 127, 200])
    arguments = [
        *(values.astype(dtype.numpy) for dtype in DTYPES.values()),
        -3,
        np.zeros(8, np.int64),
        np.zeros(8),
    ]
    for _ in range(int(os.environ.get("XTIR_TEST_ROUNDS", "200")) // 5):
        index, extent = rng.choice([("i", "8"), ("i", "T.int64(8)"), ("T.Ramp(0, 1, 8)", "1")])
        body = f"for i in range({extent}):\n  O[{index}] = {draw(rng, INTEGERS, rng.randint(1, 3), index)}"
        body += f"\n  F[{index}] = {draw(rng, rng.choice([FLOATS, None]), 2, index)}"
        assert_round_trips(parse_one(function_text(SIGNATURE, body)), arguments)
