# RUN: xtir-opt %s -p lower-s-tir,convert-tirx-to-scf | xdsl-opt | filecheck %s
# RUN: xtir-opt %s -p convert-tirx-to-scf --print-diagnostics | filecheck %s --check-prefix=EARLY
# RUN: xtir-opt %s -t upstream | filecheck %s --check-prefix=WHOLE
# RUN: xtir-opt %s -p lower-s-tir,convert-tirx-to-llvm -t upstream | filecheck %s --check-prefix=LLVM
@T.prim_func
def rows(a: T.handle, At: T.Buffer((1,), "uint8")):
    n = T.int64()
    A = T.match_buffer(a, (n, 7))
    for i in T.parallel(n):
        for j in T.vectorized(7):
            with T.sblock("A"):
                vi, vj = T.axis.remap("SS", [i, j])
                A[vi, vj] = T.Select(A[vi, vj] > 1.0, T.exp(A[vi, vj]), 0.0)
    A[0, At[0]] = 1.0


# CHECK: func.func @main(%A: memref<?x7xf32>, %At: memref<1xi8>)
# CHECK: memref.dim %A
# CHECK: scf.parallel
# CHECK: vector.maskedload
# CHECK: vector.maskedstore
# CHECK: cf.assert
# CHECK: memref.store
# EARLY: error: {{.*}}convert-tirx-to-scf cannot handle stir.block; run lower-s-tir first
# WHOLE-DAG: arith.cmpf ogt, {{.*}} : vector<8xf32>
# WHOLE-DAG: math.exp {{.*}} : vector<8xf32>
# LLVM-NOT: llvmx
# LLVM: "llvm.intr.masked.load"
# LLVM-NOT: llvmx
# LLVM: "llvm.intr.masked.store"
