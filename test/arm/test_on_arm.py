"""xtir itself on AArch64. `make test-arm` runs this under qemu, once for each CPU, which QEMU_CPU names."""

import os
import platform
import runpy
import signal
from concurrent.futures import ThreadPoolExecutor

import low_precision
import numpy as np
import pytest
from support import parse
from test_compiled_arithmetic import assert_exact
from test_documentation import blocks
from test_graph_optimizations import assert_right, graph
from test_interrupts import ENDLESS, alarms, kernel_of

import xtir
from xtir.dialects.support import dtypes
from xtir.target import Target

CPU = os.environ["QEMU_CPU"]
HALVES = """
    @T.prim_func
    def main(A: T.Buffer((8,), "float16")):
        for i in T.vectorized(8):
            A[i] = A[i] * A[i] + T.float16(1)
    """


def test_the_host_is_detected():
    assert platform.machine() == "aarch64"
    features = Target("llvm").features
    if CPU == "cortex-a53":
        assert features == set()
    else:
        assert features >= {"fullfp16", "dotprod", "bf16", "i8mm", "sve2"}


def test_the_example_of_the_readme(tmp_path):
    (page := tmp_path / "page.py").write_text("\n".join(text for _, text in blocks("README.md", "python")))
    assert runpy.run_path(str(page))["c"].all()


def test_threads_and_their_workspace():
    func = parse("""
        @T.prim_func
        def main(A: T.Buffer((9, "n"), "int32"), B: T.Buffer((9, "n"), "int32")):
            for i in T.parallel(9):
                row = T.alloc_buffer((n,), "int32")
                for j in range(n):
                    row[j] = A[i, j] + i
                for j in range(n):
                    B[i, j] = row[n - 1 - j]
        """)
    kernel = xtir.compile(func)
    a = np.arange(9 * 5000, dtype="int32").reshape(9, 5000)

    def call(_):
        b = np.zeros_like(a)
        kernel(a, b)
        return np.array_equal(b, a[:, ::-1] + np.arange(9)[:, None])

    assert Target("llvm").num_cores == 4
    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(call, range(30)))


def test_a_signal_stops_a_parallel_loop():
    kernel = xtir.compile(kernel_of(ENDLESS["parallel"]))
    with alarms(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        kernel(np.zeros(8), 10**15)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_the_16_bit_types_are_exact(name):
    assert_exact(dtypes.named(name), Target("llvm"))


def test_a_small_model():
    features = "R.nn.relu(conv(x, w(8, 3, 3, 3), 1, 1))"
    assert_right(graph(f"R.nn.softmax(R.linear(R.mean({features}, [2, 3]), w(10, 8)))", 2, 3, 8, 8))


@pytest.mark.parametrize(
    ("options", "lacked"),
    [
        ("-mcpu=cortex-a72", None),
        ("-mcpu=generic -mattr=+crc,+neon", None),
        ("-mcpu=generic -mattr=+v8.2a,+fullfp16,+dotprod", "fullfp16"),
        ("-mcpu=neoverse-n1", "fullfp16"),
        ("-mcpu=neoverse-v2", "sve2"),
    ],
)
def test_an_artifact_runs_or_is_refused(tmp_path, options, lacked):
    xtir.compile(parse(HALVES), f"llvm {options}").export_library(path := tmp_path / "halves.xtir")
    if CPU == "cortex-a53" and lacked is not None:
        with pytest.raises(xtir.XtirError, match=f"needs .*{lacked}"):
            xtir.load(path)
    else:
        values = np.full(8, 3, "float16")
        xtir.load(path)(values)
        assert values.tolist() == [10] * 8


@pytest.mark.parametrize(
    ("options", "case", "instruction"),
    [
        ("", low_precision.INTEGER_PRODUCTS[0], "smmla"),
        ("", low_precision.INTEGER_PRODUCTS[1], "sdot"),
        ("-mcpu=neoverse-n1", low_precision.INTEGER_PRODUCTS[2], "sdot"),
        ("", low_precision.INTEGER_PRODUCTS[15], "smmla"),
        ("", low_precision.FLOAT_PRODUCTS[0], "bfdot"),
        ("", low_precision.FLOAT_PRODUCTS[1], "bfdot"),
    ],
)
def test_products_with_weights_are_exact(options, case, instruction):
    has_dots = CPU != "cortex-a53"
    mod = low_precision.graph(*case)
    executable = xtir.compile(mod, f"llvm {options * has_dots}")
    low_precision.assert_exact(mod, executable, *case[1:])
    if has_dots:
        low_precision.assert_runs_in_registers(executable.inspect_source("asm"), instruction, 8)


@pytest.mark.parametrize(
    ("case", "instruction"),
    [
        ((14, 70, 32, "bfloat16", "bfloat16"), "bfdot"),
        ((20, 64, 24, "uint8", "int8"), "usmmla"),
        ((21, 64, 24, "uint8", "int8"), "usdot"),
    ],
)
def test_products_of_arguments_are_exact(case, instruction):
    executable = xtir.compile(low_precision.matmul(*case), schedule="default")
    low_precision.assert_multiplies(executable, *case)
    assert (instruction in executable.inspect_source("asm")) == (CPU != "cortex-a53")
