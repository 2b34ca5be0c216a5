# RUN: %opt -p 'convert-ssa' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK: for i in range(4):
# CHECK:   vi = T.axis
# CHECK: for i_1 in range(4):
# CHECK:   vi_1 = T.axis.spatial(4, i_1)
@T.prim_func
def twice(A: T.Buffer((4,)), B: T.Buffer((4,))):
    for i in range(4):
        with T.sblock("first"):
            vi = T.axis.spatial(4, i)
            A[vi] = A[vi] + 1.0
    for i in range(4):
        with T.sblock("second"):
            vi = T.axis.spatial(4, i)
            B[vi] = A[vi]
