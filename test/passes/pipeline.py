# RUN: %opt -p lower-s-tir | filecheck %s
from xtir.script import tirx as T


# The temporary shrinks to one vector, and only the last tile of a row has a mask.
# CHECK-LABEL: @main
# CHECK-NOT:   {{stir.|check_index}}
# CHECK:       tirx.for parallel %i < 3 {
# CHECK:         tirx.for %j0 < 2 {
# CHECK:           tirx.alloc : memref<8xf32>
# CHECK-NOT:       {{mask|math.exp}}
# CHECK:           tirx.store %{{.*}}, %B_flat[%i * 21 + %j0 * 8 + lane]{{$}}
# CHECK:         tirx.store %{{.*}}, %B_flat[%i * 21 + lane + 16] mask
@T.prim_func
def tiled(A: T.Buffer((3, 21)), B: T.Buffer((3, 21))):
    E = T.alloc_buffer((3, 21))
    for i in T.parallel(3):
        for j0 in range(3):
            for j1 in T.vectorized(8):
                with T.sblock("exp"):
                    T.where(j0 * 8 + j1 < 21)
                    vi, vj = T.axis.spatial(3, i), T.axis.spatial(21, j0 * 8 + j1)
                    E[vi, vj] = T.exp(A[vi, vj])
            for j1 in T.vectorized(8):
                with T.sblock("add"):
                    T.where(j0 * 8 + j1 < 21)
                    vi, vj = T.axis.spatial(3, i), T.axis.spatial(21, j0 * 8 + j1)
                    B[vi, vj] = E[vi, vj] + 1.0


# -----


# An index is checked against the declared shape, and not against the compacted one.
# CHECK-LABEL: @main
# CHECK:       tirx.check_index %n < 50, "axis 0 of S, of size 50"
@T.prim_func
def checked(A: T.Buffer((1,)), n: T.int64):
    S = T.alloc_buffer((50,))
    S[n] = A[0]
    A[0] = S[n] + 1.0
