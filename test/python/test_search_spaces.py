"""The enumeration is complete, each space keeps results, and the cost model knows better from worse."""

import itertools
import math

import operators as op
import pytest
from gpu_support import TARGET, assert_right, build
from support import assert_compiles_right

import xtir
from xtir import s_tir
from xtir.s_tir import dlight as dl
from xtir.s_tir import meta_schedule as ms
from xtir.schedule.dlight.choices import Choices
from xtir.schedule.search.cost import CostModel
from xtir.schedule.search.geometry import Estimate
from xtir.schedule.search.spaces import spaces_for
from xtir.schedule.search.tasks import structure_of
from xtir.target import Target

CPU = Target("llvm -num-cores=4")


def brute_force(sch, depth):
    """Tries each primitive on every loop and pair of loops, and lets the schedule refuse."""
    yield structure_of(sch.mod["main"])
    loops = sch.get_loops(sch.get_sblock("C")) if depth else []
    steps = [("split", loop, [None, 2]) for loop in loops if sch.get(loop).extent.constant > 2]
    steps += [(name, *pair) for pair in itertools.permutations(loops, 2) for name in ("fuse", "reorder")]
    for name, *arguments in steps:
        try:
            getattr(child := sch.copy(), name)(*arguments)
        except s_tir.ScheduleError:
            continue
        yield from brute_force(child, depth - 1)


def test_enumeration_equals_brute_force():
    func = op.matmul(4, 2, 8)
    space = ms.Enumeration(
        func, CPU, depth=2, primitives=["split", "fuse", "reorder"], factors=[2], bound=False
    )
    listed = [node.key for node in space]
    assert len(listed) == len(set(listed)) > 30
    assert set(listed) == set(brute_force(s_tir.Schedule(func), 2))


@pytest.mark.parametrize(
    ("text", "target", "primitives"),
    [
        ("matmul(64, 256, 128)", CPU, "reorder parallel vectorize"),
        ("total((4096, 64), 'j')", CPU, "reorder rfactor parallel vectorize"),
        ("gemv(512, 512)", CPU, "reverse_compute_at parallel vectorize"),
        ("in_place(4096, 512)", Target("cuda"), "reorder fuse bind"),
    ],
)
def test_pruning_keeps_the_optimum(text, target, primitives):
    options = {"depth": 3, "primitives": primitives.split(), "keep": 1}
    whole, pruned = (ms.Enumeration(build(text), target, bound=bound, **options) for bound in (False, True))
    everything = list(whole)
    assert min(node.seconds for node in pruned) == min(node.seconds for node in everything)
    assert pruned.counts["pruned"] > 0 or "matmul" not in text
    for node in everything:
        above = node
        while (above := above.parent) is not None:
            assert whole.lower_bound(above, 3 - len(above.steps)) <= node.seconds * (1 + 1e-9)


def test_enumeration_is_lazy_and_keeps_results():
    func = op.gemv(8, 20)
    for node in itertools.islice(ms.Enumeration(func, depth=12), 1, 120, 15):
        assert_compiles_right(func, node.schedule.mod["main"])


KERNELS = [
    "matmul(33, 70, 35)", "dense('m', 40, 24)", "conv(1, 4, 32, 9, 3, 1)", "depthwise(5, 18, 3, 1)",
    "softmax(37, 70)", "gemv(37, 301)", "total((300, 70), 'j')", "permute((70, 50), 'ji')",
    "cumulative_sum(20, 37, 0)", "argmax(20, 37)", "in_place(20, 37)",
]  # fmt: skip


@pytest.mark.parametrize("space", ["rules", "generic"])
@pytest.mark.parametrize("text", KERNELS)
def test_random_candidates_keep_results(text, space):
    func, make = build(text), spaces_for(space)[space]
    for seed in (1, 2):
        with CPU:
            found = make(func, CPU, choices := Choices(chance=0.7, seed=seed)).mod["main"]
        assert_compiles_right(func, found)
    with CPU:
        assert structure_of(make(func, CPU, Choices(choices.changed)).mod["main"]) == structure_of(found)


