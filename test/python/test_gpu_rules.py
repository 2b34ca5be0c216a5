"""The GPU rules keep results with no race, assemble with no spills, and use memory well."""

import pytest
from gpu_support import TARGET, assert_assembles, assert_right, build, compile_gpu, needs_executor
from operators import SMALL
from support import sample

import xtir
from xtir import s_tir
from xtir.dialects import stir, tirx
from xtir.dialects.executor.samples import sample_arguments
from xtir.dialects.kernels.rewriting import find
from xtir.passes.analysis.threads import threads_around
from xtir.s_tir import dlight as dl
from xtir.schedule.dlight.apply import default_rules
from xtir.target import Target

TENSOR_CORES = [
    "tensor_matmul(64, 64, 160)", "tensor_matmul(33, 70, 35, 'r, i', 'j, r')", "tensor_matmul('m', 48, 64, b='j, r')",
    "tensor_matmul(40, 32, 96, dtype='bfloat16')", "tensor_matmul(40, 48, 192, b='j, r', dtype='int8', sums='int32')",
    "tensor_matmul(20, 20, 20, 'r, i', dtype='int8', sums='int32')", "half_dense(2, 20, 40, 100)",
]  # fmt: skip
OTHERS = [
    "four_bit(1, 24, 256)",
    "four_bit(3, 24, 256)",
    "rms_norm(5, 1024)",
    "rms_norm('m', 'n')",
    "total((2, 40000), 'i')",
]
LARGE = [
    "tensor_matmul(4096, 4096, 4096)", "tensor_matmul(4000, 4000, 4000)", "matmul(4096, 4096, 4096)", "half_dense(4, 'm', 768, 768)",
    "four_bit(1, 4096, 4096)", "gemv(4096, 4096, 'r, i')", "softmax(4096, 4096)", "rms_norm('m', 4096)",
    "permute((4096, 4000), 'ji')",
]  # fmt: skip


def sizes_for(text):
    return [{}, dict.fromkeys("mnkb", 1), {"m": 70, "n": 130, "k": 2, "b": 2}][: 1 + 2 * ("'m'" in text)]


def by(rule, func, target=TARGET):
    return rule.apply(func, Target(target), False).mod["main"]


@pytest.mark.parametrize("text", sample(SMALL, 9) + TENSOR_CORES + OTHERS)
def test_results_are_kept(text):
    executable = assert_right(build(text), schedule="default", sizes=sizes_for(text))
    assert ("nvvm.mma" in "".join(kernel.text for kernel in executable.kernels)) >= (text in TENSOR_CORES)


@pytest.mark.parametrize("text", LARGE)
def test_large_kernels_assemble_with_no_spills(text):
    executable = compile_gpu(build(text), "cuda", schedule="default")
    for arch in ("sm_80", "sm_90"):
        assert_assembles(executable, arch)


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (dl.gpu.Matmul(), "dense(40, 40, 24)"),
        (dl.gpu.GEMV(), "dequantized(1, 20, 128)"),
        (dl.gpu.LowBatchGEMV(), "four_bit('m', 24, 256)"),
        (dl.gpu.LowBatchGEMV(bucket=3), "matmul('m', 40, 64)"),
        (dl.gpu.Reduction(), "total((9, 200), 'i')"),
        (dl.gpu.GeneralReduction(), "layer_norm(9, 200)"),
        (dl.gpu.RMSNorm(), "rms_norm(9, 256)"),
        (dl.gpu.Transpose(), "permute((40, 70), 'ji')"),
        (dl.gpu.Fallback(), "dense(13, 40, 24)"),
        (dl.gpu.Fallback(), "softmax('m', 'n')"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_each_rule(rule, text):
    executable = assert_right(func := build(text), by(rule, func), sizes=sizes_for(text))
    assert_assembles(executable, "sm_80")
    assert_assembles(executable, "sm_90a")
    assert rule.apply(func, Target("llvm"), False) is None


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("matmul(16, 16, 16)", "Matmul Reduction GeneralReduction Fallback"),
        ("matmul(1, 16, 16)", "GEMV Reduction GeneralReduction Fallback"),
        ("rms_norm(8, 8)", "RMSNorm Reduction GeneralReduction Fallback"),
        ("softmax(8, 8)", "GeneralReduction Fallback"),
        ("permute((8, 8), 'ji')", "Transpose Fallback"),
        ("in_place(8, 8)", "Fallback"),
    ],
)
def test_rules_match_on_structure(text, rules):
    blocks = find(build(text).op, stir.BlockOp)
    assert [
        type(r).__name__ for r in default_rules(Target("cuda")) if any(map(r.matches, blocks))
    ] == rules.split()


