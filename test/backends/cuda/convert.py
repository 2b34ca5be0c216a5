# RUN: xtir-opt %s --split-input-file --print-diagnostics -p 'lower-s-tir{target=cuda},split-host-device,convert-tirx-to-nvvm' | filecheck %s
from xtir.script import tirx as T


# CHECK:      plan.launch @main_kernel(%A)
# CHECK:      llvm.func @xtir_kernel_main_kernel({{.*}}!llvm.ptr<1>{{.*}}nvvm.kernel
# CHECK:      nvvm.read.ptx.sreg.tid.x
# CHECK:      llvm.store {{.*}} !llvm.ptr<3>
# CHECK-NEXT: nvvm.barrier0
@T.prim_func
def turn(A: T.Buffer((32,))):
    t = T.launch_thread("threadIdx.x", 32)
    S = T.alloc_buffer((32,), scope="shared")
    S[t] = A[t]
    A[t] = S[31 - t]


# -----


# CHECK: error: {{.*}} this kernel needs 2048 threads in a block, and the target allows 1024
@T.prim_func
def many(A: T.Buffer((2048,))):
    t = T.launch_thread("threadIdx.x", 2048)
    A[t] = 1.0


# -----


# CHECK: error: {{.*}} a kernel cannot call cbrtf
@T.prim_func
def calls(A: T.Buffer((32,))):
    t = T.launch_thread("threadIdx.x", 32)
    A[t] = T.call_extern("float32", "cbrtf", A[t])
