// RUN: %opt -p convert-blocks-to-opaque | filecheck %s

// CHECK-LABEL: @nested
// CHECK:       stir.block "outer"
// CHECK-NOT:   %vo
// CHECK:       stir.block "inner" {{.*}}where %i * 4 + %j < 10
// CHECK-NEXT:    tirx.store %one, %A[%i * 4 + %j]
func.func @nested(%A: memref<10xf32>) {
  %one = arith.constant 1.0 : f32
  tirx.for %i < 3 {
    stir.block "outer" (S %vo < 3 = %i) {
      tirx.for %j < 4 {
        stir.block "inner" (S %v < 10 = %vo * 4 + %j) where %vo * 4 + %j < 10 {
          tirx.store %one, %A[%v]
        }
      }
    }
  }
  return
}

// -----

// CHECK: error: {{.*}} convert-blocks-to-opaque cannot handle stir.init; run lower-init-block first
func.func @init(%B: memref<1xf32>) {
  %zero = arith.constant 0.0 : f32
  tirx.for %k < 3 {
    stir.block "sum" (R %vk < 3 = %k) {
      stir.init { tirx.store %zero, %B[0] }
    }
  }
  return
}
