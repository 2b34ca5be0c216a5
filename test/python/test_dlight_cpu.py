"""The CPU rules keep results, and give every operator vectors and threads."""

import operators as op
import pytest
from operators import SMALL
from support import assert_compiles_right, parse, sample

import xtir
from xtir.dialects import stir, tirx
from xtir.dialects.kernels.rewriting import ancestors, find
from xtir.passes.analysis.accesses import Analysis
from xtir.s_tir import dlight as dl
from xtir.schedule.dlight.apply import default_rules
from xtir.schedule.dlight.strides import count
from xtir.target import Target

HOST = Target("llvm -num-cores=3")
UNITS = [Target(f"llvm -mcpu={name} -num-cores=4") for name in ("skylake-avx512", "haswell", "neoverse-n1")]

LARGE = [
    "matmul(1000, 1003, 997)", "matmul(256, 512, 8192)", "matmul('m', 'n', 'k')", "dense(128, 768, 768)",
    "dense(1, 768, 768)", "conv(1, 64, 64, 56, 3, 1)", "conv(1, 256, 512, 14, 1, 2)", "grouped_conv(8, 16, 16, 28)",
    "depthwise(144, 56, 3, 1)", "softmax(512, 1000)", "layer_norm('m', 768)", "attention(12, 128, 64)",
    "total((1024, 1024), '')", "gemv(1024, 1024, 'r, i')", "permute((1024, 1000), 'ji')", "embedding(512, 768)",
]  # fmt: skip


def build(text):
    return eval(text, vars(op))


def scheduled(func, target):
    with target:
        return dl.ApplyDefaultSchedule(*default_rules())(func)["main"]


@pytest.mark.parametrize("text", sample(SMALL, 34))
def test_results_are_kept(text):
    func = build(text)
    found = scheduled(func, HOST)
    for sizes in [{}, dict.fromkeys("mnkb", 1), {"m": 70, "n": 130, "k": 2, "b": 2}][
        : 1 + 2 * ("'m'" in text)
    ]:
        assert_compiles_right(func, found, sizes=sizes)


@pytest.mark.parametrize("target", UNITS[1:], ids=lambda target: target.mcpu)
@pytest.mark.parametrize("text", sample(SMALL[2::7], 5))
def test_tiles_of_other_cpus_keep_results(text, target):
    func = build(text)
    assert_compiles_right(func, scheduled(func, target))


@pytest.mark.parametrize(("text", "target"), [(t, UNITS[n % 3]) for n, t in enumerate(LARGE)], ids=str)
def test_the_main_work_is_on_vectors_and_threads(text, target):
    func = scheduled(build(text), target).op
    runs = {block: count(Analysis(func).at(block).loops) for block in find(func, stir.BlockOp)}
    for block in (block for block in runs if runs[block] * 4 > max(runs.values())):
        kinds = {loop.kind for loop in ancestors(block) if isinstance(loop, tirx.ForOp)}
        assert {"parallel", "vectorized"} <= kinds, block.label


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("matmul(16, 16, 16)", "Matmul Reduction Fallback"),
        ("matmul(1, 16, 16)", "GEMV Reduction Fallback"),
        ("conv(1, 4, 4, 8, 3, 1)", "Conv2d Reduction Fallback"),
        ("softmax(8, 8)", "Reduction Fallback"),
        ("permute((8, 8), 'ji')", "Transpose Fallback"),
        ("in_place(8, 8)", "Fallback"),
    ],
)
def test_rules_match_on_structure(text, rules):
    func = build(text)
    assert [type(r).__name__ for r in default_rules() if r.apply(func, HOST, False)] == rules.split()


@pytest.mark.parametrize(
    ("text", "packs"),
    [
        ("matmul(5, 128, 40)", False),
        ("conv(1, 3, 8, 32, 3, 1)", False),
        ("matmul(60, 128, 40)", True),
        ("matmul(5, 130, 40)", True),
        ("matmul('m', 128, 40)", True),
    ],
)
def test_an_operand_that_few_tiles_read_is_not_packed(text, packs):
    func = build(text)
    (rule,) = [r for r in (dl.cpu.Matmul(), dl.cpu.Conv2d()) if r.apply(func, UNITS[0], False)]
    sch = rule.apply(func, UNITS[0], False)
    assert (str(sch.trace).count("reindex(") == 2) == packs
    assert_compiles_right(func, sch.mod["main"])


@pytest.mark.parametrize(("rows", "is_kept"), [(256, True), (2048, False)])
def test_a_stencil_is_inlined_where_memory_hides_its_cost(rows, is_kept):
    func = op.program(
        f"X[{rows + 4}, 2048] Y[{rows}, 2048]",
        f"i={rows + 2} j=2048: H[i, j] = X[i, j] + X[i + 1, j] * X[i + 2, j]",
        f"i={rows} j=2048: Y[i, j] = H[i, j] + H[i + 1, j] * H[i + 2, j]",
        temporaries=f"H[{rows + 2}, 2048]",
    )
    assert len(find(scheduled(func, UNITS[0]).op, stir.BlockOp)) == 1 + is_kept


def test_the_trace_is_the_whole_schedule():
    func = op.dense(13, 40, 24)
    first, second = dl.cpu.Matmul().apply(func, HOST, False), xtir.s_tir.Schedule(func)
    first.trace.simplified().apply_to_schedule(second)
    assert second.mod.script() == first.mod.script()


def test_nests_that_are_shared_or_hand_scheduled():
    func = parse("""
        @T.prim_func
        def main(A: T.Buffer((256, 100)), B: T.Buffer((256, 100)), C: T.Buffer((256,))):
            for i in range(256):
                for j in range(100):
                    with T.sblock("B"):
                        vi, vj = T.axis.remap("SS", [i, j])
                        B[vi, vj] = A[vi, vj] * 2.0
                for k in range(100):
                    with T.sblock("C"):
                        vi, vk = T.axis.remap("SR", [i, k])
                        with T.init():
                            C[vi] = 0.0
                        C[vi] = C[vi] + B[vi, vk]
            for own in T.unroll(256):
                with T.sblock("D"):
                    vi = T.axis.spatial(256, own)
                    C[vi] = C[vi] + 1.0
        """)
    found = scheduled(func, HOST)
    assert "for i in T.parallel(256):" in found.script() and "for own in T.unroll(256):" in found.script()
    assert_compiles_right(func, found)


@pytest.mark.parametrize(
    "func",
    [
        op.softmax(4096, 1024),
        op.layer_norm("m", 768),
        op.attention(12, 512, 32),
        op.program(
            "X[516, 2048] Y[512, 2048]",
            "i=514 j=2048: H[i, j] = X[i, j] + X[i + 1, j] * X[i + 2, j]",
            "i=512 j=2048: Y[i, j] = H[i, j] + H[i + 1, j] * H[i + 2, j]",
            temporaries="H[514, 2048]",
        ),
    ],
    ids=["softmax", "layer norm", "attention", "stencils"],
)
def test_a_chain_of_stages_is_one_nest(func):
    assert sum(isinstance(nest, tirx.ForOp) for nest in scheduled(func, UNITS[0]).op.body.ops) == 1
