# RUN: %opt -p 'narrow-data-type' -t tvmscript | filecheck %s
# RUN: %opt -p 'narrow-data-type{target-bits=8}' | filecheck %s --check-prefix BYTES
from xtir.script import tirx as T


# CHECK: for i in range(100):
# CHECK:   A[i] = T.Cast("float32", i * 3)
# CHECK:   B[i] = T.Cast("int64", T.Cast("int32", C[i]) * i)
# CHECK:   B[i] = B[i] * T.Cast("int64", i)
# BYTES: arith.index_cast {{.*}} : index to i64
# BYTES: arith.muli {{.*}} : i64
@T.prim_func
def narrowed(A: T.Buffer((T.int64(100),)), B: T.Buffer((100,), "int64"), C: T.Buffer((100,), "int8")):
    for i in range(T.int64(100)):
        A[i] = T.Cast("float32", i * 3)
        B[i] = T.Cast("int64", C[i]) * i
        B[i] = B[i] * i


# -----


# CHECK: n = T.int64()
# CHECK: A[i] = T.Cast("float32", i)
@T.prim_func
def unbounded(A: T.Buffer(("n",))):
    n = T.int64()
    for i in range(n):
        A[i] = T.Cast("float32", i)
