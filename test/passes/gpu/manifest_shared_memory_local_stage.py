# RUN: %opt -p 'manifest-shared-memory-local-stage' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK: S_local = T.sblock_alloc_buffer((2, 8), scope="local")
# CHECK: S_local[i, t] = A[i, t]
# CHECK: S[i, t] = S_local[i, t]
@T.prim_func
def staged(A: T.Buffer((2, 8)), B: T.Buffer((8,))):
    S = T.alloc_buffer((2, 8), scope="shared")
    for i in range(2):
        for t in T.thread_binding(8, thread="threadIdx.x"):
            with T.sblock("S"):
                T.sblock_attr({"tirx.manifest_shared_memory_local_stage": 1})
                S[i, t] = A[i, t]
    for j in range(8):
        B[j] = S[0, j] + S[1, 7 - j]


# -----


# CHECK: error: {{.*}} block "A" cannot have a local stage: it must make one store, to a buffer that it does not read
@T.prim_func
def updates(A: T.Buffer((8,))):
    for i in range(8):
        with T.sblock("A"):
            T.sblock_attr({"tirx.manifest_shared_memory_local_stage": 1})
            A[i] = A[i] + 1.0
