# RUN: xtir-opt %s --split-input-file --print-diagnostics -p 'lower-s-tir{target=cuda},split-host-device,convert-tirx-to-nvvm{target="cuda -arch=sm_61"}' | filecheck %s
# RUN: xtir-opt %s --split-input-file --print-diagnostics -p 'lower-s-tir{target=cuda},split-host-device,convert-tirx-to-nvvm{target="cuda -arch=sm_75"}' | filecheck %s --check-prefix TURING
from xtir.script import tirx as T


# CHECK:  ldmatrix needs sm_75 or later, and the target is sm_61
# TURING: nvvm.ldmatrix
@T.prim_func
def rows(A: T.Buffer((256,), "float16")):
    t = T.launch_thread("threadIdx.x", 32)
    S = T.alloc_buffer((256,), "float16", scope="shared")
    S[T.ramp(t * 8, 1, 8)] = A[T.ramp(t * 8, 1, 8)]
    A[T.ramp(t * 8, 1, 8)] = T.warp_ldmatrix(S[T.ramp(t * 8, 1, 8)], "plain")


# -----
from xtir.script import tirx as T


# CHECK:  a product of bfloat16 on the tensor cores needs sm_80 or later, and the target is sm_61
# TURING: a product of bfloat16 on the tensor cores needs sm_80 or later, and the target is sm_75
@T.prim_func
def product(A: T.Buffer((256,), "bfloat16"), B: T.Buffer((128,), "bfloat16"), C: T.Buffer((128,), "float32")):
    t = T.launch_thread("threadIdx.x", 32)
    C[T.ramp(t * 4, 1, 4)] = T.warp_mma(
        A[T.ramp(t * 8, 1, 8)], B[T.ramp(t * 4, 1, 4)], C[T.ramp(t * 4, 1, 4)]
    )