@pytest.mark.parametrize(
    "text", ["matmul(40, 40, 40)", "tensor_matmul(64, 64, 64)", "softmax(4, 900)", "permute((40, 70), 'ji')"]
)
def test_rules_stay_within_a_small_target(text):
    target = f"{TARGET} -max_num_threads=64 -max_shared_memory_per_block=4096"
    assert_right(build(text), target=target, schedule="default")


@pytest.mark.parametrize("text", ["dense(13, 40, 24)", "softmax('m', 'n')", "cumulative_sum(20, 37, 0)"])
def test_default_gpu_schedule(text):
    with Target(TARGET):
        found = s_tir.transform.DefaultGPUSchedule()(xtir.IRModule.from_expr(func := build(text)))["main"]
    assert len(blocks := find(found.op, stir.BlockOp)) == len(find(func.op, stir.BlockOp))
    assert all([loop.axis for loop in threads_around(b)] == ["threadIdx.x"] for b in blocks)
    assert_right(func, found)


def test_the_trace_is_the_whole_schedule():
    func = build("half_dense(2, 20, 40, 100)")
    first, second = dl.gpu.Matmul().apply(func, Target("cuda"), False), s_tir.Schedule(func)
    first.trace.simplified().apply_to_schedule(second)
    assert second.mod.script() == first.mod.script()


def traffic_of(text):
    executable = compile_gpu(func := build(text), schedule="default")
    executable(*sample_arguments(func.op))
    return executable.traffic()


@needs_executor
@pytest.mark.parametrize(
    "text",
    [
        "tensor_matmul(1536, 1152, 128)",
        "tensor_matmul(128, 128, 128, 'r, i', 'j, r', 'bfloat16')",
        "matmul(256, 256, 64)",
    ],
)
def test_a_product_loads_whole_vectors_and_has_no_bank_conflicts(text):
    rows = traffic_of(text)
    assert {row.bytes for row in rows if row.space == "global" and not row.writes} == {16}
    assert any(row.space == "shared" for row in rows)
    assert [row for row in rows if row.bank_conflicts or row.uncoalesced] == []


@needs_executor
@pytest.mark.parametrize(
    "text", ["permute((512, 256), 'ji')", "permute((100, 70), 'ji')", "permute((64, 64), 'ji', 'float16')"]
)
def test_a_transpose_has_no_bank_conflicts(text):
    rows = traffic_of(text)
    assert {row.space for row in rows} == {"global", "shared"}
    assert [row for row in rows if row.bank_conflicts or row.uncoalesced] == []


def test_helpers_of_rules():
    sch = s_tir.Schedule(build("in_place('m', 48)"))
    columns, rows = sch.get_loops(sch.get_sblock("X"))
    assert dl.base.max_threads_per_block(Target("cuda")) == 1024
    assert dl.base.suggest_threads_per_block(Target("cuda"), [sch.get(rows), sch.get(columns)]) == [32, 32]
    dl.base.auto_vectorize(sch, columns, 4)
    assert [loop.stop for loop in find(sch.mod["main"].op, tirx.ForOp) if loop.kind == "vectorized"] == [4]
