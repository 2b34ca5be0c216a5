// RUN: %opt -p lower-init-block | filecheck %s

// Every reduce axis must be at its start.
// CHECK-LABEL: @two_reduce_axes
// CHECK-NOT:   stir.init
// CHECK:       %[[FIRST:.*]] = tirx.test {{.*}}%vk{{.*}} and {{.*}}%vl
// CHECK-NEXT:  tirx.if %[[FIRST]] {
// CHECK-NEXT:    tirx.store %zero, %B[%vi]
// CHECK-NEXT:  }
func.func @two_reduce_axes(%A: memref<4x3x2xf32>, %B: memref<4xf32>) {
  %zero = arith.constant 0.0 : f32
  tirx.for %i < 4 { tirx.for %k < 3 { tirx.for %l < 2 {
    stir.block "sum" (S %vi < 4 = %i, R %vk < 3 = %k, R %vl < 2 = %l) {
      stir.init { tirx.store %zero, %B[%vi] }
      %a = tirx.load %A[%vi, %vk, %vl]
      %b = tirx.load %B[%vi]
      %sum = arith.addf %a, %b : f32
      tirx.store %sum, %B[%vi]
    }
  }}}
  return
}
