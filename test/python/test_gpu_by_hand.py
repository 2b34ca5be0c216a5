"""Bound loops whose threads work together run as a launch, or are refused."""

import re
from functools import partial

import numpy as np
import pytest
from gpu_support import build, compile_gpu, needs_executor
from kernels_by_hand import CASES, placements
from support import parse, sample
from test_opencl import device  # noqa: F401

import xtir
from xtir import s_tir

pytestmark = pytest.mark.filterwarnings("error::xtir.XtirWarning")


@pytest.mark.parametrize(("name", "place"), sample(placements(), 18))
def test_on_cuda_and_on_the_reference_executor(name, place):
    func = CASES[name].function(place)
    CASES[name].check(partial(xtir.execute, func))
    CASES[name].check(compile_gpu(func))


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(("name", "place"), sample(placements(), 5))
def test_on_opencl(name, place):
    CASES[name].check(xtir.compile(CASES[name].function(place), "opencl"))


@pytest.mark.parametrize(("name", "place"), sample([p for p in placements() if CASES[p[0]].shared], 5))
def test_lowering_adds_the_barriers_that_shared_buffers_need(name, place):
    func = CASES[name].function(place, barriers=False)
    CASES[name].check(partial(xtir.execute, func))
    CASES[name].check(compile_gpu(func))


def test_the_default_schedule_leaves_them_alone():
    case = CASES["matmul_in_blocks"]
    case.check(compile_gpu(case.function("block"), schedule="default"))


@pytest.mark.parametrize("schedule", [None, "default"])
def test_the_cpu_refuses(schedule):
    with pytest.raises(xtir.XtirError, match='need a GPU; compile for "cuda", with emulate=True'):
        xtir.compile(CASES["matmul_in_blocks"].function("thread"), schedule=schedule)


def test_steps_that_keep_each_threads_order_are_accepted():
    case = CASES["matmul_in_blocks"]
    sch = s_tir.Schedule(case.function("block"), check_results=True)
    _, inner = sch.split(sch.get_loops("update")[-1], [None, 3])
    sch.unroll(inner)
    case.check(compile_gpu(sch.mod))


@pytest.mark.parametrize(
    "step",
    [
        lambda sch: sch.split(sch.get_loops("cta")[-1], [2, 2]),
        lambda sch: sch.fuse(*sch.get_loops("cta")[-2:]),
        lambda sch: sch.unroll(sch.get_loops("cta")[-1]),
        lambda sch: sch.bind(sch.get_loops("update")[-1], "threadIdx.z"),
        lambda sch: sch.cache_read("update", 1, "local"),
        lambda sch: sch.set_scope("fetch", 0, "local"),
    ],
)
def test_other_steps_are_refused(step):
    with pytest.raises(s_tir.ScheduleError):
        step(s_tir.Schedule(CASES["matmul_in_blocks"].function("block")))


@pytest.mark.parametrize("total", ["B", "S"])
def test_a_sum_over_threads_that_run_together_is_refused(total):
    func = parse(f"""
        @T.prim_func
        def main(A: T.Buffer((32,)), B: T.Buffer((1,))):
            for t in T.thread_binding(32, thread="threadIdx.x"):
                S = T.alloc_buffer((32,), scope="shared")
                S[t] = A[t]
                T.tvm_storage_sync("shared")
                {total}[0] = {total}[0] + A[31 - t]
        """)
    with pytest.raises(xtir.XtirError, match=f"all update one element of {total}; combine their values"):
        compile_gpu(func)


REWRITTEN = """
@T.prim_func
def main(A: T.Buffer((1,), "int32"), B: T.Buffer((2, 64), "int32"), C: T.Buffer((64,), "int32")):
    t = T.launch_thread("threadIdx.x", 64)
    B[0, t] = A[0]
    T.tvm_storage_sync("shared")
    if t == 0:
        A[0] = 7
    T.tvm_storage_sync("shared")
    B[1, t] = A[0] + C[t]
"""
REWRITTEN_IN_BOUND_LOOPS = """
@T.prim_func
def main(A: T.Buffer((4, 64), "float32"), S: T.Buffer((4,), "float32")):
    for b in T.thread_binding(4, thread="blockIdx.x"):
        for step in T.unroll(2):
            for t in T.thread_binding(64, thread="threadIdx.x"):
                A[b, t] = A[b, t] + S[b]
            S[b] = A[b, 5]
"""


def loads_between_barriers(text):
    parts = compile_gpu(parse(text)).inspect_source().split("bar.sync")
    return [sorted(re.findall(r"ld\.global(?:\.nc)?", part)) for part in parts]


def test_ptx_loads_again_what_another_thread_may_have_written():
    assert loads_between_barriers(REWRITTEN)[-1] == ["ld.global", "ld.global.nc"]
    assert all("ld.global" in loads for loads in loads_between_barriers(REWRITTEN_IN_BOUND_LOOPS))


@needs_executor
def test_the_executor_shows_the_stale_load_that_noalias_would_allow(monkeypatch):
    def second_row():
        a, b, c = (np.zeros(shape, "int32") for shape in (1, (2, 64), 64))
        compile_gpu(parse(REWRITTEN))(a, b, c)
        return b[1].tolist()

    assert second_row() == [7] * 64
    monkeypatch.setattr("xtir.passes.analysis.threads.changes_across_barriers", lambda *_: False)
    assert second_row() == [7] + [0] * 63


def test_ptx_reads_operands_through_the_read_only_cache():
    source = compile_gpu(build("matmul(64, 64, 64)"), schedule="default").inspect_source()
    assert "bar.sync" in source
    assert set(re.findall(r"ld\.global(?:\.nc)?", source)) == {"ld.global.nc"}


@pytest.mark.usefixtures("device")
def test_opencl_restricts_only_what_no_other_work_item_changes():
    executable = xtir.compile(parse(REWRITTEN), "opencl")
    source = executable.inspect_source()
    assert re.findall(r"__global (const )?\w+ \*(restrict )?\w*[ABC]", source) == [
        ("", ""),
        ("", ""),
        ("const ", "restrict "),
    ]
    assert source.count("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)") == 2
    b = np.zeros((2, 64), "int32")
    executable(np.ones(1, "int32"), b, np.zeros(64, "int32"))
    assert b.tolist() == [[1] * 64, [7] * 64]
