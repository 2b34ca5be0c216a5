"""Products of bytes and of 16-bit floats are exact, and get each CPU's instruction."""

import numpy as np
import pytest
from low_precision import (
    FLOAT_PRODUCTS,
    INTEGER_PRODUCTS,
    MATMULS,
    assert_exact,
    assert_multiplies,
    assert_runs_in_registers,
    drawn,
    graph,
    matmul,
    scheduled,
)
from support import sample, slow

import xtir
from xtir.schedule.dlight.apply import ApplyTargetRules
from xtir.target import Target

HASWELL = "llvm -mcpu=haswell"
OTHERS = [
    f"llvm -mcpu={cpu}" for cpu in ("skylake-avx512", "znver4", "neoverse-v2", "neoverse-n1", "nehalem")
]


@pytest.mark.parametrize(("text", "shape", "dtype"), sample(INTEGER_PRODUCTS + FLOAT_PRODUCTS, 4))
def test_products_are_exact_here(text, shape, dtype):
    mod = graph(text, shape, dtype)
    assert_exact(mod, xtir.compile(mod), shape, dtype)


@pytest.mark.parametrize(
    ("target", "text", "shape", "dtype"),
    sample(
        [(target, *case) for target in (HASWELL, *OTHERS) for case in INTEGER_PRODUCTS + FLOAT_PRODUCTS], 4
    ),
)
def test_the_kernels_of_each_cpu_are_exact(target, text, shape, dtype):
    mod = graph(text, shape, dtype)
    kernels = scheduled(mod, target)
    if "int" in dtype and "groups=24" not in text:
        assert "tirx.dot" in str(kernels.op)
    assert_exact(mod, xtir.compile(kernels), shape, dtype)


@pytest.mark.parametrize(
    ("target", "case"), sample([(t, case) for t in ("llvm", *OTHERS) for case in MATMULS], 7)
)
def test_the_rules_take_narrow_prim_funcs(target, case):
    with Target(target):
        kernels = ApplyTargetRules()(xtir.IRModule.from_expr(matmul(*case)))
    assert_multiplies(xtir.compile(kernels), *case)


@pytest.mark.parametrize(
    ("largest", "excess"),
    sample([(sign * n, sign * more) for n in (16, 32, 64) for sign in (1, -1) for more in (0, 1)], 4),
)
def test_short_sums_do_not_overflow_at_their_limit(largest, excess):
    """Each sum of weights is as large as it may be, but for a few that have the excess."""
    values = np.full((256, 64), largest, "int8")
    values[::37, ::5] += excess
    mod = graph(f"R.matmul(i, R.const({values.tolist()}, 'int8').astype('int32'))", (64, 256), "uint8")
    kernels = scheduled(mod, HASWELL)
    assert excess or f"short_sums = {256 // abs(largest)}" in str(kernels.op)
    x = np.full((64, 256), 255, "uint8")
    np.testing.assert_array_equal(xtir.compile(kernels)(x), x.astype(int) @ values)


@pytest.mark.parametrize(
    ("cpu", "dtype", "instruction", "fewest"),
    [
        ("znver4", "uint8", "vpdpbusd", 24),
        ("znver4", "bfloat16", "vdpbf16ps", 24),
        ("neoverse-v2", "uint8", "smmla", 16),
        pytest.param("alderlake", "uint8", "vpdpbusd", 12, marks=slow),
        pytest.param("cascadelake", "int8", "vpdpbusd", 24, marks=slow),
        pytest.param("neoverse-n1", "uint8", "sdot", 24, marks=slow),
        pytest.param("neoverse-v2", "bfloat16", "bfdot", 24, marks=slow),
        pytest.param("haswell", "int8", "vpmaddwd", 12, marks=slow),
    ],
)
def test_the_inner_loop_has_the_instruction_and_no_spills(cpu, dtype, instruction, fewest):
    text = "R.matmul(i - 3, w(256, 192, spread=200))" if "int" in dtype else "R.matmul(x, c(256, 192))"
    executable = xtir.compile(graph(text, (96, 256), dtype), f"llvm -mcpu={cpu}")
    assert_runs_in_registers(executable.inspect_source("asm"), instruction, fewest)


def test_strict_math_keeps_subnormal_bfloat16():
    mod = graph("R.matmul(x, c(32, 32))", (8, 32), "bfloat16")
    with xtir.transform.PassContext(config={"strict_math": True}):
        assert "tirx.dot" not in str(scheduled(mod, "llvm -mcpu=znver4").op)


def test_a_second_bfloat16_product_gets_the_instruction_too():
    mod = graph("R.matmul(R.matmul(x, c(32, 32)) * 0.5, c(32, 64))", (8, 32), "bfloat16")
    kernels = scheduled(mod, "llvm -mcpu=znver4").prim_funcs.values()
    assert ["tirx.dot" in str(kernel.op) for kernel in kernels] == [True, True]


@pytest.mark.parametrize(("weight", "is_transformed"), [(126, True), pytest.param(-127, False, marks=slow)])
def test_winograd_takes_bytes_only_where_it_is_exact(weight, is_transformed):
    """The sums are just below, and just above, what it can tell apart."""
    filters = np.full((64, 116, 3, 3), weight, "int8")
    filters[1::2] = drawn(filters[1::2].shape, "int8")
    mod = graph("conv(i, R.const(filters).astype('int32'), 1, 1)", (1, 116, 16, 16), "uint8", filters=filters)
    kernels = scheduled(mod, HASWELL)
    assert ("winograd" in str(kernels.op)) == is_transformed
    x = np.full((1, 116, 16, 16), 255, "uint8")
    x[..., 8:] *= np.random.default_rng(0).integers(0, 2, (16, 8), "uint8")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    want = np.tensordot(filters.astype(int), windows.astype(int), ((1, 2, 3), (0, 3, 4)))
    np.testing.assert_array_equal(xtir.compile(kernels)(x)[0], want)


def test_short_sums_are_not_promised_of_other_steps():
    """The weights are not in the layout that the annotation speaks of."""
    sch = xtir.s_tir.Schedule(matmul(16, 32, 32, "uint8", "int8"))
    sch.annotate("C", "short_sums", 16)
    assert_multiplies(xtir.compile(sch.mod, schedule="default"), 16, 32, 32, "uint8", "int8")
