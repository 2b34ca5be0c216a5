# RUN: %opt -p 'default-gpu-schedule{target="cuda"}' -t tvmscript | filecheck %s
# RUN: %opt -p 'default-gpu-schedule{target="llvm"}' -t tvmscript | filecheck %s --check-prefix CPU
# RUN: %opt -p 'apply-default-schedule{target="cuda"}' -t tvmscript | filecheck %s --check-prefix RULES
from xtir.script import tirx as T


# CHECK:      "tirx.is_scheduled": True
# CHECK:      T.thread_binding(2, thread="blockIdx.x")
# CHECK-NEXT: T.thread_binding(256, thread="threadIdx.x")
# CHECK:      for {{.*}}k in
# CPU:        for i, k in T.grid(300, 64):
# RULES:      thread="threadIdx.y"
# RULES:      thread="threadIdx.x"
@T.prim_func
def rows(A: T.Buffer((300, 64)), B: T.Buffer((300,))):
    for i, k in T.grid(300, 64):
        with T.sblock("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = 0.0
            B[vi] = B[vi] + A[vi, vk]
