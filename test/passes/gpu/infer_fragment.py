# RUN: %opt -p infer-fragment | filecheck %s
from xtir.script import tirx as T


# CHECK: %FA = {{.*}}fragment_shape = "16, 16, 16", fragment_layout = "row_major"
# CHECK: %FB = {{.*}}fragment_layout = "col_major"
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


# CHECK: error: {{.*}} this product needs the fragment_layout row_major of FB, and an earlier one another
@T.prim_func
def two_layouts(A: T.Buffer((16, 16), "float16"), B: T.Buffer((16, 16), "float16"), C: T.Buffer((16, 16))):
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
            for j, k in T.grid(16, 16):
                FC[i, j] = FC[i, j] + T.Cast("float32", FA[i, k]) * T.Cast("float32", FB[k, j])
        for i in T.serial(16, annotations={"warp_tile": 1}):
            for j in range(16):
                C[i, j] = FC[i, j]
