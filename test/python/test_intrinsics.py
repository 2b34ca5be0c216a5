"""Tensor intrinsics, and calls of C functions."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import operators as op
import pytest
from support import assert_compiles_right, parse

import xtir
from xtir.s_tir import Schedule, ScheduleError, TensorIntrin
from xtir.s_tir.schedule.analysis import get_auto_tensorize_mapping_info
from xtir.s_tir.schedule.transform import tile_with_tensor_intrin

DOT = "dot_16x4_u8i8"


def quantized_schedule(m, n, k, **options):
    sch = Schedule(op.quantized(m, n, k))
    block = sch.get_sblock("C")
    return sch, block, tile_with_tensor_intrin(sch, block, DOT, **options)


@pytest.mark.parametrize("target", ["llvm", "llvm -mcpu=generic"])
@pytest.mark.parametrize("sizes", [(5, 32, 24), (3, 21, 10)])
def test_the_int8_dot_product(sizes, target):
    sch, block, loop = quantized_schedule(*sizes, allow_padding=True)
    packed = sch.cache_read(block, 1, "global")
    sch.transform_layout(packed, ("write", 0), lambda j, k: (j // 16, k // 4, j % 16, k % 4))
    sch.decompose_reduction(block, sch.get_loops(block)[2])
    sch.tensorize(loop, DOT)
    sch.parallel(sch.get_loops("C_update_o")[0])
    (m, n, k), random = sizes, np.random.default_rng(0)
    a, b = random.integers(0, 256, (m, k), "uint8"), random.integers(-128, 128, (n, k), "int8")
    executable = xtir.compile(sch.mod, target)
    for run in (executable, lambda *arrays: xtir.execute(sch.mod["main"], *arrays)):
        run(a, b, c := np.zeros((m, n), "int32"))
        np.testing.assert_array_equal(c, a.astype(int) @ b.T)
    assert ("vpdpbusd" in executable.inspect_source("asm")) == ("avx512vnni" in executable.target.features)
    assert "gather" not in executable.inspect_source()


def test_tiling_gives_up_without_a_change():
    sch, _, loop = quantized_schedule(3, 21, 10)
    assert loop is None and len(sch.trace.insts) == 1
    sch = Schedule(op.matmul(16, 16, 16))
    assert tile_with_tensor_intrin(sch, sch.get_sblock("C"), DOT) is None


def test_axes_are_fused_to_match_a_description():
    desc = op.matmul(4, 4, 4, b="j, r")
    sch = Schedule(
        op.program(
            "X[5, 6, 3] W[8, 2, 3] Y[4, 6, 8]",
            "y=4 x=6 f=8 p=2 c=3: Y[y, x, f] += X[y + p, x, c] * W[f, p, c]",
        )
    )
    (mapping,) = get_auto_tensorize_mapping_info(sch, sch.get_sblock("Y"), desc).mappings
    assert mapping.map_shape([4, 6, 8, 2, 3]) == [24, 8, 6]


def test_registration_is_checked():
    dot = TensorIntrin.get(DOT)
    assert TensorIntrin.get("missing", allow_missing=True) is None
    with pytest.raises(xtir.XtirError, match="override=True"):
        TensorIntrin.register(DOT, dot.desc, dot.impl)
    with pytest.raises(xtir.XtirError, match="the same buffers"):
        TensorIntrin.register("other", dot.desc, op.matmul(2, 2, 2))


HEAD = """
@T.prim_func
def main(a: T.handle, b: T.handle, c: T.handle):
    sa, sb, sc = T.int32(), T.int32(), T.int32()
    A = T.match_buffer(a, (4, 4), offset_factor=1, strides=[sa, 1])
    B = T.match_buffer(b, (4, 4), offset_factor=1, strides=[sb, 1])
    C = T.match_buffer(c, (4, 4), offset_factor=1, strides=[sc, 1])
    with T.sblock("root"):
        T.reads(C[0:4, 0:4], A[0:4, 0:4], B[0:4, 0:4])
        T.writes(C[0:4, 0:4])
"""
DESCRIPTION = """
        for i, j, k in T.grid(4, 4, 4):
            with T.sblock("update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
"""


def tensorized(call, cached=False):
    TensorIntrin.register("test", parse(HEAD + DESCRIPTION), parse(f"{HEAD}        {call}"), override=True)
    sch = Schedule(op.matmul(8, 12, 8))
    block = sch.get_sblock("C")
    loop = tile_with_tensor_intrin(sch, block, "test")
    i, j, k, *_ = sch.get_loops(block)
    if cached:
        sch.reverse_compute_at(sch.cache_write(block, 0, "global"), j)
    sch.decompose_reduction(block, k)
    sch.tensorize(loop, "test")
    sch.parallel(i)
    return sch


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler to build a library with")
    path = tmp_path_factory.mktemp("library") / "tile.so"
    source = """void test_tile(float *c, int at, float *a, float *b, int sc, int sa, int sb) {
      for (int n = 0; n < 64; n++) c[at + n / 16 * sc + n % 4] += a[n / 16 * sa + n / 4 % 4] * b[n / 4 % 4 * sb + n % 4];
    }"""
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True)
    xtir.runtime.load_library(path)
    return path


CALL = (
    'T.call_extern("int32", "test_tile", C.data, C.elem_offset, A.access_ptr("r"), T.address_of(B[0, 0]), {})'
)


@pytest.mark.parametrize("cached", [False, True])
def test_an_intrinsic_from_a_library(library, cached, tmp_path):
    sch = tensorized(CALL.format("sc, sa, B.strides[0]"), cached)
    assert_compiles_right(op.matmul(8, 12, 8), sch.mod)
    assert parse(sch.mod.script()).script().count("strides") == 3
    (tmp_path / "tiled.py").write_text(sch.mod.script())
    command = [
        Path(sys.executable).with_name("xtir"),
        "run",
        tmp_path / "tiled.py",
        "--schedule",
        "none",
        "--check",
    ]
    assert subprocess.run([*command, "--library", library], capture_output=True).returncode == 0
    assert "--library" in subprocess.run(command, capture_output=True, text=True).stderr
    with pytest.raises(ScheduleError, match="a call's"):
        sch.transform_layout("C_update_o", "A", lambda i, j: (j, i))


def test_a_call_that_ignores_strides_is_stopped(library):
    with pytest.raises(xtir.ExecutionError, match="to be contiguous"):
        xtir.compile(tensorized(CALL.format("4, 4, 4")).mod)(
            *(np.ones(s, "float32") for s in [(8, 8), (8, 12), (8, 12)])
        )


def test_gpu_intrinsics_parse_and_print():
    sch = tensorized(
        "T.evaluate(T.tvm_mma_sync(C.data, C.elem_offset // 16, A.data, 0, B.data, 0, C.data, 0, dtype='handle'))"
    )
    text = sch.mod.script()
    assert "T.tvm_mma_sync(C_1.data, C_1.elem_offset // 16, A_1.data, 0," in text
    assert "T.writes(C[i_o * 4:i_o * 4 + 4, j_o * 4:j_o * 4 + 4])" in text
    assert xtir.IRModule.from_expr(parse(text)).script() == text
    with pytest.raises(xtir.XtirError, match="tvm_mma_sync is a GPU intrinsic"):
        xtir.compile(sch.mod)


def test_a_function_of_the_process():
    assert_compiles_right(
        op.program("A[9] B[9]", 'i=9: B[i] = T.call_extern("float32", "cbrtf", A[i])'), schedule="default"
    )
    with pytest.raises(xtir.XtirError, match="cannot load the library"):
        xtir.runtime.load_library("missing.so")
