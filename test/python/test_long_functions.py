"""Functions of many blocks are scheduled in pieces, and their loops compiled as functions of their own."""

import numpy as np
import pytest
from support import assert_compiles_right, parse

import xtir
from xtir import s_tir
from xtir.dialects.kernels.function import verify_op
from xtir.s_tir import dlight as dl


def chain(count, source="A[v]", between=""):
    """Each third buffer is read again much later, so that pieces share temporaries."""
    text = f"""
@T.prim_func
def main(a: T.handle, b: T.handle, At: T.Buffer((1,), "int32"), step: T.uint8):
    n = T.int64()
    A = T.match_buffer(a, (n,), "int32")
    T{count} = T.match_buffer(b, (n,), "int32")
"""
    text += "".join(f'    T{k} = T.alloc_buffer((n,), "int32")\n' for k in range(count))
    for k in range(count + 1):
        value = f'T{k - 1}[v] * 3 + T{k // 9 * 3}[n - 1 - v] + T.Cast("int32", step)' if k else "A[v]"
        text += f"""    {between * (k == 17)}
    for i in range(n):
        with T.sblock("T{k}"):
            v = T.axis.spatial(n, i)
            T{k}[v] = {value} + {source if k == count else 1}
"""
    return parse(text)


@pytest.mark.parametrize("between", ["", "A[0] = T3[1]", "if At[0] > -9: A[0] = T3[1]"])
def test_the_pieces_make_one_function_and_one_trace(between):
    func = chain(34, between=between)
    sch = dl.cpu.Fallback().apply(func, xtir.target.Target("llvm"), False)
    verify_op(sch.mod["main"].op)
    assert "T.vectorized" in sch.mod.script()
    assert_compiles_right(func)
    assert_compiles_right(func, sch.mod["main"])
    sch.trace.apply_to_schedule(replayed := s_tir.Schedule(func))
    loops = [[line for line in s.mod.script().split("\n") if " for " in line] for s in (sch, replayed)]
    assert len(loops[0]) == len(loops[1])
    assert_compiles_right(func, replayed.mod["main"])
    sch.annotate(sch.trace.insts[1].outputs[-1], "last", 1)
    assert sch.get(sch.get_sblock("T34")).attributes.keys() == {"last"}


def test_a_failure_in_an_outlined_loop_reaches_the_caller():
    executable = xtir.compile(chain(34, source="A[At[0]]"))
    assert "noinline" in executable.inspect_source()
    a, b = np.ones((2, 5000), np.int32)
    for _ in range(2):
        with pytest.raises(xtir.XtirError, match="5000"):
            executable["main"](a, b, np.array([5000], np.int32), 1)
    executable["main"](a, b, np.array([4999], np.int32), 1)
