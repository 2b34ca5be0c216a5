# RUN: %opt -p 'storage-rewrite' -t tvmscript | filecheck %s
# RUN: %opt -p 'storage-rewrite{smallest-bytes=1024}' -t tvmscript | filecheck %s --check-prefix LARGE
from xtir.script import tirx as T


# CHECK:     X = T.alloc_buffer((50,))
# CHECK-NOT: Z =
# CHECK:     X[i] = Y[39 - i] *
# LARGE:     Z = T.alloc_buffer
@T.prim_func
def chain(A: T.Buffer((40,))):
    X = T.alloc_buffer((40,))
    Y = T.alloc_buffer((40,))
    Z = T.alloc_buffer((50,))
    for i in range(40):
        X[i] = A[i]
    for i in range(40):
        Y[i] = X[39 - i]
    for i in range(40):
        Z[i] = Y[39 - i] * 2.0
    for i in range(40):
        A[i] = Z[i]


# -----


# X carries a value around the loop, so Y cannot have its memory.
# CHECK: X = T.alloc_buffer
# CHECK: Y = T.alloc_buffer
@T.prim_func
def carried(A: T.Buffer((4,))):
    X = T.alloc_buffer((1,))
    Y = T.alloc_buffer((1,))
    X[0] = 0.0
    for i in range(4):
        X[0] += 1.0
        A[i] = X[0]
        Y[0] = A[i] * 3.0
        A[i] += Y[0]


# -----


# CHECK: error: {{.*}} storage-rewrite needs X to have one axis; run flatten-buffer first
@T.prim_func
def matrix(A: T.Buffer((4,))):
    X = T.alloc_buffer((1, 1))
    X[0, 0] = 1.0
    A[0] = X[0, 0]
