// RUN: %opt -p lower-opaque-block | filecheck %s

// CHECK-LABEL: @predicate
// CHECK-NEXT:  arith.constant
// CHECK-NEXT:  tirx.for %i < 12 {
// CHECK-NEXT:    %[[IN:.*]] = tirx.test %i < 10
// CHECK-NEXT:    tirx.if %[[IN]] {
// CHECK-NEXT:      tirx.store %one, %A[%i]
func.func @predicate(%A: memref<10xf32>) {
  %one = arith.constant 1.0 : f32
  stir.block "root" () {
    tirx.for %i < 12 {
      stir.block "fill" () where %i < 10 { tirx.store %one, %A[%i] }
    }
  }
  return
}

// -----

// CHECK: error: {{.*}} block "fill" is not opaque; run convert-blocks-to-opaque first
func.func @axes(%A: memref<10xf32>) {
  %one = arith.constant 1.0 : f32
  tirx.for %i < 10 {
    stir.block "fill" (S %v < 10 = %i) { tirx.store %one, %A[%v] }
  }
  return
}
