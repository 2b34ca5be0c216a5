"""The schedule as an object: its options, handles, views of the state, and sampling."""

import math

import numpy as np
import operators as op
import pytest
from support import assert_compiles_right, parse

import xtir
from xtir.passes.pipeline import LowerSTir
from xtir.s_tir import Schedule, ScheduleError
from xtir.s_tir.schedule import DepKind, ExprRV, LoopRV, SBlockRV, StmtSRef, analysis
from xtir.tirx import IndexMap


def stencil():
    return op.program(
        "A[14] C[12]", "i=14: B[i] = A[i] * 2.0", "i=12: C[i] = B[i] + B[i + 2]", temporaries="B[14]"
    )


def test_a_refusal_changes_nothing():
    sch = Schedule(op.matmul(8, 8, 8))
    i, j, k = sch.get_loops("C")
    before = sch.mod.script(), str(sch.trace)
    for step in (
        lambda: sch.parallel(k),
        lambda: sch.compute_inline("C"),
        lambda: sch.split(j, "4"),
        lambda: sch.fuse(i, 3),
    ):
        with pytest.raises(ScheduleError):
            step()
    assert (sch.mod.script(), str(sch.trace)) == before
    sch.reorder(k, i)


@pytest.mark.parametrize(("level", "lines"), [("detail", 5), ("fast", 1), ("none", 1)])
def test_render_levels(level, lines):
    sch = Schedule(op.matmul(8, 8, 8), error_render_level=level)
    with pytest.raises(ScheduleError) as refusal:
        sch.parallel(sch.get_loops("C")[2])
    assert len(str(refusal.value).splitlines()) >= lines and ("rfactor" in str(refusal.value)) == (
        level == "detail"
    )


def test_copies_are_independent_and_share_handles():
    sch = Schedule(op.matmul(8, 8, 8))
    block = sch.get_sblock("C")
    i, j, _ = sch.get_loops(block)
    other = sch.copy()
    other.split(i, [2, 4])
    sch.vectorize(j)
    assert (len(sch.get_loops(block)), len(other.get_loops(block))) == (3, 4)
    assert (sch.get(j).kind, other.get(j).kind) == ("vectorized", "serial")
    assert isinstance(block, SBlockRV) and isinstance(i, LoopRV) and int(sch.get(i).extent) == 8
    sch.remove_rv(i)
    with pytest.raises(ScheduleError, match="does not have"):
        sch.get(i)


def test_modules_of_several_functions():
    sch = Schedule(xtir.IRModule({"first": op.matmul(4, 4, 4), "second": stencil()}))
    assert sch.func_working_on is None
    with pytest.raises(ScheduleError, match="work_on"):
        sch.get_sblock("C")
    sch.work_on("second")
    sch.compute_inline("B")
    (loop,) = sch.get_loops("C")
    with pytest.raises(ScheduleError, match="different functions"):
        sch.merge(loop, sch.get_loops(sch.get_sblock("C", "first"))[0])
    assert sch.mod["first"].script().count("sblock(") == sch.mod["second"].script().count("sblock(")
    with pytest.raises(IndexError):
        sch.get_sblock("B")


def test_check_results_names_the_step_that_the_user_vouched_for():
    sch = Schedule(op.cumulative_sum(4, 6, 0), enable_check=False, check_results=True)
    sch.reorder(*sch.get_loops("Y")[::-1])
    with pytest.raises(ScheduleError, match=r"transform_block_layout.* changes the result"):
        sch.transform_block_layout("Y", lambda i, j: (3 - i, j))
    sch = Schedule(stencil(), check_results=True)
    with pytest.raises(ScheduleError, match=r"unsafe_set_dtype.* changes the result"):
        sch.unsafe_set_dtype("B", 0, "bool")


def test_views_of_the_state():
    sch = Schedule(stencil(), debug_mask="all")
    tile, _ = sch.split(sch.get_loops("C")[0], [3, 4])
    sch.compute_at("B", tile)
    producer, consumer, root = (sch.get_sref(sch.get_sblock(name)) for name in ("B", "C", "root"))
    assert producer.parent.parent == sch.get_sref(tile) and sch.get_sref(tile).parent == root
    assert (producer.parent.seq_index, consumer.parent.seq_index, producer.seq_index) == (0, 1, -1)
    assert sch.get(producer).label == "B" and sch.get_sref(stencil().op) is None
    (dependency,) = sch.state.get_sblock_scope(root).get_deps_by_src(producer)
    assert (dependency.dst, dependency.kind) == (consumer, DepKind.RAW)
    assert sch.state.get_cached_flags(consumer) == (True, True, True)
    assert not sch.state.get_cached_flags(producer).affine_binding  # the tiles overlap
    sch.rolling_buffer("B", 0)
    assert not sch.state.get_cached_flags(sch.get_sref(sch.get_sblock("C"))).region_cover
    assert not sch.state.get_cached_flags(sch.get_sref(sch.get_sblock("root"))).stage_pipeline
    assert analysis.has_block(sch, "B") and not analysis.has_block(sch, "D")
    assert [analysis.is_output_block(sch, sch.get_sblock(name)) for name in "BC"] == [False, True]


