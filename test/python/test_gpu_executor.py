"""The GPU executor reports what is wrong with a kernel, with its line and its threads."""

import re

import numpy as np
import pytest
from gpu_support import build, compile_gpu, needs_executor
from support import parse

import xtir
from xtir.dialects.executor.samples import sample_arguments
from xtir.schedule.dlight.apply import default_rules

pytestmark = needs_executor


def launched(body, threads=64, blocks=1):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return parse(
        '@T.prim_func\ndef main(A: T.Buffer((4096,), "int32"), B: T.Buffer((4096,), "int32")):\n'
        f'    b = T.launch_thread("blockIdx.x", {blocks})\n    t = T.launch_thread("threadIdx.x", {threads})\n'
        f'    S = T.alloc_buffer((2048,), "int32", scope="shared")\n{lines}'
    )


def run(func, without=()):
    with xtir.transform.PassContext(disabled_pass=list(without)):
        executable = compile_gpu(func)
    executable(np.arange(4096, dtype="int32"), b := np.zeros(4096, "int32"))
    return executable, b


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("S[t] = A[t]\nB[t] = S[63 - t]", r":7:.*race: thread \(0, 0, 0\).* reads byte 252 of .*thread \(63, 0, 0\).* wrote; no barrier.*\n.*S\[t\] = A\[t\]"),
        ('S[t] = 1\nT.tvm_storage_sync("shared")\nB[t] = S[63 - t]\nS[t] = 2\nT.tvm_storage_sync("shared")\nB[t + 64] = S[t // 2]', r":9:.*race: .* writes .* read; no barrier"),
        ('S[t] = 1\nT.tvm_storage_sync("warp")\nB[t] = S[63 - t]', "race"),
        ("B[t // 2] = t", r":6:.*race: thread \(0, 0, 0\).* writes byte 0 of B, which thread \(1, 0, 0\)"),
        ('if t < 63:\n    S[t] = t\nT.tvm_storage_sync("shared")\nB[t] = S[63 - t]', r":9:.*thread \(0, 0, 0\).* nothing has written"),
        ('L = T.alloc_buffer((4,), "int32", scope="local")\nL[t // 4 % 4] = 1\nB[t] = L[(t + 1) // 4 % 4]', r":8:.*uninitialised read: thread .* a local buffer"),
        ("B[t] = A[t * 66]", r":6:.*thread \(63, 0, 0\)"),
        ("B[t] = A[A[t] * 66]", r":6:.*index 4158 is out of bounds.*thread \(63, 0, 0\)"),
    ],
)  # fmt: skip
def test_faults(body, message):
    with pytest.raises(xtir.ExecutionError, match=f"(?s){message}"):
        run(launched(body), without=["s_tir.ThreadSync"])


def test_a_barrier_that_only_some_threads_reach(monkeypatch):
    func = launched('if t < 40:\n    T.tvm_storage_sync("shared")\n    B[t] = 1')
    assert run(func)[1].sum() == 40
    monkeypatch.setattr("xtir.passes.gpu.support.unification.converge_explicit", lambda kernel: None)
    with pytest.raises(xtir.ExecutionError, match=r"(?s):7:.*barrier.*thread \(40, 0, 0\)"):
        run(func)


def test_blocks_cannot_wait_for_each_other():
    with pytest.raises(xtir.RaceError, match="blocks run in any order"):
        run(
            launched(
                'B[b * 64 + t] = t\nT.tvm_storage_sync("shared")\nB[b * 64 + t + 200] = B[(1 - b) * 64 + t]',
                blocks=2,
            )
        )


def test_what_is_no_fault():
    body = 'S[t] = A[t]\nT.tvm_storage_sync("warp")\nB[t] = S[t // 32 * 32 + 31 - t % 32]\nB[64] = 7'
    assert run(launched(body), without=["s_tir.ThreadSync"])[1][[0, 32, 64]].tolist() == [31, 63, 7]


@pytest.mark.parametrize(
    ("stride", "conflicts", "uncoalesced"), [(0, 0, 0), (1, 0, 0), (2, 2, 2), (3, 0, 2), (32, 62, 2)]
)
def test_counts(stride, conflicts, uncoalesced):
    executable, _ = run(launched(f"S[t * {stride}] = A[t * {stride}]\nB[t] = S[0] + S[{63 * stride}]"))
    rows = {(row.space, row.writes): row for row in executable.traffic(reset=True) if "= A[" in row.line}
    assert (rows["shared", True].bank_conflicts, rows["global", False].uncoalesced) == (
        conflicts,
        uncoalesced,
    )
    assert rows["global", False].requests == 2 and executable.traffic() == []


@pytest.mark.parametrize(
    "text",
    [
        "tensor_matmul(32, 32, 256)",
        "matmul(32, 32, 80)",
        "matmul(32, 32, 32)",
        "softmax(2, 2048)",
        "total((256, 40), 'j')",
    ],
)
def test_every_barrier_and_wait_is_missed_when_it_is_deleted(text):
    func = build(text)
    with xtir.target.Target("cuda"):
        scheduled = xtir.s_tir.dlight.ApplyDefaultSchedule(*default_rules())(func)
    executable = compile_gpu(scheduled)
    (kernel,) = executable.kernels
    whole = kernel.ptx
    found = list(re.finditer(r"(bar\.sync|cp\.async\.wait_group)[^;]*;", whole))
    assert len(found) >= 1 + ("matmul" in text)
    for instruction in found:
        kernel.ptx = whole[: instruction.start()] + whole[instruction.end() :]
        executable.device._programs.clear()
        with pytest.raises(xtir.RaceError):
            executable(*sample_arguments(func.op))
