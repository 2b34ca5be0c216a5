"""Kernels that are scheduled or launched by hand, and arithmetic, on a GPU."""

import numpy as np
import pytest
from gpu_support import ON_HARDWARE, TARGET, assert_assembles, assert_right, build, compile_gpu
from support import parse, sample
from test_compiled_arithmetic import assert_elementary, assert_exact

import xtir
from xtir import s_tir
from xtir.backends.cuda import ptx
from xtir.dialects.support import dtypes
from xtir.passes.gpu.split_host_device import SplitHostDevice
from xtir.passes.pipeline import LowerSTir
from xtir.s_tir.tensor_intrin import get_wmma_intrin_group
from xtir.schedule.dlight.apply import ApplyTargetRules
from xtir.script import from_source


def tiled(func, extra):
    """The usual matmul: 32 by 32 tiles, virtual threads, and operands that 8 by 8 threads fetch together."""
    sch = s_tir.Schedule(func)
    i, j, k = sch.get_loops(block := sch.get_sblock("C"))
    (i, j), k = (sch.split(loop, [None, 2, 8, 2]) for loop in (i, j)), sch.split(k, [None, 8])
    sch.reorder(i[0], j[0], i[1], j[1], i[2], j[2], *k, i[3], j[3])
    for name, loops in zip(("blockIdx", "vthread", "threadIdx"), zip(i, j)):
        for loop, axis in zip(loops, "yx"):
            sch.bind(loop, f"{name}.{axis}")
    if extra == "auto":
        sch.write_at(j[2], block, 0, "local")
    else:
        sch.reverse_compute_at(sch.cache_write(block, 0, "local"), j[2])
    for number in (0, 1):
        if extra == "auto":
            sch.read_at(k[0], block, number, "shared")
            continue
        sch.compute_at(cache := sch.cache_read(block, number, "shared.dyn" if number else "shared"), k[0])
        _, y, x, lanes = sch.split(sch.fuse(*sch.get_loops(cache)[-2:]), [None, 8, 8, 4])
        sch.bind(y, "threadIdx.y")
        sch.bind(x, "threadIdx.x")
        sch.vectorize(lanes)
        if extra == "double":
            sch.annotate(cache, "double_buffer_scope", 0)
    sch.decompose_reduction(block, k[0])
    if extra == "pipeline":
        sch.annotate(k[0], "software_pipeline_stage", [0, 0, 2])
        sch.annotate(k[0], "software_pipeline_async_stages", [0])
    return sch.mod["main"]


@pytest.mark.parametrize(
    ("extra", "sizes", "barriers"),
    [(None, (64, 32, 40), 2), (None, (37, "n", "k"), 2), ("auto", (64, 32, 40), 2), ("double", (64, 32, 40), None), ("pipeline", (64, 32, 40), None), ("pipeline", (33, 31, "k"), None)],
)  # fmt: skip
def test_a_matmul_by_hand(extra, sizes, barriers):
    func = build(f"matmul{sizes}")
    (kernel,) = assert_right(func, tiled(func, extra)).kernels
    assert barriers in (None, kernel.text.count('call void @"llvm.nvvm.barrier.cta'))
    assert ("cp.async" in kernel.text) == (sizes[2] == 40 and extra == "pipeline") or "k" in sizes


def test_tensor_cores_by_hand():
    sch = s_tir.Schedule(func := build("tensor_matmul(32, 48, 64)"))
    names, block = get_wmma_intrin_group("shared", "global", "float16", "float32", False), sch.get_sblock("C")
    i, j, k = (sch.split(loop, [None, 16]) for loop in sch.get_loops(block))
    sch.reorder(i[0], j[0], k[0], i[1], j[1], k[1])
    sch.bind(i[0], "blockIdx.x")
    sch.bind(j[0], "threadIdx.y")
    sch.reverse_compute_at(result := sch.cache_write(block, 0, "wmma.accumulator"), j[0])
    for number, side in enumerate("ab"):
        shared, fragment = (
            sch.cache_read(block, number, scope) for scope in ("shared", f"wmma.matrix_{side}")
        )
        sch.compute_at(fragment, k[0])
        sch.compute_at(shared, k[0])
        _, y, x = sch.split(sch.fuse(*sch.get_loops(shared)[-2:]), [None, 3, 32])
        sch.bind(y, "threadIdx.y")
        sch.bind(x, "threadIdx.x")
        sch.tensorize(sch.get_loops(fragment)[-2], names[f"load_{side}"])
    sch.tensorize(sch.get_loops(sch.decompose_reduction(block, k[0]))[-2], names["init"])
    sch.tensorize(sch.get_loops(result)[-2], names["store"])
    sch.tensorize(i[1], names["compute"])
    source = assert_right(func, sch.mod["main"]).inspect_source()
    assert "ldmatrix.sync" in source and "mma.sync.aligned.m16n8k16" in source


