# RUN: xtir space %s --target "llvm -mcpu=haswell -num-cores=4" --primitives reorder,parallel,vectorize --top 1 --dot %t.dot --export %t.mlir | filecheck %s
# RUN: xtir-opt %s -p 'apply-schedule{script="%t.mlir"}' -t tvmscript | filecheck %s --check-prefix=BEST
# RUN: filecheck %s --check-prefix=DOT < %t.dot
# RUN: xtir space %s --depth 9 --budget 0.2 | filecheck %s --check-prefix=CUT
# RUN: not xtir space %s --primitives split,tile 2>&1 | filecheck %s --check-prefix=UNKNOWN
@T.prim_func
def columns(A: T.Buffer((64, 512, 64)), B: T.Buffer((64, 64))):
    for i, j, k in T.grid(64, 64, 512):
        with T.sblock("B"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                B[vi, vj] = 0.0
            B[vi, vj] = B[vi, vj] + A[vi, vk, vj]


# CHECK: space about {{[0-9]+}} sequences
# CHECK: illegal {{[1-9][0-9]*}} refused
# CHECK: equal {{[1-9][0-9]*}} gave
# CHECK: bound {{[1-9][0-9]*}} subtrees cut
# CHECK: #1 {{.*}}parallel(i)
# CHECK: as written
# CHECK-NEXT: |--

# BEST: T.parallel(64)
# BEST: T.vectorized(64)
# DOT: digraph
# DOT: n{{[0-9]+}} -> n
# CUT: stopped by --budget
# UNKNOWN: error: the enumeration has no primitive 'tile'
