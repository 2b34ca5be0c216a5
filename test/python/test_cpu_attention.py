"""On a CPU, a causal attention has an online softmax, and gives what the operator defines."""

import numpy as np
import pytest
from low_precision import scheduled
from support import sample

import xtir
from xtir.script import from_source

CAUSAL = 'causal_mask="BottomRight"'


def attention(queries, keys, heads, key_heads, depth, features, dtype, options):
    shapes = (2, queries, heads, depth), (2, keys, key_heads, depth), (2, keys, key_heads, features)
    parameters = ", ".join(f'{name}: R.Tensor({shape}, "{dtype}")' for name, shape in zip("qkv", shapes))
    text = f"@R.function\ndef main({parameters}):\n    return R.nn.attention(q, k, v, {options})"
    return xtir.IRModule.from_expr(from_source(text)), shapes


CASES = [
    ("n", "m", 6, 2, 24, 40, "float32", CAUSAL),
    ("n", "m", 2, 2, 64, 64, "float16", f"{CAUSAL}, window_size=70"),
    (1, "m", 7, 1, 80, 80, "float32", CAUSAL),
    (150, 150, 3, 3, 5, 3, "float32", 'causal_mask="TopLeft"'),
    (3, 200, 4, 1, 128, 128, "bfloat16", CAUSAL),
    ("n", "n", 32, 1, 16, 16, "float64", CAUSAL),
    (20, "m", 1, 1, 32, 32, "float32", CAUSAL),
]


@pytest.mark.parametrize("case", sample(CASES, 2))
def test_it_is_online_and_right(case):
    mod, shapes = attention(*case)
    assert "_decay" in scheduled(mod, "llvm").script()
    compiled = xtir.compile(mod)
    random = np.random.default_rng(0)
    for sizes in (
        {"n": 1, "m": 1},
        {"n": 1, "m": 135},
        {"n": 67, "m": 131},
        {"n": 5, "m": 3},
        {"n": 2, "m": 0},
    ):
        operands = [random.normal(size=[sizes.get(n, n) for n in shape]).astype(case[6]) for shape in shapes]
        found, wanted = (
            run(*operands).astype("float64") for run in (compiled, lambda *x: xtir.execute(mod, *x))
        )
        np.testing.assert_allclose(found, wanted, atol={"float16": 2e-3, "bfloat16": 2e-2}.get(case[6], 1e-5))


def test_strict_math_keeps_the_plain_softmax():
    with xtir.transform.PassContext(config={"strict_math": True}):
        assert "_decay" not in scheduled(attention(*CASES[3])[0], "llvm").script()
