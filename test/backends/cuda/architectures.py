# RUN: xtir-opt %s -t 'ptx{target="nvidia/nvidia-t4"}' | filecheck %s --check-prefix TURING
# RUN: xtir-opt %s -t 'ptx{target="cuda -arch=sm_120"}' | filecheck %s --check-prefix BLACKWELL
# RUN: not xtir-opt %s -t 'ptx{target="cuda -arch=sm_70"}' 2>&1 | filecheck %s --check-prefix VOLTA
# RUN: xtir-opt %s -p 'lower-s-tir{target=cuda},split-host-device,convert-tirx-to-nvvm' | not xtir-opt -t 'ptx{target="cuda -arch=sm_75"}' 2>&1 | filecheck %s --check-prefix CONVERTED
from xtir.script import tirx as T


# TURING:         .version 6.5
# TURING-NEXT:    .target sm_75
# TURING-NOT:     cp.async
# TURING:         st.shared
# TURING-NOT:     cp.async
# TURING:         ldmatrix.sync
# TURING-COUNT-2: mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
# BLACKWELL:      .version 8.7
# BLACKWELL-NEXT: .target sm_120
# BLACKWELL:      cp.async.cg
# BLACKWELL:      mma.sync.aligned.m16n8k16
# VOLTA:          architectures.py:{{[0-9]+}}
# VOLTA:          a product of float16 on the tensor cores needs sm_75 or later, and the target is sm_70
# VOLTA:          T.warp_mma
# CONVERTED:      mma.sync in the shape m16n8k16 needs sm_80 or later, and the target is sm_75
@T.prim_func
def product(A: T.Buffer((256,), "float16"), B: T.Buffer((128,), "float16"), C: T.Buffer((128,), "float32")):
    t = T.launch_thread("threadIdx.x", 32)
    S = T.alloc_buffer((256,), "float16", scope="shared")
    S[T.ramp(t * 8, 1, 8)] = T.ptx_async_copy(A[T.ramp(t * 8, 1, 8)])
    T.ptx_commit_group()
    T.ptx_wait_group(0)
    T.tvm_storage_sync("shared")
    a: T.let = T.warp_ldmatrix(S[T.ramp(t * 8, 1, 8)], "plain")
    C[T.ramp(t * 4, 1, 4)] = T.warp_mma(a, B[T.ramp(t * 4, 1, 4)], C[T.ramp(t * 4, 1, 4)])