def test_sampling_is_seeded_and_reaches_every_tiling():
    def tilings(seed, count):
        sch = Schedule(op.matmul(24, 1, 1), seed=seed)
        loop = sch.get_loops("C")[0]
        return [tuple(map(sch.get, sch.sample_perfect_tile(loop, 3, 4))) for _ in range(count)]

    found = set(tilings(1, 300))
    assert found == {(24 // (b * c), b, c) for b in range(1, 25) for c in range(1, 5) if 24 % (b * c) == 0}
    assert tilings(2, 9) == tilings(2, 9) != tilings(3, 9)


def test_other_samples():
    sch = Schedule(op.matmul(96, "n", 1), seed=1)
    i, j, _ = sch.get_loops("C")
    for _ in range(20):
        factors = [sch.get(factor) for factor in sch.sample_partitioned_tile(i, 4, 2, 8)]
        assert math.prod(factors) == 96 and math.prod(factors[2:]) % 8 == 0
    assert [sch.get(factor) for factor in sch.sample_perfect_tile(i, 2, decision=[5, 5])] == [1, 96]
    assert len(sch.split(j, sch.sample_perfect_tile(j, 3))) == 3
    sample = sch.sample_categorical([3, 5], [0, 1])
    assert isinstance(sample, ExprRV) and sch.get(2 * sample - 1) == 9

    sch = Schedule(stencil(), seed=1)
    places = {sch.get_sref(sch.sample_compute_location("B")) for _ in range(30)}
    assert places == {StmtSRef.inline_mark(), StmtSRef.root_mark(), sch.get_sref(sch.get_loops("C")[0])}


def test_buffers_by_index_name_or_value():
    func = op.matmul(4, 4, 4)
    for which in (1, "B", func.params[1]):
        sch = Schedule(func)
        assert sch.get(sch.cache_read("C", which, "local")).label == "B_local"


def test_index_maps():
    tiled = IndexMap.from_func(lambda i, j: (j // 4, i, j % 4))
    assert tiled.map_indices([1, 6]) == [1, 1, 2] and tiled.map_shape([3, 8]) == [2, 3, 4]
    assert tiled.inverse([3, 8]).is_equivalent_to(IndexMap.from_func(lambda a, i, b: (i, a * 4 + b)))
    with pytest.raises(xtir.XtirError, match="pads"):
        tiled.inverse([3, 7])
    is_padding = tiled.non_surjective_inverse([3, 7])[1]
    assert is_padding(1, 0, 3) and not is_padding(1, 0, 2)

    sch = Schedule(op.matmul(4, 8, 6))
    _, j, k = sch.get_loops("C")
    outer, inner = sch.split(j, [2, 4])
    sch.reorder(outer, k, inner)
    loops = [sch.get(loop) for loop in (outer, k, inner)]
    indices = [loops[1].var.expr, loops[0].var.expr * 4 + loops[2].var.expr]
    suggested = analysis.suggest_index_map(sch.mod["main"].params[1].value, indices, loops, True)
    assert suggested.is_equivalent_to(IndexMap.from_func(lambda k, j: (j // 4, k, j % 4)))


def test_storage_align_pads_the_compacted_buffer():
    func = op.program(
        "A[8, 16] C[16, 8]",
        "i=8 j=16: B[i, j] = A[i, j]",
        "j=16 i=8: C[j, i] = B[i, j]",
        temporaries="B[8, 16]",
    )
    sch = Schedule(func)
    sch.compute_at("B", sch.split(sch.get_loops("C")[0], [4, 4])[0])
    sch.storage_align("B", 0, 0, 4, 1)
    assert "memref<40xf32>" in str(LowerSTir()(sch.mod)["main"].op)
    assert_compiles_right(func, sch.mod)


@pytest.mark.parametrize("keep", ["V[vi] >= X[vi, vk]", "V[vi] > X[vi, vk]", "X[vi, vk] >= V[vi]",
                                  "V[vi] > X[vi, vk] or (V[vi] == X[vi, vk] and I_1[vi] < vk)"])  # fmt: skip
@pytest.mark.parametrize("factored", [0, 1])
def test_argmax_keeps_its_ties_and_nans(keep, factored):
    text = op.argmax(200, 11).script().replace("V[vi] >= X[vi, vk]", keep)
    func = parse(text.replace("-3.4028234663852886e+38", "2") if keep.startswith("X") else text)
    sch = Schedule(func)
    sch.rfactor(sch.split(sch.get_loops("argmax")[1], [None, 4])[factored], 0)
    values = np.random.default_rng(0).choice([*range(12), np.nan, -np.inf], (200, 11)).astype("float32")
    expected, found = ([np.zeros(200, "int32"), np.zeros(200, "float32")] for _ in range(2))
    xtir.execute(func, values, *expected)
    xtir.compile(sch.mod)(values, *found)
    np.testing.assert_array_equal(found, expected)


def test_a_chain_of_stencils_rolls():
    stages = "i=18: B[i] = A[i] * 2.0", "i=16: C[i] = B[i] + B[i + 2]", "i=14: D[i] = C[i] - C[i + 2]"
    sch = Schedule(func := op.program("A[18] D[14]", *stages, temporaries="B[18] C[16]"))
    tile, _ = sch.split(sch.get_loops("D")[0], [None, 4])
    for name in "CB":
        sch.compute_at(name, tile)
    for name in "CB":
        sch.rolling_buffer(name, 0)
    assert sch.mod.script().count("T.sblock_alloc_buffer((1") == 0
    assert_compiles_right(func, sch.mod)


def test_can_decompose_padding_leaves_no_trace():
    sch = Schedule(op.depthwise(2, 4, 3, 1))
    loops = [sch.get_loops(name)[0] for name in "PD"]
    assert [sch.can_decompose_padding(*pair) for pair in zip("PD", loops)] == [True, False]
    assert len(sch.trace.insts) == 4
