# RUN: xtir-opt %s -p lower-s-tir,convert-tirx-to-llvm -o %t.mlir
# RUN: filecheck %s < %t.mlir
# The text parses, verifies and prints as it was, in the generic form too, and gives the same LLVM IR.
# RUN: xtir-opt %t.mlir --print-op-generic | xtir-opt | diff - %t.mlir
# RUN: xtir-opt %s -t llvm -o %t.ll
# RUN: xtir-opt %t.mlir -t llvm | diff - %t.ll
from xtir.script import ir as I
from xtir.script import tirx as T


@I.ir_module
class Module:
    # CHECK:      llvm.func internal @xtir.task0.xtir.kernel.vectors(
    # CHECK:      llvm.call @xtir_parallel(
    # CHECK:      llvm.func @xtir.kernel.vectors(
    @T.prim_func
    def vectors(
        A: T.Buffer((4, 70)),
        H: T.Buffer((4, 7), "float16"),
        M: T.Buffer((70,), "bool"),
        S: T.Buffer((4,), "bfloat16"),
    ):
        for i in T.parallel(4):
            for j in T.vectorized(7):
                if M[j * 2]:
                    H[i, j] = T.Cast("float16", T.max(T.log(A[i, j * 9]), -A[i, 6 - j]))
            for j in T.serial(8, annotations={"vector_reduce": 1}):
                S[i] = S[i] + T.Cast("bfloat16", A[i, j])

    # CHECK:      llvm.call @xtir_acquire(
    # CHECK:      llvm.call @xtir_release()
    # CHECK:      llvm.func @xtir.kernel.scalars({{.*}}xtir.failures = {{.*}}"n is too small"{{.*}}"bounds", "axis 0 of
    # CHECK-DAG:  llvm.func @sin(f64) -> f64
    # CHECK-DAG:  llvm.func @xtir_parallel(
    @T.prim_func
    def scalars(A: T.Buffer((8,), "float64"), U: T.Buffer((8,), "uint8"), n: T.int32, step: T.uint8):
        assert n > 1, "n is too small"
        copy = T.alloc_buffer((n,), "float64")
        for i in range(n):
            T.prefetch(A[i + 8])
            copy[i] = T.if_then_else(i % 3 == 0, T.sin(A[i // n]), T.infinity("float64"))
        while U[0] > step:
            U[0] = (U[0] // step) >> T.Cast("uint8", copy[U[1]])
