// Stock xdsl-opt finds xtir's dialects, passes and formats through the entry point.
// RUN: xdsl-opt %s -p canonicalize-loop,cse | filecheck %s
// RUN: xdsl-opt %s -t xtir-llvm | filecheck %s --check-prefix LLVM

// CHECK:     tirx.for %i < 6 {
// CHECK:     stir.block "A"
// CHECK:     tirx.load
// CHECK-NOT: tirx.load
// LLVM:      fmul
func.func @square(%A: memref<8xf32>) {
  tirx.for %i from 2 < 8 {
    stir.block "A" (S %vi < 8 = %i) {
      %a = tirx.load %A[%vi]
      %b = tirx.load %A[%vi]
      %c = arith.mulf %a, %b : f32
      tirx.store %c, %A[%vi]
    }
  }
  return
}
