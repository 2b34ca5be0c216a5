# RUN: xtir-opt %s --split-input-file --print-diagnostics -t opencl | filecheck %s
# RUN: not xtir-opt %s --split-input-file -t 'opencl{target=llvm}' 2>&1 | filecheck %s --check-prefix CPU
from xtir.script import tirx as T


# CPU:   error: the target must be
# CHECK: __kernel
# CHECK: __local
# CHECK: barrier(
@T.prim_func
def total(A: T.Buffer((32,)), B: T.Buffer(())):
    for k in T.thread_binding(32, thread="threadIdx.x"):
        with T.sblock("sum"):
            vk = T.axis.reduce(32, k)
            with T.init():
                B[()] = 0.0
            B[()] += A[vk]


# -----


# CHECK: image2d_t
# CHECK: read_imagef(
# CHECK: write_imagef(
@T.prim_func
def double(X: T.Buffer((3, 5, 4), scope="global.texture"), Y: T.Buffer((3, 5, 4), scope="global.texture")):
    for i in T.thread_binding(3, "blockIdx.x"):
        for j in T.thread_binding(5, "threadIdx.x"):
            for c in T.vectorized(4):
                Y[i, j, c] = X[i, j, c] * 2.0


# -----


# CHECK: error: {{.*}}512 threads{{.*}}256
@T.prim_func
def wide(A: T.Buffer((512,))):
    for i in T.thread_binding(512, "threadIdx.x"):
        A[i] = 0.0
