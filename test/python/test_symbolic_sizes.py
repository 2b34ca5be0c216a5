"""A program compiled once for symbolic sizes gives what it gives for fixed ones, or refuses the call.

`XTIR_TEST_SEEDS=start:stop` chooses the programs.
"""

import os
import random
import re
from functools import partial

import numpy as np
import pytest
from sized_programs import Function, Model, inputs
from support import EVERYTHING

import xtir
from xtir.script import from_source

SEEDS = range(*map(int, os.environ.get("XTIR_TEST_SEEDS", "0:1000" if EVERYTHING else "0:12").split(":")))
SIZES = (0, 1, 2, 3, 5, 7)
LIMITS = re.compile(
    "do(es)? not broadcast|would lose another axis|would copy axis|with assume_inbound|cannot follow exactly"
)
"""The documented reasons to refuse symbolic sizes that work as fixed ones."""
EMPTY = re.compile("smaller than the window|cannot be inferred beside")
"""Fixed sizes are refused for these reasons, where symbolic ones give an empty tensor."""
INVALID_STEP = re.compile("is out of bounds|would make a tensor of shape|smaller than the window")
"""Either way may let such a step pass if no element of it is needed, or if `assume_inbound` was untrue."""


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except xtir.XtirError as error:
        assert "dominate" not in error.message
        return error


def runner(program, n, m, compiles):
    module = program.module(n, m)
    if compiles:
        return xtir.compile(module)["main"]
    return lambda *arguments: xtir.execute(module, *arguments)


def run(function, arguments):
    return function if isinstance(function, Exception) else outcome(function, *arguments)


def compare(kind, seed):
    """How each call ended. Every third program is compiled, and then also once for fixed sizes."""
    program = kind(seed)
    compiles = seed % 3 == 0
    symbolic = outcome(runner, program, "n", "m", compiles)
    rng = random.Random(seed)
    calls = [(rng.choice((3, 5, 7)), rng.choice((3, 5, 7)))]
    calls += [rng.sample([size, rng.choice(SIZES)], 2) for size in (0, 1, 2, rng.choice(SIZES))]
    endings = []
    for number, (n, m) in enumerate(calls):
        arguments = inputs(n, m)
        found = run(symbolic, arguments)
        wanted = run(outcome(runner, program, n, m, compiles and number == 0), arguments)
        place = f"with n = {n} and m = {m}"
        if isinstance(found, Exception) and isinstance(wanted, Exception):
            endings.append("invalid")
        elif isinstance(found, Exception):
            may_pass = wanted.size == 0 or program.assumes_inbound
            is_invalid = may_pass and INVALID_STEP.search(found.message)
            assert is_invalid or LIMITS.search(found.message), f"{place}: {found}\n{program}"
            endings.append("refused")
        elif isinstance(wanted, Exception):
            is_invalid = found.size == 0 and INVALID_STEP.search(wanted.message)
            assert is_invalid or EMPTY.search(wanted.message), f"{place}: {wanted}\n{program}"
            endings.append("empty")
        else:
            assert found.shape == wanted.shape, f"{place}\n{program}"
            assert np.allclose(found, wanted, 1e-4, 1e-3, equal_nan=True), f"{place}\n{program}"
            endings.append("equal")
    return endings


@pytest.mark.parametrize("kind", [Model, Function])
@pytest.mark.parametrize("seeds", [SEEDS[n : n + 12] for n in range(0, len(SEEDS), 12)], ids=str)
def test_symbolic_and_fixed_sizes_agree(kind, seeds):
    endings = [ending for seed in seeds for ending in compare(kind, seed)]
    assert endings.count("equal") >= len(endings) / 4


def test_a_bound_before_the_start_is_refused_even_where_no_element_is_read():
    mod = from_source("""
@R.function
def main(x: R.Tensor(("n", "m"), "float32")):
    return R.strided_slice(x, [1], [-2], [2**63 - 1], assume_inbound=True)
""")
    for main in (xtir.compile(mod)["main"], partial(xtir.execute, mod)):
        assert main(np.ones((0, 3), "float32")).shape == (0, 2)
        with pytest.raises(xtir.XtirError, match="the bound -2 must not lie before an axis of m"):
            main(np.ones((0, 1), "float32"))
