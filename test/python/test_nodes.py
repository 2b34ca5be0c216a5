"""What `sch.get` returns reads as TVM's nodes do, and `ScheduleState.replace` puts others in their place."""

import numpy as np
import pytest

import xtir
from xtir import s_tir, te, tirx
from xtir.dialects import stir
from xtir.s_tir import SBlock, SBlockRealize, ScheduleError
from xtir.script import tirx as T


@T.prim_func
def weighted(a: T.handle, B: T.Buffer((8, 4), "uint8"), C: T.Buffer((8,), "float32")):
    n = T.int64()
    A = T.match_buffer(a, (8, n))
    for i in T.parallel(8):
        for k in T.serial(n, annotations={"note": 1}):
            with T.sblock("C"):
                vi, vk = T.axis.remap("SR", [i, k])
                T.sblock_attr({"kind": "sum"})
                with T.init():
                    C[vi] = 0.0
                C[vi] = C[vi] + T.exp(A[vi, vk]) * T.Cast("float32", B[vi, vk % 4])


@T.prim_func
def two_stages(A: T.Buffer((6,), "float32"), C: T.Buffer((6,), "float32")):
    B = T.sblock_alloc_buffer((6,), scope="local")
    for i in range(6):
        with T.sblock("B"):
            vi = T.axis.spatial(6, i)
            B[vi] = A[vi] * 2.0
    for i in range(6):
        with T.sblock("C"):
            vi = T.axis.spatial(6, i)
            C[vi] = B[vi] + 1.0


@T.prim_func
def squares(A: T.Buffer((6,), "float32"), B: T.Buffer((6,), "float32", scope="local")):
    for j in range(6):
        with T.sblock("square"):
            vj = T.axis.spatial(6, j)
            B[vj] = A[vj] * A[vj]


def result_of(mod):
    c = np.zeros(6, "float32")
    xtir.compile(mod)["main"](np.arange(6, dtype="float32"), c)
    return c.tolist()


def test_a_block():
    sch = s_tir.Schedule(weighted)
    block = sch.get(sch.get_sblock("C"))
    assert isinstance(block, SBlock) and isinstance(block.op, stir.BlockOp) and block.kinds == "SR"
    assert (block.name_hint, block.annotations, block.alloc_buffers) == ("C", {"kind": "sum"}, [])
    row, step = block.iter_vars
    assert (row.iter_type, step.iter_type) == (tirx.IterVar.DataPar, tirx.IterVar.CommReduce)
    assert isinstance(row.dom.extent, tirx.IntImm) and row.dom.extent.value == 8 and row.dom.min == 0
    assert isinstance(step.dom.extent, tirx.Var) and not isinstance(step.dom.extent, tirx.IntImm)
    a, b = block.reads
    assert [(read.source.name, read.source.dtype) for read in block.reads] == [
        ("A", "float32"),
        ("B", "uint8"),
    ]
    assert a.source.shape[1].same_as(step.dom.extent) and a.source.scope() == "global"
    assert {span.min for span in a.region} == {row.var, step.var}
    assert isinstance(b.region[1].min, tirx.FloorMod) and (b.region[1].min.b, b.region[1].extent) == (4, 1)
    assert isinstance(block.init, tirx.BufferStore) and isinstance(block.init.value, tirx.FloatImm)
    store = block.body
    assert store.buffer == block.writes[0].source and store.indices == [row.var]
    assert isinstance(store.value, tirx.Add) and isinstance(store.value.a, tirx.TensorLoad)
    call, cast = store.value.b.a, store.value.b.b
    assert call.op.name == "tirx.exp" and call.args[0].source == a.source
    assert isinstance(cast, tirx.Cast) and (cast.dtype, cast.value.dtype) == ("float32", "uint8")


def test_loops_and_the_way_down_from_the_function():
    sch = s_tir.Schedule(weighted)
    i, k = sch.get_loops("C")
    rows, steps = sch.get(i), sch.get(k)
    assert isinstance(rows, tirx.For) and not isinstance(rows, SBlock) and rows.body == steps
    assert (rows.loop_var.name, rows.min, rows.extent, rows.kind) == ("i", 0, 8, tirx.ForKind.PARALLEL)
    assert rows.extent % 4 == 0 and rows.extent > 4 and list(range(rows.extent))[-1] == 7
    assert steps.annotations == {"note": 1} and steps.thread_binding is None and steps.step is None
    with pytest.raises(xtir.XtirError, match="known only at run time"):
        assert steps.extent > 4
    root = sch.mod["main"].body.block
    assert root == sch.get(sch.get_sblock("root")) and root.name_hint == "root" and root.body == rows
    assert sch.get_sref(rows).stmt == rows and sch.get_sref(rows).parent.stmt == root


