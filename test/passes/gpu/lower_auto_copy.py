# RUN: %opt -p 'lower-auto-copy' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: def main(
# CHECK:       in T.unroll(2):
# CHECK-NEXT:  in T.thread_binding(8, thread="threadIdx.x"):
# CHECK-NEXT:  in T.vectorized(4):
@T.prim_func
def shared_out(A: T.Buffer((8, 8)), B: T.Buffer((8,))):
    for t in T.thread_binding(8, thread="threadIdx.x"):
        S = T.alloc_buffer((8, 8), scope="shared")
        with T.sblock("S"):
            T.sblock_attr({"auto_copy": 1})
            for i, j in T.grid(8, 8):
                S[i, j] = A[i, j]
        B[t] = S[t, 7 - t]


# -----


# CHECK-LABEL: def main(
# CHECK:       for i, j in T.grid(8, 8):
@T.prim_func
def differs(A: T.Buffer((8, 8)), B: T.Buffer((8,))):
    for t in T.thread_binding(8, thread="threadIdx.x"):
        S = T.alloc_buffer((8, 8), scope="shared")
        with T.sblock("S"):
            T.sblock_attr({"auto_copy": 1})
            for i, j in T.grid(8, 8):
                S[i, j] = A[i, (j + t) % 8]
        B[t] = S[t, 7 - t]
