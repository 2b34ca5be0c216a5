# RUN: xtir-opt %s -t ptx | filecheck %s --check-prefixes CHECK,AMPERE
# RUN: xtir-opt %s -t 'ptx{target="cuda -arch=sm_90a"}' | filecheck %s --check-prefixes CHECK,HOPPER
# RUN: xtir-opt %s -p 'lower-s-tir{target=cuda},split-host-device,convert-tirx-to-nvvm' | xtir-opt -t ptx | filecheck %s
# RUN: xtir-opt %s -p 'lower-s-tir{target=cuda},split-host-device' | xtir-opt -t ptx | filecheck %s
# RUN: xtir-opt %s -t 'ptx{llvm=true}' | filecheck %s --check-prefix LLVM
# RUN: xtir-opt %s -p 'lower-s-tir{target=cuda},split-host-device,convert-tirx-to-nvvm' -t upstream | filecheck %s --check-prefix UPSTREAM
# RUN: not xtir-opt %s -t 'ptx{target=llvm}' 2>&1 | filecheck %s --check-prefix CPU
from xtir.script import tirx as T


# AMPERE:   .target sm_80
# HOPPER:   .target sm_90a
# CHECK:    .entry xtir_kernel_main_kernel(
# CHECK:    .maxntid 32
# CHECK:    ld.global{{.*}}{{v4.b32|v2.b64}}
# LLVM:     define ptx_kernel void @xtir_kernel_main_kernel
# UPSTREAM: nvvm.read.ptx.sreg.tid.x
# CPU:      error: the target must be a GPU
@T.prim_func
def double(A: T.Buffer((128,))):
    for t in T.thread_binding(32, thread="threadIdx.x"):
        for j in T.vectorized(4):
            A[t * 4 + j] *= 2.0
