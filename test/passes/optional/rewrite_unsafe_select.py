# RUN: %opt -p 'rewrite-unsafe-select' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK: B[i] = T.if_then_else(i < 3, A[i] * T.float32(2.0), T.float32(0.0))
# CHECK: B[i] = B[i] + T.Select(i < 2, T.float32(1.0), T.float32(3.0))
# CHECK: B[i] = T.Select(old > T.float32(0.0), old, T.float32(0.0))
@T.prim_func
def choices(A: T.Buffer((4,)), B: T.Buffer((4,))):
    for i in range(4):
        B[i] = T.Select(i < 3, A[i] * 2.0, 0.0)
        B[i] = B[i] + T.Select(i < 2, 1.0, 3.0)
        old = B[i]
        B[i] = T.Select(old > 0.0, old, 0.0)


# -----


# The load may not move past the store.
# CHECK: B[0] = T.Select(
@T.prim_func
def stored_between(A: T.Buffer((4,)), B: T.Buffer((4,)), n: T.int32):
    old = A[0]
    A[0] = 7.0
    B[0] = T.Select(n > 0, old, 0.0)
