# RUN: %opt -t tvmscript | xtir-opt --frontend py --split-input-file -t tvmscript | filecheck %s

from xtir.script import tirx as T


# CHECK-LABEL: def matmul(var_A: T.handle, B: T.Buffer((8, 4), "float16"), var_C: T.handle):
# CHECK-NEXT:    T.func_attr({"tirx.noalias": True})
# CHECK-NEXT:    n = T.int32()
# CHECK:         for b in T.thread_binding(n, thread="blockIdx.x"):
# CHECK-NEXT:      for j, k in T.grid(4, 8):
# CHECK:             vi, vj, vk = T.axis.remap("SSR", [b, j, k])
# CHECK-NEXT:        T.where(1 <= b)
# CHECK-NEXT:        T.reads(B[vk, vj], A[vi, vk])
# CHECK-NEXT:        T.writes(C[vi, vj])
# CHECK:             C[vi, vj] = C[vi, vj] + A[vi, vk] * T.Cast("float32", B[vk, vj])
# CHECK-LABEL: def unsigned(
# CHECK-NEXT:    S = T.alloc_buffer((4,), "uint8", scope="shared")
# CHECK-NEXT:    for i in T.unroll(1, 4, step=2, annotations={"key": [1, "a"]}):
# CHECK-NEXT:      half: T.let[T.uint8] = U[i] // T.uint8(200)
# CHECK-NEXT:      S[i] = T.max(half, U[i] >> T.uint8(1))
@T.prim_func
def matmul(A: T.Buffer(("n", 8)), B: T.Buffer((8, 4), "float16"), C: T.Buffer(("n", 4))):
    n = T.int32()
    T.func_attr({"tirx.noalias": True})
    for b in T.thread_binding(n, "blockIdx.x"):
        for j in range(4):
            for k in T.serial(8):
                with T.sblock("C"):
                    vi, vj, vk = T.axis.remap("SSR", [b, j, k])
                    T.where(b > 0)
                    T.reads(B[vk, vj], A[vi, vk])
                    with T.init():
                        C[vi, vj] = 0
                    C[vi, vj] += A[vi, vk] * B[vk, vj]


@T.prim_func
def unsigned(U: T.Buffer((4,), "uint8")):
    S = T.alloc_shared((4,), "uint8")
    for i in T.unroll(1, 4, step=2, annotations={"key": (1, "a")}):
        half = U[i] // T.uint8(200)
        S[i] = T.max(half, U[i] >> 1)