def test_predicates_regions_and_views_as_arguments():
    sch = s_tir.Schedule(two_stages)
    (loop,) = sch.get_loops("C")
    outer, inner = sch.split(loop, [None, sch.get(loop).extent - 2])
    realize = sch.get(inner).body
    (binding,) = realize.iter_values
    assert isinstance(realize, SBlockRealize) and isinstance(realize.predicate, tirx.LT)
    assert (realize.predicate.a, realize.predicate.b) == (binding, 6)
    assert (binding.a.a, binding.a.b, binding.b) == (sch.get(outer).loop_var, 4, sch.get(inner).loop_var)
    sch.bind(outer, "blockIdx.x")
    assert sch.get(outer).thread_binding.thread_tag == "blockIdx.x"

    sch = s_tir.Schedule(two_stages)
    tile = sch.get(sch.blockize(sch.split(sch.get_loops("B")[0], [2, 3])[1]))
    (span,) = tile.reads[0].region
    assert (span.min, span.extent) == (tile.iter_vars[0].var * 3, 3)
    assert sch.get(sch.cache_read("C", sch.get(sch.get_sblock("C")).reads[0].source, "global")).name_hint
    assert [buffer.scope() for buffer in sch.get(sch.get_sblock("root")).alloc_buffers] == ["local", "global"]


def test_the_classes_also_build_expressions():
    a = te.placeholder((6,), name="a")
    b = te.compute((6,), lambda i: tirx.Select(tirx.all(i > 0, i < 5), tirx.Max(a[i], tirx.const(2.0)), tirx.Cast("float32", tirx.IntImm("int32", 9))))  # fmt: skip
    assert result_of(te.create_prim_func([a, b])) == [9, 2, 2, 3, 4, 9]


def test_replace_a_loop_by_one_that_is_built():
    sch = s_tir.Schedule(two_stages)
    block = sch.get_sblock("C")
    (loop,) = sch.get_loops(block)
    before, old = sch.mod, sch.get(loop)
    half = tirx.For(old.loop_var, 0, 3, tirx.ForKind.UNROLLED, old.body)
    sch.state.replace(sch.get_sref(loop), half)
    assert sch.get(loop).kind == tirx.ForKind.UNROLLED and sch.get(sch.get_loops(block)[0]) == sch.get(loop)
    assert result_of(sch.mod) == [1, 3, 5, 0, 0, 0] and result_of(before) == [1, 3, 5, 7, 9, 11]

    x, y = tirx.Var("x", "int32"), tirx.Var("y", "int32")
    body = SBlockRealize([x * 4 + y], x * 4 + y < 5, sch.get(block))
    sch.state.replace(sch.get_sref(loop), tirx.For(x, 0, 2, 0, tirx.For(y, 0, 4, 0, body)))
    sch.vectorize(sch.get_loops(block)[1])
    assert result_of(sch.mod) == [1, 3, 5, 7, 9, 0]


def test_replace_by_statements_of_another_function():
    state = s_tir.ScheduleState(two_stages)
    first, second = state.mod["main"].body.block.body
    reference = state.get_sref(second.body.block)
    state.replace(state.get_sref(first), squares.body.block.body)
    assert result_of(state.mod) == [1, 2, 5, 10, 17, 26]
    (dependency,) = state.get_sblock_scope(state.get_sref(state.mod["main"])).get_deps_by_dst(
        state.get_sref(state.mod["main"].body.block.body[1].body.block)
    )
    assert dependency.src.stmt.name_hint == "square" and state.get_cached_flags(reference).region_cover


def test_replace_blocks_and_keep_their_handles():
    sch = s_tir.Schedule(two_stages)
    handle, root = sch.get_sblock("B"), sch.get_sblock("root")
    old = sch.get(handle)
    renamed = SBlock(old.iter_vars, old.reads, old.writes, "twice", old.body, annotations={"mine": 1})
    sch.state.replace(sch.get_sref(handle), renamed, {old: renamed})
    assert (sch.get(handle).name_hint, sch.get(handle).annotations) == ("twice", {"mine": 1})
    last = sch.get_sblock("C")
    whole = sch.get(root)
    sch.state.replace(
        sch.get_sref(root), SBlock([], [], [], "root", whole.body[0], None, whole.alloc_buffers)
    )
    assert sch.get_child_blocks(root) and result_of(sch.mod) == [0] * 6
    with pytest.raises(ScheduleError, match="which replace removed"):
        sch.get(last)


def test_a_replacement_that_is_refused_changes_nothing():
    sch = s_tir.Schedule(two_stages, check_results=True)
    (loop,) = sch.get_loops("C")
    old, text = sch.get(loop), sch.mod.script()
    refusals = [
        (old.body.block, "a loop by a For"),
        (weighted.body.block.body, "which is not defined at its place"),
        (tirx.For(old.loop_var, 0, 3, 0, old.body), "changes the result"),
    ]
    for target, message in refusals:
        with pytest.raises(ScheduleError, match=message):
            sch.state.replace(sch.get_sref(loop), target)
    assert sch.mod.script() == text
    state, reference = sch.state, sch.get_sref(loop)
    sch.unroll(loop)
    with pytest.raises(ScheduleError, match="from before the schedule's last step"):
        state.replace(reference, old)
