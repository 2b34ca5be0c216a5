# RUN: %opt -p 'infer-fragment,transform-mma-buffer-layout,unify-thread-binding,inject-bulk-copy,thread-sync,inject-warpgroup-sync' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-LABEL: @T.prim_func
# CHECK:       T.async_fence()
# CHECK-NEXT:  T.tvm_storage_sync(
# CHECK:       T.warpgroup_fence()
# CHECK:       T.warpgroup_mma(S.data, {{.*}}"mk,kn", 16, 16, 16, 16
# CHECK:       T.warpgroup_commit()
# CHECK-NEXT:  T.warpgroup_wait(0)
@T.prim_func
def by_threads(B: T.Buffer((32, 16), "float16"), C: T.Buffer((16, 16))):
    for w in T.thread_binding(1, thread="threadIdx.y"):
        S = T.alloc_buffer((2, 16, 16), "float16", scope="shared")
        F = T.alloc_buffer((16, 16), scope="wmma.accumulator")
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                F[i, j] = 0.0
        for step in range(2):
            for i in T.serial(16):
                for j in range(16):
                    S[0, i, j] = B[step * 16 + i, j]
            for i in T.serial(16, annotations={"warp_tile": 1}):
                for j, k in T.grid(16, 16):
                    a = T.meta_var(T.Cast("float32", S[0, i, k]))
                    F[i, j] = F[i, j] + a * T.Cast("float32", S[0, k, j])
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                C[i, j] = F[i, j]


# -----


# The next copy goes to the tile that the products read, so they end first.
# CHECK-LABEL: @T.prim_func
# CHECK:       T.warpgroup_commit()
# CHECK-NEXT:  T.warpgroup_wait(0)
@T.prim_func
def overwritten(B: T.Buffer((32, 16), "float16"), C: T.Buffer((16, 16))):
    for w in T.thread_binding(1, thread="threadIdx.y"):
        S = T.alloc_buffer((2, 16, 16), "float16", scope="shared")
        F = T.alloc_buffer((16, 16), scope="wmma.accumulator")
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                F[i, j] = 0.0
        for i in T.serial(16, annotations={"bulk_copy": 1}):
            for j in range(16):
                S[0, i, j] = B[0 + i, j]
        for step in range(2):
            for i in T.serial(16, annotations={"warp_tile": 1}):
                for j, k in T.grid(16, 16):
                    a = T.meta_var(T.Cast("float32", S[0, i, k]))
                    F[i, j] = F[i, j] + a * T.Cast("float32", S[0, k, j])
            for i in T.serial(16, annotations={"bulk_copy": 1}):
                for j in range(16):
                    S[0, i, j] = B[(step + 1) % 2 * 16 + i, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                C[i, j] = F[i, j]


# -----


# CHECK-LABEL: @T.prim_func
# CHECK:       T.warpgroup_commit()
# CHECK-NEXT:  T.warpgroup_wait(1)
# CHECK:       T.tvm_storage_sync(
# CHECK:       T.bulk_copy(
# CHECK:       T.warpgroup_wait(0)
@T.prim_func
def in_flight(B: T.Buffer((32, 16), "float16"), C: T.Buffer((16, 16))):
    for w in T.thread_binding(1, thread="threadIdx.y"):
        S = T.alloc_buffer((2, 16, 16), "float16", scope="shared")
        F = T.alloc_buffer((16, 16), scope="wmma.accumulator")
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                F[i, j] = 0.0
        for i in T.serial(16, annotations={"bulk_copy": 1}):
            for j in range(16):
                S[0, i, j] = B[0 + i, j]
        for step in range(2):
            for i in T.serial(16, annotations={"warp_tile": 1}):
                for j, k in T.grid(16, 16):
                    a = T.meta_var(T.Cast("float32", S[step % 2, i, k]))
                    F[i, j] = F[i, j] + a * T.Cast("float32", S[step % 2, k, j])
            for i in T.serial(16, annotations={"bulk_copy": 1}):
                for j in range(16):
                    S[(step + 1) % 2, i, j] = B[(step + 1) % 2 * 16 + i, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                C[i, j] = F[i, j]


# -----


# CHECK: error: {{.*}}a warpgroup needs S to be a temporary
@T.prim_func
def no_swizzle(B: T.Buffer((32, 16), "float16"), C: T.Buffer((16, 16))):
    for w in T.thread_binding(1, thread="threadIdx.y"):
        S = T.alloc_buffer((2, 16, 24), "float16", scope="shared")
        F = T.alloc_buffer((16, 16), scope="wmma.accumulator")
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                F[i, j] = 0.0
        for step in range(2):
            for i in T.serial(16):
                for j in range(16):
                    S[0, i, j] = B[step * 16 + i, j]
            for i in T.serial(16, annotations={"warp_tile": 1}):
                for j, k in T.grid(16, 16):
                    a = T.meta_var(T.Cast("float32", S[0, i, k]))
                    F[i, j] = F[i, j] + a * T.Cast("float32", S[0, k, j])
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                C[i, j] = F[i, j]
