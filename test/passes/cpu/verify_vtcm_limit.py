# RUN: %opt -p 'verify-vtcm-limit{default-target="llvm -vtcm-capacity=351"}' -t tvmscript | filecheck %s
# RUN: %opt -p 'verify-vtcm-limit' --config tirx.vtcm_capacity=352 -t tvmscript | filecheck %s --check-prefix FITS
from xtir.script import tirx as T


# CHECK: error: {{.*}} the global.vtcm buffers (X, Y, Z) need 352 bytes, but the capacity is 351
# FITS: def main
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


# CHECK: error: {{.*}} the size of X has no bound
@T.prim_func
def unbounded(A: T.Buffer(("n",))):
    n = T.int64()
    X = T.alloc_buffer((n,), scope="global.vtcm")
    for i in range(n):
        X[i] = A[i]
    for i in range(n):
        A[i] = X[n - 1 - i]
