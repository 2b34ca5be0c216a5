# RUN: %opt -p 'inject-permuted-layout' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK: S[i, [[PLACE:.*% 8 \* 4.*]]] = A[i, j]
# CHECK: B[j, i] = S[i, [[PLACE]]]
@T.prim_func
def rows_of_32(A: T.Buffer((8, 32)), B: T.Buffer((32, 8))):
    S = T.alloc_buffer((8, 32), scope="shared")
    for i, j in T.grid(8, 32):
        with T.sblock("S"):
            T.sblock_attr({"permuted_layout": 1})
            S[i, j] = A[i, j]
    for i, j in T.grid(8, 32):
        B[j, i] = S[i, j]


# -----


# CHECK: error: {{.*}} S must have rows of a multiple of 16 bytes
@T.prim_func
def rows_of_6(A: T.Buffer((8, 6)), B: T.Buffer((6, 8))):
    S = T.alloc_buffer((8, 6), scope="shared")
    for i, j in T.grid(8, 6):
        with T.sblock("S"):
            T.sblock_attr({"permuted_layout": 1})
            S[i, j] = A[i, j]
    for i, j in T.grid(8, 6):
        B[j, i] = S[i, j]
