// RUN: xtir-opt %s --print-debuginfo | filecheck %s

func.func @main(%A: memref<4xf32>) {
  tirx.for %i < 4 {
    // CHECK: tirx.load %A[%i] loc("{{.*}}parsing.mlir":[[# @LINE + 1]]:5)
    %x = tirx.load %A[%i]
    // CHECK: tirx.store %x, %A[0] loc("kernel.py":7:9)
    tirx.store %x, %A[0] loc("kernel.py":7:9)
  }
  return
}
