"""A small module with each kind of parameter and result. small.h has the right values."""

import numpy as np

from xtir.script import from_source
from xtir.script import relax as R

TEXT = """
@I.ir_module
class Module:
    @R.function
    def main(ids: R.Tensor(("n",), "int64"), bias: R.Tensor(("n", 64), "float32")):
        return R.matmul(R.take(table, ids, axis=0), weight) + bias

    @R.function
    def where(x: R.Tensor(("n",), "float32"), k: R.Prim(value="k")):
        return R.nonzero(x), R.zeros((k - 1,), "int8")

    @T.prim_func
    def scale(A: T.Buffer(("n",), "float16"), k: T.int32, B: T.Buffer(("n",), "float32")):
        for i in T.parallel(n):
            B[i] = T.Cast("float32", A[i]) * k
"""
TABLE = np.add.outer(np.arange(100), np.arange(64)).astype("float32") % 7
WEIGHT = np.multiply.outer(np.arange(64), np.arange(64)).astype("float32") % 5


def module(factor=1):
    """Its product is multiplied by `factor`."""
    constants = {"table": R.const(TABLE), "weight": R.const(WEIGHT * factor)}
    return from_source(TEXT, constants, filename="small")
