"""Rules, the pass that applies them, and the helpers for writing one."""

import operators as op
import pytest
from support import assert_compiles_right

import xtir
from xtir.s_tir import Schedule
from xtir.s_tir import dlight as dl
from xtir.target import Target


def recording(name, seen, result):
    @dl.ScheduleRule.from_callable(name)
    def rule(func, target, tunable):
        seen.append((name, target.num_cores, tunable))
        return result(func)

    return rule


def test_the_first_match_wins_and_is_not_repeated():
    seen = []
    rules = [
        recording(n, seen, r)
        for n, r in (("No", lambda f: None), ("Yes", lambda f: [Schedule(f)]), ("Late", Schedule))
    ]
    assert type(rules[0]).__name__ == "No"
    own = op.in_place(4, 4).with_attr("target", Target("llvm -num-cores=5"))
    with Target("llvm -num-cores=7"):
        once = dl.ApplyDefaultSchedule(*rules)(xtir.IRModule({"a": op.in_place(4, 4), "b": own}))
        twice = dl.ApplyDefaultSchedule(*rules)(once)
    assert seen == [("No", 7, False), ("Yes", 7, False), ("No", 5, False), ("Yes", 5, False)]
    assert list(twice) == ["a", "b"] and twice["b"].attrs["tirx.is_scheduled"]


def test_an_unavailable_rule_is_passed_over():
    class Elsewhere(dl.cpu.Fallback):
        def is_target_available(self, target):
            return False

    with Target("llvm"):
        assert (
            "tirx.is_scheduled" not in dl.ApplyDefaultSchedule(Elsewhere())(op.in_place(4, 4))["main"].attrs
        )


def test_misuse_is_explained():
    with pytest.raises(xtir.XtirError, match="no target is set"):
        dl.ApplyDefaultSchedule(dl.cpu.Fallback())(op.in_place(4, 4))
    with pytest.raises(xtir.XtirError, match="takes rules"):
        dl.ApplyDefaultSchedule(dl.cpu.Fallback)
    with Target("llvm"), pytest.raises(xtir.XtirError, match="Two must return None or one Schedule"):
        dl.ApplyDefaultSchedule(recording("Two", [], lambda f: [Schedule(f)] * 2))(op.in_place(4, 4))


def test_normalizing_drops_unit_axes():
    func = op.conv(1, 4, 8, 6, 3, 1)
    sch = Schedule(func)
    pad, conv = dl.normalize_prim_func(sch)
    assert (pad.dom_kind(), pad.dom(), conv.dom_kind(), conv.dom()) == (
        "SSS",
        [4, 8, 8],
        "SSSRRR",
        [8, 6, 6, 4, 3, 3],
    )
    assert [dl.base.get_extent(sch, loop) for loop in conv.get_loops()] == conv.dom()
    assert pad.is_injective() and pad.is_data_pad(sch) and not pad.is_elementwise(sch)
    assert conv.is_reduction() and conv.is_convolution() and not (conv.is_pool() or conv.is_gemm())
    assert [(b.name, b.shape) for b in conv.read_bufs(sch)] == [("P", (1, 4, 8, 8)), ("W", (8, 4, 3, 3))]
    assert_compiles_right(func, sch.mod)
    sch.split(pad.get_loops()[0], [2, 2])
    assert dl.normalize_prim_func(sch) is None


def test_inlining_helpers():
    func = op.dense(5, 6, 7)
    sch = Schedule(func)
    blocks = dl.normalize_prim_func(sch)
    assert blocks[0].is_layout_transform(sch) and blocks[1].is_gemm() and blocks[-1].is_elementwise(sch)
    assert [block.name for block in dl.try_inline_contiguous_spatial(sch, blocks)] == ["C", "Y"]
    assert_compiles_right(func, sch.mod)


def test_figures():
    sch = Schedule(op.permute((64, 56, 56), "ijk"))
    loops = sch.get_loops("Y")
    assert dl.base.suggest_threads_per_block(Target("llvm"), [sch.get(loop) for loop in loops]) == [64, 1, 1]
    assert [dl.base.get_bytes(name) for name in ("int4", "float16", "int8x4", "bool")] == [1, 2, 4, 1]
    dl.base.auto_vectorize(sch, loops[-1], 8)
    assert "T.vectorized(8)" in sch.mod.script()
