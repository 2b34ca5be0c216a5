# RUN: %opt -p lower-warp-intrinsics -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK: Z = T.alloc_buffer((32, 16), scope="wmma.accumulator")
# CHECK: for [[I:.*]] in T.serial(16, annotations={"warp_tile": 1}):
# CHECK-NEXT: for [[J:.*]] in range(16):
# CHECK-NEXT: Z[[[I]] + 16, [[J]]] = A[[[J]], [[I]] + 16]
# CHECK: B[{{.*}}] = Z[
@T.prim_func
def tiles(A: T.Buffer((16, 32)), B: T.Buffer((16, 16))):
    Z = T.alloc_buffer((512,), scope="wmma.accumulator")
    T.tvm_load_matrix_sync(Z.data, 16, 16, 16, 1, T.address_of(A[0, 16]), 32, "col_major")
    T.tvm_store_matrix_sync(Z.data, 16, 16, 16, 1, B.access_ptr("w"), 16, "row_major")


# -----


# Only the lanes are launched, so the warps keep the meaning of a loop.
# CHECK: in T.thread_binding(2, thread="threadIdx.y"):
# CHECK-NEXT: Z = T.alloc_buffer((2, 8), scope="local")
# CHECK-NEXT: T.launch_thread("threadIdx.x", 32)
# CHECK-NEXT: Z[ty, T.Ramp(0, 1, 8)] = T.Broadcast(T.float32(0.0), 8)
@T.prim_func
def registers(C: T.Buffer((32, 16))):
    Z = T.alloc_buffer((2, 32, 8), scope="warp")
    for ty in T.thread_binding(2, thread="threadIdx.y"):
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            T.cuda.mma_fill_legacy(8, Z.data, ty * 256)
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            T.cuda.mma_store_legacy(16, 16, T.address_of(C[ty * 16, 0]), Z.data, ty * 256, 16)


# -----


# CHECK: error: {{.*}} tvm_fill_fragment is supported with m, n and k of 16
@T.prim_func
def other_shape():
    Z = T.alloc_buffer((256,), scope="wmma.accumulator")
    T.tvm_fill_fragment(Z.data, 32, 8, 16, 0, 0.0)


# -----


# CHECK: error: {{.*}} loads X in two layouts
@T.prim_func
def two_layouts(A: T.Buffer((16, 16), "float16")):
    X = T.alloc_buffer((256,), "float16", scope="wmma.matrix_a")
    T.tvm_load_matrix_sync(X.data, 16, 16, 16, 0, A.access_ptr("r"), 16, "row_major")
    T.tvm_load_matrix_sync(X.data, 16, 16, 16, 0, A.access_ptr("r"), 16, "col_major")


# -----


# CHECK: error: {{.*}} only the wmma calls may use the fragment Z
@T.prim_func
def element_of_a_flat_fragment(A: T.Buffer((1,))):
    Z = T.alloc_buffer((256,), scope="wmma.accumulator")
    T.tvm_fill_fragment(Z.data, 16, 16, 16, 0, 0.0)
    A[0] = Z[3]


# -----


# CHECK: error: {{.*}} cuda.mma_fill_legacy must stand in a loop over threadIdx.x
@T.prim_func
def no_lanes():
    Z = T.alloc_buffer((256,), scope="warp")
    T.cuda.mma_fill_legacy(8, Z.data, 0)


# -----


# CHECK: error: {{.*}} each lane may only touch its own
@T.prim_func
def another_lane(A: T.Buffer((32,))):
    Z = T.alloc_buffer((32, 8), scope="warp")
    for tx in T.thread_binding(32, thread="threadIdx.x"):
        T.cuda.mma_fill_legacy(8, Z.data, 0)
        A[tx] = Z[31 - tx, 0]
