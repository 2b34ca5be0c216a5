"""A refusal advises another step only if that one is accepted. Each case follows the advice too."""

import pytest

import xtir
from xtir import s_tir, te
from xtir.script import from_source
from xtir.script import tirx as T


def schedule(init, body):
    """One block `sum` over `vi` and `vj`, which may use P, S and the temporary X."""
    text = f"""
@T.prim_func
def f(P: T.Buffer((4, 32)), S: T.Buffer((4,)), Q: T.Buffer((4, 32))):
    X = T.sblock_alloc_buffer((4,))
    for i, j in T.grid(4, 32):
        with T.sblock("sum"):
            vi, vj = T.axis.remap("SR", [i, j])
            {f"with T.init(): {init}" if init else "T.evaluate(0)"}
            {body}
"""
    return s_tir.Schedule(from_source(text), check_results=True)


def refusal(step, *arguments):
    with pytest.raises(s_tir.ScheduleError) as caught:
        step(*arguments)
    return str(caught.value)


def test_an_init_that_reads_the_result():
    sch = schedule("S[vi] = S[vi] * 2.0", "S[vi] = S[vi] + P[vi, vj]")
    i, j = sch.get_loops("sum")
    assert "rfactor" not in refusal(sch.parallel, j).partition("\n")[2]
    assert "still has its init" not in refusal(sch.cache_write, "sum", 0, "local")
    message = refusal(sch.rfactor, j, 0)
    assert "Write its body" not in message and "Take the init out with decompose_reduction first." in message
    sch.decompose_reduction("sum", i)
    sch.rfactor(j, 0)


def test_the_init_is_named_once_it_has_been_taken_out():
    sch = schedule("S[vi] = 0.0", "S[vi] = S[vi] + P[vi, vj]")
    i, j = sch.get_loops("sum")
    assert "with rfactor" in refusal(sch.parallel, j)
    message = refusal(sch.bind, j, "blockIdx.x")
    assert "Bind the reduction to threadIdx" in message and "with rfactor" in message
    sch.decompose_reduction("sum", i)
    assert "while the block still has its init" in refusal(sch.cache_write, "sum_update", 0, "local")


def test_a_recurrence_is_not_sent_to_rfactor():
    sch = schedule("S[vi] = 0.0", "S[vi] = S[vi] * 0.5 + P[vi, vj]")
    message = refusal(sch.bind, sch.get_loops("sum")[1], "blockIdx.x")
    assert "Leave this loop serial." in message and "rfactor" not in message and "threadIdx" not in message


def test_a_second_buffer_is_for_values_that_are_overwritten():
    sch = schedule("", "P[vi, vj] = P[vi, T.min(vj + 1, 31)]")
    assert "Write to a second buffer." in refusal(sch.parallel, sch.get_loops("sum")[1])


def test_nested_loops_are_sent_to_fuse_and_a_window_to_reindex():
    sch = schedule("S[vi] = 0.0", "S[vi] = S[vi] + P[vi, 31 - vj] * Q[vi, vj]")
    i, j = sch.get_loops("sum")
    assert "Use fuse for nested loops." in refusal(sch.merge, i, j)
    assert "fuse" not in refusal(sch.merge, i, i).partition("\n")[2]
    assert "with reindex first" in refusal(sch.pad_einsum, "sum", [1, 5])
    sch.reindex("sum", "P")
    sch.pad_einsum("sum", [1, 5])


def test_the_advice_is_about_the_schedule_as_it_was():
    sch = schedule("S[vi] = 0.0", "S[vi] = S[vi] + P[vi, vj]")
    j = sch.get_loops("sum")[1]
    with pytest.raises(s_tir.ScheduleError) as caught:
        sch.parallel(j)
    sch.split(j, [None, 4])
    text = sch.mod.script()
    assert "with rfactor" in str(caught.value) and sch.mod.script() == text


def test_reindex_leaves_out_an_axis_that_the_index_only_names():
    x = te.placeholder((9,), name="x")
    y = te.compute((8, 6), lambda i, o: x[i + 1 + o // 6], name="y")
    sch = s_tir.Schedule(te.create_prim_func([x, y]), check_results=True)
    (copy,) = sch.get(sch.reindex("y", "x")).writes
    assert copy.source.shape == [8]


@pytest.mark.parametrize("scope", ["sharde", "shared.dynamic", "Local", "wmma.a"])
def test_an_unknown_storage_scope(scope):
    sch = schedule("X[vi] = 0.0", "X[vi] = X[vi] + P[vi, vj]")
    for step in (sch.cache_read, sch.cache_write, sch.set_scope):
        assert "unknown storage scope" in refusal(step, "sum", 0, scope)
    sch.cache_read("sum", 0, "global.vtcm")


def test_an_unknown_storage_scope_in_a_text():
    with pytest.raises(xtir.XtirError, match="did you mean shared"):

        @T.prim_func
        def f(A: T.Buffer((4,))):
            B = T.alloc_buffer((4,), scope="shard")
            B[0] = A[0]

    text = 'func.func @f() {\n  %B = tirx.alloc : memref<4xf32, "shard">\n  func.return\n}'
    with pytest.raises(xtir.XtirError, match=":2:3: .*unknown storage scope"):
        xtir.IRModule.from_op(xtir.ir.parse_mlir(text))
