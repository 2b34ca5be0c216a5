# RUN: %opt -p 'apply-default-schedule{target="llvm -mcpu=skylake-avx512 -num-cores=2"}' -t tvmscript \
# RUN:   | filecheck %s
from xtir.script import tirx as T


# A panel of B is packed in each task, and the bias goes into the store of the register tile.
# CHECK:      "tirx.is_scheduled": True
# CHECK:      in T.parallel(
# CHECK:      T.sblock("B_reindex_reindex")
# CHECK:      T.sblock("C_init")
# CHECK:      in T.unroll(
# CHECK-NEXT: in T.vectorized(
# CHECK-NEXT: T.sblock("C_update")
# CHECK:      Y[{{.*}}] = C_reindex[{{.*}}] + Bias[
# CHECK-NOT:  T.sblock("Y")
@T.prim_func
def dense(A: T.Buffer((48, 96)), B: T.Buffer((96, 128)), Bias: T.Buffer((128,)), Y: T.Buffer((48, 128))):
    C = T.alloc_buffer((48, 128))
    for i, j, k in T.grid(48, 128, 96):
        with T.sblock("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0.0
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
    for i, j in T.grid(48, 128):
        with T.sblock("Y"):
            vi, vj = T.axis.remap("SS", [i, j])
            Y[vi, vj] = C[vi, vj] + Bias[vj]


# -----
from xtir.script import tirx as T


# Both stages run on one row at a time, and the sum keeps a partial result in each lane.
# CHECK:      for i in T.parallel(256):
# CHECK:      T.sblock("S_rf_update")
# CHECK:      annotations={"vector_reduce": 1}
# CHECK:      in T.vectorized(64):
# CHECK-NEXT: T.sblock("Y")
@T.prim_func
def center(X: T.Buffer((256, 1024)), Y: T.Buffer((256, 1024))):
    S = T.alloc_buffer((256,))
    for i, k in T.grid(256, 1024):
        with T.sblock("S"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                S[vi] = 0.0
            S[vi] = S[vi] + X[vi, vk]
    for i, j in T.grid(256, 1024):
        with T.sblock("Y"):
            vi, vj = T.axis.remap("SS", [i, j])
            Y[vi, vj] = X[vi, vj] - S[vi]


# -----
from xtir.script import tirx as T


# CHECK:      for i_1 in T.unroll(16):
# CHECK-NEXT: for j_1 in T.vectorized(16):
@T.prim_func
def transpose(X: T.Buffer((40, 50)), Y: T.Buffer((50, 40))):
    for i, j in T.grid(50, 40):
        with T.sblock("Y"):
            vi, vj = T.axis.remap("SS", [i, j])
            Y[vi, vj] = X[vj, vi]


# -----
from xtir.script import tirx as T


# Each element needs the one before, so there is nothing to do.
# CHECK:      for i in range(1, 1000):
# CHECK-NEXT: T.sblock("X")
@T.prim_func
def recurrence(X: T.Buffer((1000,))):
    for i in range(1, 1000):
        with T.sblock("X"):
            vi = T.axis.spatial(1000, i)
            X[vi] = X[vi - 1] - X[vi]