@pytest.mark.parametrize("space", ["rules", "generic"])
@pytest.mark.parametrize("text", [*KERNELS[::2], "tensor_matmul(64, 64, 96)"])
def test_random_gpu_candidates_keep_results(text, space):
    func = build(text)
    with Target(TARGET) as target:
        found = spaces_for(space)[space](func, target, Choices(chance=0.5, seed=3)).mod["main"]
    assert_right(func, found)


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (dl.cpu.Matmul(), "matmul(24, 64, 32)"),
        (dl.cpu.Conv2d(), "conv(1, 4, 32, 8, 3, 1)"),
        (dl.cpu.GEMV(), "gemv(40, 256)"),
        (dl.cpu.Reduction(), "softmax(20, 256)"),
        (dl.cpu.Transpose(), "permute((64, 64), 'ji')"),
        (dl.cpu.Fallback(), "in_place(20, 128)"),
        (dl.gpu.Matmul(), "matmul(64, 64, 32)"),
        (dl.gpu.GEMV(), "gemv(40, 256)"),
        (dl.gpu.LowBatchGEMV(), "matmul(3, 21, 256, b='j, r')"),
        (dl.gpu.RMSNorm(), "rms_norm(5, 512)"),
        (dl.gpu.Reduction(), "total((20, 256), 'i')"),
        (dl.gpu.GeneralReduction(), "softmax(20, 256)"),
        (dl.gpu.Transpose(), "permute((64, 64), 'ji')"),
        (dl.gpu.Fallback(), "in_place(20, 128)"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_every_rule_has_a_space_that_starts_at_its_default(rule, text):
    func, target = build(text), CPU if rule.is_target_available(CPU) else Target(TARGET)
    with target:
        default, space = rule.apply(func, target, False), rule.apply(func, target, True)
        space[0].trace.apply_to_schedule(
            redrawn := s_tir.Schedule(func, seed=2), decision_provider=lambda *_: None
        )
    programs = [structure_of(sch.mod["main"]) for sch in (*space, redrawn)]
    assert "sample" not in str(default.trace) and programs[0] == structure_of(default.mod["main"])
    assert len(set(programs)) > 1
    for sch in (space[-1], redrawn):
        (assert_right if target.is_gpu else assert_compiles_right)(func, sch.mod["main"])


def test_each_good_step_lowers_the_estimate():
    sch = s_tir.Schedule(op.matmul(512, 512, 512))
    i, j, r = sch.get_loops(sch.get_sblock("C"))
    outer, inner = sch.split(j, [None, 16])
    times = [ms.estimate(sch.mod["main"], CPU).seconds]
    for step, *loops in [(sch.reorder, r, outer, inner), (sch.vectorize, inner), (sch.parallel, i)]:
        step(*loops)
        times.append(ms.estimate(sch.mod["main"], CPU).seconds)
    times.append(
        ms.estimate(dl.cpu.Matmul().apply(op.matmul(512, 512, 512), CPU, False).mod["main"], CPU).seconds
    )
    assert all(before > 1.2 * after for before, after in itertools.pairwise(times))


def test_the_gpu_estimate_sees_coalescing_occupancy_and_limits():
    def seconds(blocks, threads, size=1024):
        sch = s_tir.Schedule(op.permute((size, size), "ij"))
        loops = sch.get_loops(sch.get_sblock("Y"))
        for number, axis in ((blocks, "blockIdx.x"), (threads, "threadIdx.x")):
            if number is not None:
                sch.bind(loops[number], axis)
        return ms.estimate(sch.mod["main"], Target("cuda")).seconds

    assert 2 * seconds(0, 1) < min(seconds(1, 0), seconds(None, 1), seconds(0, None))
    assert seconds(0, 1, 2048) == math.inf


def test_the_trees_learn_what_the_analysis_misses():
    model, estimates = CostModel(), [Estimate(1 + n / 100, {"spills": n % 2}) for n in range(30)]
    assert model.predict(estimates[1:3]) == [1.01, 1.02]
    for kernel, unit in (("a", 1), ("b", 1000)):
        for own in estimates:
            model.update(kernel, own, unit * own.seconds * (1 + 2 * own.features["spills"]))
    spilling, clean = model.predict(estimates[1:3])
    assert spilling / clean == pytest.approx(3, rel=0.05)


def test_bad_enumerations_are_refused():
    with pytest.raises(xtir.XtirError, match="no primitive 'splt'.*split"):
        ms.Enumeration(op.matmul(2, 2, 2), primitives=["splt"])
    with pytest.raises(xtir.XtirError, match="each factor at least 2"):
        ms.Enumeration(op.matmul(2, 2, 2), factors=[1])
