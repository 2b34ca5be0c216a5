# RUN: %opt -p 'inject-ptx-ldg32' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK: B[t] = B[t] + T.ptx_ldg32(A[t], dtype="float32") + T.Cast("float32", H[t])
@T.prim_func
def only_read(A: T.Buffer((32,)), H: T.Buffer((32,), "float16"), B: T.Buffer((32,))):
    t = T.launch_thread("threadIdx.x", 32)
    B[t] = B[t] + A[t] + T.Cast("float32", H[t])
