"""`break` and `continue` mean what they do in Python, on seeded random nests."""

import random

import numpy as np
import pytest
from support import parse

import xtir


def statements(rng, counters, depth):
    lines = []
    for _ in range(rng.randint(2, 3)):
        place = f"({' + '.join([*counters, str(rng.randrange(8))])}) % 8"
        kind = rng.choice(["store", "if", "if", "for", "while"] if depth else ["store"])
        if kind == "store":
            lines.append(f"A[{place}] = (A[{place}] * 3 + A[{rng.randrange(8)}] + 1) % 101")
            continue
        if kind == "if":
            head = [f"if A[{place}] % {rng.randint(2, 4)} == 0:"]
            body = statements(rng, counters, depth - 1) + [rng.choice(["break", "continue"])]
        elif kind == "for":
            head = [f"for i{depth} in range({rng.randint(0, 1)}, {rng.randint(2, 5)}):"]
            body = statements(rng, [*counters, f"i{depth}"], depth - 1)
        else:
            head = [f"N[{depth}] = 0", f"while N[{depth}] < 3:"]
            body = [f"N[{depth}] = N[{depth}] + 1", *statements(rng, counters, depth - 1)]
        lines += head + [f"    {line}" for line in body]
        if kind == "if" and rng.random() < 0.3:
            lines += ["else:", *(f"    {line}" for line in statements(rng, counters, depth - 1))]
    return lines


@pytest.mark.parametrize("seed", range(12))
def test_exits_match_python(seed):
    body = "for i in range(6):\n" + "".join(
        f"        {line}\n" for line in statements(random.Random(seed), ["i"], 3)
    )
    func = parse(
        f'@T.prim_func\ndef main(A: T.Buffer((8,), "int32"), N: T.Buffer((4,), "int32")):\n    {body}'
    )
    python = {}
    exec(f"def main(A, N):\n    {body}", python)
    python["main"](expected := list(range(1, 9)), [0] * 4)
    for run in (lambda *a: xtir.execute(func, *a), xtir.compile(parse(func.script()))["main"]):
        run(found := np.arange(1, 9, dtype=np.int32), np.zeros(4, np.int32))
        assert found.tolist() == expected
