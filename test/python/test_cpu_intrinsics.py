"""Users' own CPU intrinsics, and TVM's registered ones. What a target lacks is an error, and never an abort."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import xtir
from xtir import s_tir, te
from xtir.s_tir.schedule.transform import tile_with_tensor_intrin
from xtir.s_tir.tensor_intrin import arm_cpu, x86
from xtir.script import from_source
from xtir.script import tirx as T
from xtir.target import Target

ARM = "llvm -mtriple=aarch64-linux-gnu"
DOTS = {
    x86.VNNI_DOT_16x4_INTRIN: ("llvm -mtriple=x86_64-linux-gnu -mcpu=cascadelake", "vpdpbusd"),
    x86.AVX512_DOT_16x4_INTRIN: (None, None),
    arm_cpu.ARM_DOT_4x4_i8_NEON_INTRIN: (None, None),
    arm_cpu.ARM_DOT_4x4_i8_SDOT_INTRIN: (f"{ARM} -mattr=+dotprod", "sdot"),
    arm_cpu.ARM_DOT_4x4_u8_UDOT_INTRIN: (f"{ARM} -mattr=+dotprod", "udot"),
    arm_cpu.ARM_DOT_4x4_u8_HDOT_INTRIN: (f"{ARM} -mattr=+dotprod", "udot"),
}


def tensorized(name):
    """A product of bytes with the intrinsic inside, its inputs over their whole range, and its result."""
    dtypes = [str(parameter.dtype) for parameter in s_tir.TensorIntrin.get(name).desc.params]
    a, b = te.placeholder((2, 8), dtypes[0], "a"), te.placeholder((32, 8), dtypes[1], "b")
    k = te.reduce_axis((0, 8), "k")
    c = te.compute((2, 32), lambda i, j: te.sum(a[i, k].astype(dtypes[2]) * b[j, k].astype(dtypes[2]), axis=k), name="c")  # fmt: skip
    sch = s_tir.Schedule(te.create_prim_func([a, b, c]))
    block = sch.get_sblock("c")
    tile = tile_with_tensor_intrin(sch, block, name)
    sch.decompose_reduction(block, sch.get_loops(block)[1])
    sch.tensorize(tile, name)
    generator = np.random.default_rng(0)
    x, y = (
        generator.integers(0, 256, shape).astype(dtype) for shape, dtype in zip([(2, 8), (32, 8)], dtypes)
    )
    return sch.mod, x, y, x.astype(dtypes[2]) @ y.T.astype(dtypes[2])


@pytest.mark.parametrize("name", DOTS)
def test_the_registered_dot_products(name):
    mod, x, y, expected = tensorized(name)
    target, instruction = DOTS[name]
    runs = [lambda *arrays: xtir.execute(from_source(mod.script())["main"], *arrays)]
    if target is not None:
        assert instruction in xtir.compile(mod, target).inspect_source("asm")
    if target is None or (Target(target).architecture == Target("llvm").architecture and Target(target).features <= Target("llvm").features):  # fmt: skip
        runs.append(xtir.compile(mod))
    for run in runs:
        found = np.zeros_like(expected)
        run(x, y, found)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        (x86.VNNI_DOT_16x4_INTRIN, "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"),
        (x86.VNNI_DOT_16x4_INTRIN, ARM),
        (arm_cpu.ARM_DOT_4x4_i8_SDOT_INTRIN, f"{ARM} -mcpu=cortex-a53"),
    ],
)
def test_an_intrinsic_that_the_target_lacks(name, target):
    with pytest.raises(xtir.XtirError, match=r"has no instruction for llvm\..*-mcpu"):
        xtir.compile(tensorized(name)[0], target)


def kernel(*lines):
    body = "\n    ".join(lines)
    return from_source(
        f'@T.prim_func\ndef f(A: T.Buffer((8,), "uint8"), B: T.Buffer((8,), "uint8")):\n    {body}'
    )


def test_one_name_on_several_types_and_a_pointer():
    func = kernel(
        'T.call_llvm_intrin("void", "llvm.prefetch", T.address_of(A[4]), 0, 3, 1)',
        'B[0:4] = T.call_llvm_pure_intrin("uint8x4", T.llvm_lookup_intrinsic_id("llvm.ctpop"), A[0:4])',
        'for i in T.vectorized(4, 8): B[i] = T.call_llvm_pure_intrin("llvm.ctpop", A[i], dtype="uint8")',
    )
    a, b = np.array([0, 1, 3, 255, 7, 128, 254, 85], "uint8"), np.zeros(8, "uint8")
    xtir.compile(from_source(func.script()))(a, b)
    assert b.tolist() == [0, 1, 2, 8, 3, 1, 7, 4]
    with pytest.raises(xtir.XtirError, match="only compiled code can"):
        xtir.execute(func, a, b)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('"llvm.no.such", A[0]', "LLVM has no intrinsic llvm.no.such"),
        ('"llvm.ctpop", A[0], A[1]', "LLVM does not take the call i8 @llvm.ctpop(i8, i8)"),
        ('"llvm.ctlz", A[0], A[1] > 0', "immarg"),
    ],
)
def test_calls_that_llvm_does_not_take(call, message):
    with pytest.raises(xtir.XtirError, match=f":3:5: .*{re.escape(message)}"):
        xtir.compile(kernel(f'B[0] = T.call_llvm_pure_intrin("uint8", {call})'))


def test_an_implementation_that_loads_several_rows_at_once():
    @T.prim_func
    def desc(A: T.Buffer((4, 4), "int8"), B: T.Buffer((4, 4), "int8")):
        for i, j in T.grid(4, 4):
            with T.sblock("twice"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj] + A[vi, vj]

    @T.prim_func
    def impl(A: T.Buffer((4, 4), "int8", offset_factor=1), B: T.Buffer((4, 4), "int8", offset_factor=1)):
        tile = A.vload([0, 0], dtype="int8x16")
        B[0, T.Ramp(0, 1, 16)] = T.call_llvm_pure_intrin("int8x16", "llvm.sadd.sat", tile, tile)

    s_tir.TensorIntrin.register("test.twice", desc, impl, override=True)
    a = te.placeholder((4, 8), "int8", "a")
    sch = s_tir.Schedule(
        te.create_prim_func([a, te.compute(a.shape, lambda i, j: a[i, j] + a[i, j], name="b")])
    )
    sch.tensorize(tile_with_tensor_intrin(sch, sch.get_sblock("b"), "test.twice"), "test.twice")
    x, y = np.arange(32, dtype="int8").reshape(4, 8), np.zeros((4, 8), "int8")
    xtir.compile(sch.mod)(x, y)
    np.testing.assert_array_equal(y, 2 * x)


@pytest.mark.skipif(shutil.which("cc") is None, reason="there is no C compiler to build a library with")
def test_a_c_function_on_vectors(tmp_path):
    (tmp_path / "f.c").write_text("typedef unsigned char v __attribute__((vector_size(8)));\nv less(v a, int n) { return a - (unsigned char) n; }")  # fmt: skip
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "f.so", tmp_path / "f.c"], check=True)
    xtir.runtime.load_library(tmp_path / "f.so")
    a, b = np.arange(10, 18, dtype="uint8"), np.zeros(8, "uint8")
    xtir.compile(kernel('B[0:8] = T.call_extern("uint8x8", "less", A[0:8], 3)'))(a, b)
    np.testing.assert_array_equal(b, a - 3)
    wide = kernel('B[0:8] = T.call_extern("uint8x8", "less", T.Cast("int64", A[0:8]))')
    with pytest.raises(xtir.XtirError, match="a vector of 64 bytes, and the target's registers have 16"):
        xtir.compile(wide, ARM)