@pytest.mark.parametrize("threads", [2, 24, 32, 96, 1024])
@pytest.mark.parametrize("axes", ["xy", "yx"])
def test_a_reduction_across_any_number_of_threads(threads, axes):
    sch = s_tir.Schedule(func := build("total((7, 1100), 'i')"))
    rows, steps = sch.get_loops(sch.get_sblock("Y"))
    blocks, rows = sch.split(rows, [None, 3 if threads < 1024 else 1])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(rows, f"threadIdx.{axes[0]}")
    sch.bind(sch.split(steps, [None, threads])[1], f"threadIdx.{axes[1]}")
    assert_right(func, sch.mod["main"])


LAUNCHED = """
@T.prim_func
def main(A: T.Buffer((4, 64), "float32"), B: T.Buffer((4, 64), "float32")):
    t = T.env_thread("threadIdx.x")
    with T.launch_thread("blockIdx.x", 4) as b:
        S = T.alloc_buffer((64,), scope="shared")
        L = T.alloc_buffer((1,), scope="local")
        T.launch_thread(t, 64)
        S[t] = A[b, t]
        for step in range(6):
            L[0] = T.if_then_else(t >= 1 << step, S[T.max(t - (1 << step), 0)], 0.0)
            S[t] = S[t] + L[0]
        B[b, t] = S[t] + T.tvm_warp_shuffle_down(T.tvm_warp_activemask(), A[b, t], 1, 32, 32)
"""


def test_a_script_that_launches_threads():
    func, a = parse(LAUNCHED), np.arange(256, dtype="float32").reshape(4, 64)
    xtir.ir.assert_structural_equal(from_source(func.script()), func)
    xtir.execute(func, a, b := np.zeros_like(a))
    assert (b == a.cumsum(1) + a + (np.arange(64) % 32 < 31)).all()
    assert_assembles(assert_right(func), "sm_90")


@pytest.mark.parametrize(
    ("old", "new", "target", "message"),
    [
        ("(t, 64)", "(t, 2048)", "cuda", "2048 threads in a block, and the target allows 1024"),
        ("", "", "cuda -max_num_threads=32", "64 threads in a block, and the target allows 32"),
        (
            "",
            "",
            "cuda -max_shared_memory_per_block=128",
            "256 bytes of shared memory, and the target allows 128",
        ),
        ('"blockIdx.x", 4', '"blockIdx.y", 70000', "cuda", "70000 iterations on blockIdx.y"),
        ("", "", "llvm", "GPU"),
        ("", "", "cuda -arch=sm_35", "sm_50"),
    ],
)
def test_limits_are_refused_when_compiling(old, new, target, message):
    with pytest.raises(xtir.XtirError, match=message):
        xtir.compile(parse(LAUNCHED.replace(old, new)), target)


def test_a_symbolic_launch_is_checked_at_the_call():
    sch = s_tir.Schedule(build("program('A[n]', 'i=n: A[i] = 1.0')"))
    sch.bind(sch.get_loops(sch.get_sblock("A"))[0], "threadIdx.x")
    with pytest.raises(xtir.ExecutionError, match="2000 threads in a block"):
        compile_gpu(sch.mod)(np.zeros(2000, "float32"))


def test_a_function_with_no_bound_loop_runs_with_a_warning():
    with pytest.warns(xtir.XtirWarning, match="runs on one thread of the GPU"):
        assert_right(build("gemv(5, 7)"))


def test_names_stay_text():
    func = build("in_place(4, 4)")
    executable = compile_gpu(xtir.IRModule({'a.b "c"\n; é': func}), schedule="default")
    assert_assembles(executable, "sm_80")


def assembled(mod, target):
    executable = compile_gpu(mod, target)
    assert len(ptx.assemble(executable.inspect_source(), executable.target.arch)) == 2
    return executable


ON_THREADS = (TARGET, assembled, 'T.thread_binding({}, thread="blockIdx.x")')


@pytest.mark.parametrize("name", ["bool", "int8", "uint64", "float16", "bfloat16", "float32", "float64"])
def test_operators_and_casts_are_exact(name):
    assert_exact(dtypes.named(name), *ON_THREADS)


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_elementary_functions_of_edge_values(name):
    assert_elementary(name, 2, *ON_THREADS)


@pytest.mark.parametrize(
    "text", sample(["tensor_matmul(32, 32, 96)", "softmax(3, 600)", "permute((40, 'n'), 'ji')"], 1)
)
@pytest.mark.parametrize("syntax", ["mlir", "tvmscript"])
def test_every_stage_survives_as_text(text, syntax):
    def reread(mod):
        return (
            xtir.IRModule.from_op(xtir.ir.parse_mlir(str(mod.op)))
            if syntax == "mlir"
            else from_source(mod.script())
        )

    with xtir.target.Target(TARGET):
        mod = ApplyTargetRules()(xtir.IRModule.from_expr(func := build(text)))
        direct = compile_gpu(mod).inspect_source()
        for step in (*LowerSTir().steps(mod.op), SplitHostDevice()):
            mod = reread(step(mod))
    executable = assert_right(func, mod, tir_pipeline=lambda mod: mod)
    for instruction in ("bar.sync", "shfl.sync", "ldmatrix", "cp.async.cg"):
        assert executable.inspect_source().count(instruction) == direct.count(instruction)
    assert ON_HARDWARE or not any(row.bank_conflicts for row in executable.traffic())
