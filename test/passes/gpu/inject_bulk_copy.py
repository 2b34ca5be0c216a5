# RUN: %opt -p 'unify-thread-binding,inject-bulk-copy' -t tvmscript | filecheck %s
# RUN: xtir-opt %s --split-input-file --print-diagnostics -p 'unify-thread-binding,inject-bulk-copy' -t 'ptx{target="cuda -arch=sm_90a"}' | filecheck %s --check-prefix PTX
from xtir.script import tirx as T


# The last tile hangs over both edges. The two leading axes are taken as one.
# CHECK:      T.mbarrier_init(S_full.data
# CHECK:      T.async_fence()
# CHECK:      for step in
# CHECK:      T.mbarrier_wait(
# CHECK:      T.tvm_storage_sync("shared")
# CHECK-NEXT: if
# CHECK:      T.mbarrier_arrive({{.*}}, 512)
# CHECK:      T.bulk_copy(S.data, {{.*}}A.data, {{.*}}(20){{.*}}(12){{.*}}, 8, 16)
# CHECK:      T.mbarrier_wait(
# CHECK:      B[
# PTX:        cp.async.bulk.tensor.2d
@T.prim_func
def ragged(A: T.Buffer((4, 5, 12)), B: T.Buffer((24, 16))):
    for t in T.thread_binding(16, thread="threadIdx.x"):
        S = T.alloc_buffer((8, 16), scope="shared")
        for step in range(3):
            for i in T.serial(8, annotations={"bulk_copy": 1}):
                for j in range(16):
                    row = T.meta_var(step * 8 + i)
                    S[i, j] = T.if_then_else(row < 20 and j < 12, A[row // 5, row % 5, j], 0.0)
            for i in range(8):
                B[step * 8 + i, t] = S[7 - i, 15 - t]


# -----


# CHECK: error: {{.*}}needs two loops that only copy elements
@T.prim_func
def computes(A: T.Buffer((32, 16)), B: T.Buffer((24, 16))):
    for t in T.thread_binding(16, thread="threadIdx.x"):
        S = T.alloc_buffer((8, 16), scope="shared")
        for i in T.serial(8, annotations={"bulk_copy": 1}):
            for j in range(16):
                S[i, j] = A[i, j] * 2.0
        B[t, 0] = S[0, t]


# -----


# CHECK: error: {{.*}}needs its inner loop to run along the rows of A
@T.prim_func
def transposes(A: T.Buffer((32, 16)), B: T.Buffer((24, 16))):
    for t in T.thread_binding(16, thread="threadIdx.x"):
        S = T.alloc_buffer((8, 16), scope="shared")
        for i in T.serial(8, annotations={"bulk_copy": 1}):
            for j in range(16):
                S[i, j] = A[j, i]
        B[t, 0] = S[0, t]


# -----


# CHECK: error: {{.*}}needs the rows of A and of the tile to start on 16 bytes
@T.prim_func
def odd_rows(A: T.Buffer((32, 18)), B: T.Buffer((24, 16))):
    for t in T.thread_binding(16, thread="threadIdx.x"):
        S = T.alloc_buffer((8, 16), scope="shared")
        for i in T.serial(8, annotations={"bulk_copy": 1}):
            for j in range(16):
                S[i, j] = A[i, j]
        B[t, 0] = S[0, t]


# -----


# CHECK: error: {{.*}}needs to store zeros only for places outside A
@T.prim_func
def zeros_inside(A: T.Buffer((32, 16)), B: T.Buffer((24, 16))):
    for t in T.thread_binding(16, thread="threadIdx.x"):
        S = T.alloc_buffer((8, 16), scope="shared")
        for i in T.serial(8, annotations={"bulk_copy": 1}):
            for j in range(16):
                S[i, j] = T.if_then_else(i < 5, A[i, j], 0.0)
        B[t, 0] = S[0, t]


# -----


# CHECK: error: {{.*}}fills the last two axes of S
@T.prim_func
def part_of_a_tile(A: T.Buffer((32, 16)), B: T.Buffer((24, 16))):
    for t in T.thread_binding(16, thread="threadIdx.x"):
        S = T.alloc_buffer((8, 32), scope="shared")
        for i in T.serial(8, annotations={"bulk_copy": 1}):
            for j in range(16):
                S[i, j] = A[i, j]
        B[t, 0] = S[0, t]


# -----


# CHECK: error: {{.*}}is the same for all threads
@T.prim_func
def each_thread_its_own(A: T.Buffer((32, 16)), B: T.Buffer((24, 16))):
    for t in T.thread_binding(16, thread="threadIdx.x"):
        S = T.alloc_buffer((8, 16), scope="shared")
        for i in T.serial(8, annotations={"bulk_copy": 1}):
            for j in range(16):
                S[i, j] = A[i + t, j]
        B[t, 0] = S[0, t]


# -----


# CHECK: error: {{.*}}cannot read B, which its kernel writes
@T.prim_func
def written_source(A: T.Buffer((32, 16)), B: T.Buffer((24, 16))):
    for t in T.thread_binding(16, thread="threadIdx.x"):
        S = T.alloc_buffer((8, 16), scope="shared")
        for i in T.serial(8, annotations={"bulk_copy": 1}):
            for j in range(16):
                S[i, j] = B[i, j]
        B[t + 8, 0] = S[0, t]
