# RUN: %opt -p lower-init-block,convert-blocks-to-opaque,lower-opaque-block,vectorize-loop | filecheck %s
# RUN: %opt -p vectorize-loop | filecheck %s --check-prefix BLOCKS
from xtir.script import tirx as T


# What is the same in every lane stays a scalar, and a length of 6 is a mask on 8 lanes.
# CHECK-LABEL: @main
# CHECK:       tirx.test lane < 6 : vector<8xi1>
# CHECK:       tirx.load %A[lane * 2] mask %{{.*}} : vector<8xf32>
# CHECK:       tirx.load %A[0]{{$}}
# CHECK:       tirx.store %{{.*}}, %B[lane] mask
@T.prim_func
def odd_length(A: T.Buffer((12,)), B: T.Buffer((6,))):
    for i in T.vectorized(6):
        B[i] = A[i * 2] + A[0]


# -----


# CHECK-LABEL: @main
# CHECK-NOT:   tirx.if
# CHECK:       tirx.load %A[lane - 1] mask
# CHECK:       "arith.select"
# CHECK:       tirx.store %{{.*}}, %B[lane] mask
# CHECK:       tirx.store %{{.*}}, %B[lane] mask
@T.prim_func
def branches(A: T.Buffer((8,)), B: T.Buffer((8,))):
    for i in T.vectorized(8):
        if A[i] > 0.0:
            B[i] = T.if_then_else(i >= 1, A[i - 1], 0.0)
        else:
            B[i] = 5.0


# -----


# CHECK-LABEL: @main
# CHECK:       tirx.for %i_outer < (%n + 15) floordiv 16 {
# CHECK:         tirx.store %{{.*}}, %A[%i_outer * 16 + lane] mask
@T.prim_func
def strips(A: T.Buffer((64,)), n: T.int64):
    for i in T.vectorized(n):
        A[i] = 1.0


# -----


# CHECK-LABEL: @main
# CHECK:       tirx.alloc : memref<8xf32, "local">
# CHECK:       tirx.for %k < 2 {
# CHECK:         tirx.store %{{.*}}[%k * 4 + lane]
@T.prim_func
def temporary_per_lane(A: T.Buffer((2, 4))):
    for i in T.vectorized(4):
        pair = T.alloc_buffer((2,))
        for k in range(2):
            pair[k] = A[k, i]
        A[0, i] = pair[0] - pair[1]


# -----


# CHECK-LABEL: @main
# CHECK:       tirx.for %i < 4 {
# CHECK-NOT:   vector<
@T.prim_func
def no_vector_form(A: T.Buffer((4, 4))):
    for i in T.vectorized(4):
        for j in range(i):
            A[i, j] = 1.0


# -----


# CHECK-LABEL: @main
# CHECK-NOT:   tirx.for
# CHECK:       tirx.reduce "arith.addf", %{{.*}} : vector<8xf32> to f32
# BLOCKS:      error: {{.*}} vectorize-loop cannot handle stir.block; run lower-opaque-block first
@T.prim_func
def reduce_with_init(A: T.Buffer((7,)), B: T.Buffer((1,))):
    for k in T.serial(7, annotations={"vector_reduce": 1}):
        with T.sblock("sum"):
            vk = T.axis.reduce(7, k)
            with T.init():
                B[0] = 3.0
            B[0] = B[0] - A[vk]


# -----


# The annotation changes nothing where the partial results are used, or are reset midway.
# CHECK-LABEL: @main
# CHECK-NOT:   vector<
@T.prim_func
def not_reductions(A: T.Buffer((8,)), B: T.Buffer((2,))):
    for k in T.serial(8, annotations={"vector_reduce": 1}):
        B[0] = B[0] + A[k]
        A[k] = B[0]
    for k in T.serial(8, annotations={"vector_reduce": 1}):
        if k == 3:
            B[1] = 0.0
        B[1] = B[1] + A[k]


# -----


# CHECK-LABEL: @main
# CHECK-NOT:   tirx.prefetch
# CHECK:       tirx.load %A[%{{.*}}] : vector<4xf32>
@T.prim_func
def gather_with_prefetch(A: T.Buffer((8,)), I: T.Buffer((4,), "int64"), B: T.Buffer((4,))):
    for i in T.vectorized(4):
        T.prefetch(A[I[i] + 64])
        B[i] = A[I[i]]


# -----


# CHECK-LABEL: @main
# CHECK:       tirx.load %A[lane] : vector<128xi8>
# CHECK:       tirx.for unrolled %i_outer < 8 {
# CHECK:         tirx.load %A[%i_outer * 48 + lane * 3] mask %{{.*}} : vector<16xi8>
@T.prim_func
def long_vectors(A: T.Buffer((384,), "int8"), B: T.Buffer((128,), "int8")):
    for i in T.vectorized(128):
        B[i] = A[i]
    for i in T.vectorized(128):
        B[i] = B[i] + A[i * 3]
