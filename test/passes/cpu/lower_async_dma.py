# RUN: %opt -p 'flatten-buffer,lower-async-dma' -t tvmscript | filecheck %s
# RUN: %opt -p 'lower-async-dma' -t tvmscript | filecheck %s --check-prefix EARLY
from xtir.script import tirx as T


# CHECK:      T.call_extern("int32", "memcpy", S.access_ptr("w"), T.address_of(A_flat[{{.*}}]), T.int64(96))
# CHECK:      for i in range(3):
# CHECK-NEXT:   "memcpy"{{.*}}T.int64(16))
# CHECK:      for j in range(4):
# CHECK-NEXT:   B_flat[j * 8] = S[j]
# CHECK:      for j in range(8):
# CHECK-NEXT:   B_flat[j + 24] = S[j + 16]
# EARLY: error: {{.*}} lower-async-dma needs A to have one axis; run flatten-buffer first
@T.prim_func
def copies(A: T.Buffer((4, 8)), B: T.Buffer((4, 8))):
    S = T.alloc_buffer((3, 8), scope="global.vtcm")
    with T.attr(0, "async_commit_queue_scope", 0):
        T.attr(0, "async_scope", 1)
        for i, j in T.grid(3, 8):
            S[i, j] = A[i + 1, j]
        for i, j in T.grid(3, 4):
            B[i, j] = S[i, j]
        for j in range(4):
            B[j, 0] = S[0, j]
    for j in range(8):
        B[3, j] = S[2, j]
