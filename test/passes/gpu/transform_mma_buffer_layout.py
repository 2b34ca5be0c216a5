# RUN: %opt -p 'infer-fragment,transform-mma-buffer-layout' -t tvmscript | filecheck %s
from xtir.script import tirx as T


# CHECK-NOT:     wmma
# CHECK:         T.warp_ldmatrix(
# CHECK-COUNT-2: T.warp_mma(
@T.prim_func
def product(A: T.Buffer((16, 16), "float16"), B: T.Buffer((16, 16), "float16"), C: T.Buffer((16, 16))):
    for b in T.thread_binding(1, thread="blockIdx.x"):
        S = T.alloc_buffer((16, 16), "float16", scope="shared")
        FA = T.alloc_buffer((16, 16), "float16", scope="wmma.matrix_a")
        FB = T.alloc_buffer((16, 16), "float16", scope="wmma.matrix_b")
        FC = T.alloc_buffer((16, 16), scope="wmma.accumulator")
        for i, j in T.grid(16, 16):
            S[i, j] = A[i, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                FA[i, j] = S[i, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                FB[i, j] = B[i, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                FC[i, j] = 0.0
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j, k in T.grid(16, 16):
                FC[i, j] = FC[i, j] + T.Cast("float32", FA[i, k]) * T.Cast("float32", FB[j, k])
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                C[i, j] = FC[i, j]


# -----


# CHECK: error: {{.*}} a fragment is used outside the nests of a warp; tensorize
@T.prim_func
def stray(A: T.Buffer((16, 16), "float16"), B: T.Buffer((16, 16), "float16"), C: T.Buffer((16, 16))):
    for b in T.thread_binding(1, thread="blockIdx.x"):
        S = T.alloc_buffer((16, 16), "float16", scope="shared")
        FA = T.alloc_buffer((16, 16), "float16", scope="wmma.matrix_a")
        FB = T.alloc_buffer((16, 16), "float16", scope="wmma.matrix_b")
        FC = T.alloc_buffer((16, 16), scope="wmma.accumulator")
        for i, j in T.grid(16, 16):
            S[i, j] = A[i, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                FA[i, j] = S[i, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                FB[i, j] = B[i, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                FC[i, j] = 0.0
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j, k in T.grid(16, 16):
                FC[i, j] = FC[i, j] + T.Cast("float32", FA[i, k]) * T.Cast("float32", FB[j, k])
        FC[0, 0] = 1.0
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                C[i, j] = FC[i, j]


# -----


# A lane gets neighbouring columns of B, and so has four neighbouring sums.
# CHECK:         T.warp_ldmatrix({{.*}}"trans"
# CHECK-COUNT-2: T.warp_mma(
# CHECK:         T.vectorized(4)
@T.prim_func
def transposed_bytes(
    A: T.Buffer((16, 32), "int8"), B: T.Buffer((32, 16), "int8"), C: T.Buffer((16, 16), "int32")
):
    for b in T.thread_binding(1, thread="blockIdx.x"):
        S = T.alloc_buffer((32, 16), "int8", scope="shared")
        FA = T.alloc_buffer((16, 32), "int8", scope="wmma.matrix_a")
        FB = T.alloc_buffer((32, 16), "int8", scope="wmma.matrix_b")
        FC = T.alloc_buffer((16, 16), "int32", scope="wmma.accumulator")
        for k, j in T.grid(32, 16):
            S[k, j] = B[k, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for k in range(32):
                FA[i, k] = A[i, k]
        for k in T.serial(32, annotations={"warp_tile": 1}):
            for j in range(16):
                FB[k, j] = S[k, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                FC[i, j] = C[i, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j, k in T.grid(16, 32):
                FC[i, j] = FC[i, j] + T.Cast("int32", FA[i, k]) * T.Cast("int32", FB[k, j])
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                C[i, j] = FC[i, j]


# -----


# CHECK-COUNT-2: T.tvm_warp_shuffle_xor(
# CHECK:         if lane % 4 < 1:
@T.prim_func
def rows(A: T.Buffer((16, 32)), Y: T.Buffer((16, 32)), Z: T.Buffer((16,))):
    for b in T.thread_binding(1, thread="blockIdx.x"):
        F = T.alloc_buffer((16, 32), scope="wmma.accumulator")
        M = T.alloc_buffer((16,), scope="wmma.rows")
        for tile in range(2):
            for i in T.serial(16, annotations={"warp_tile": 1}):
                for j in range(16):
                    F[i, tile * 16 + j] = A[i, tile * 16 + j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            M[i] = 1.0
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(32):
                M[i] = M[i] + F[i, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                Y[i, j] = F[i, j + 16] - M[i]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            Z[i] = M[i]


# -----


# CHECK: error: {{.*}} is one reduction along the rows
@T.prim_func
def no_reduction(A: T.Buffer((16, 32)), Y: T.Buffer((16, 32)), Z: T.Buffer((16,))):
    for b in T.thread_binding(1, thread="blockIdx.x"):
        F = T.alloc_buffer((16, 32), scope="wmma.accumulator")
        M = T.alloc_buffer((16,), scope="wmma.rows")
        for tile in range(2):
            for i in T.serial(16, annotations={"warp_tile": 1}):
                for j in range(16):
                    F[i, tile * 16 + j] = A[i, tile * 16 + j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            M[i] = 1.0
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(32):
                M[i] = M[i] * 2.0 + F[i, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                Y[i, j] = F[i, j + 16] - M[i]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            Z[i] = M[i]


# -----


# CHECK: error: {{.*}} along the rows of its nest
@T.prim_func
def other_rows(A: T.Buffer((16, 32)), Y: T.Buffer((16, 32)), Z: T.Buffer((16,))):
    for b in T.thread_binding(1, thread="blockIdx.x"):
        F = T.alloc_buffer((16, 32), scope="wmma.accumulator")
        M = T.alloc_buffer((16,), scope="wmma.rows")
        for tile in range(2):
            for i in T.serial(16, annotations={"warp_tile": 1}):
                for j in range(16):
                    F[i, tile * 16 + j] = A[i, tile * 16 + j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            M[i] = 1.0
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(32):
                M[i] = M[i] + F[i, j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                Y[i, j] = F[i, j + 16] - M[j]
        for i in T.serial(16, annotations={"warp_tile": 1}):
            Z[i] = M[i]
