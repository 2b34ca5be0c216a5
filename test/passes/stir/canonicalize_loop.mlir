// RUN: %opt -p canonicalize-loop | filecheck %s

// CHECK-LABEL: @start_and_step
// CHECK:       tirx.for %i < 5 {
// CHECK:         tirx.store %one, %A[%i * 3 + 2]
func.func @start_and_step(%A: memref<16xf32>) {
  %one = arith.constant 1.0 : f32
  tirx.for %i from 2 < 16 step 3 {
    tirx.store %one, %A[%i]
  }
  return
}

// -----

// CHECK: error: {{.*}}canonicalize_loop.mlir:[[# @LINE + 2]]:3: tirx.for: the step of a loop must be a positive constant
func.func @symbolic_step(%n: index) {
  tirx.for %i < 16 step %n {
  }
  return
}
