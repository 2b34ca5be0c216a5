"""Passes as functions on modules, and their context."""

import pytest
from support import assert_compiles_right, parse

import xtir
from xtir.passes.pipeline import LOWERING, LowerSTir
from xtir.transform import PassContext, Sequential

DOUBLE = """
    @T.prim_func
    def main(A: T.Buffer((2, 8))):
        for i in range(2):
            for j in T.vectorized(8):
                with T.sblock("double"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    A[vi, vj] = A[vi, vj] * 2.0
    """


def test_passes_leave_their_input_unchanged():
    mod = xtir.IRModule.from_expr(parse(DOUBLE))
    before = mod.script()
    assert Sequential(LOWERING)(mod).script() == LowerSTir()(mod).script() != before
    assert mod.script() == before


def test_a_lowered_function_compiles():
    func = parse(DOUBLE)
    assert_compiles_right(func, LowerSTir()(func)["main"])


def test_vectorization_can_be_turned_off():
    func = parse(DOUBLE)
    with PassContext(config={"tirx.disable_vectorize": True}):
        assert "vector<" not in str(LowerSTir()(func)["main"].op)
    assert "vector<8xf32>" in str(LowerSTir()(func)["main"].op)


def test_unknown_config_key():
    with pytest.raises(xtir.XtirError, match="did you mean tirx.disable_vectorize"):
        PassContext(config={"tir.disable_vectorize": True})
