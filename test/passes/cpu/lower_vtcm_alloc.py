# RUN: %opt -p 'lower-vtcm-alloc' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK: vtcm = T.alloc_buffer((88,))
# CHECK: vtcm[i + 48] = vtcm[39 - i]
# CHECK: vtcm[i] = vtcm[87 - i] *
@T.prim_func
def chain(A: T.Buffer((40,))):
    X = T.alloc_buffer((40,), scope="global.vtcm")
    Y = T.alloc_buffer((40,), scope="global.vtcm")
    Z = T.alloc_buffer((40,), scope="global.vtcm")
    for i in range(40):
        X[i] = A[i]
    for i in range(40):
        Y[i] = X[39 - i]
    for i in range(40):
        Z[i] = Y[39 - i] * 2.0
    for i in range(40):
        A[i] = Z[i]


# -----


# CHECK: X = T.alloc_buffer((n,))
@T.prim_func
def unbounded(A: T.Buffer(("n",))):
    n = T.int64()
    X = T.alloc_buffer((n,), scope="global.vtcm")
    for i in range(n):
        X[i] = A[i]
    for i in range(n):
        A[i] = X[n - 1 - i]


# -----


# Each thread has its own arena.
# CHECK:      for i in T.parallel(4):
# CHECK-NEXT:   vtcm = T.alloc_buffer((2,))
@T.prim_func
def threads(A: T.Buffer((4,))):
    for i in T.parallel(4):
        for j in range(2):
            X = T.alloc_buffer((2,), scope="global.vtcm")
            X[j] = A[i]
            A[i] += X[j]
