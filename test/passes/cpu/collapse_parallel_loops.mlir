// RUN: %opt -p collapse-parallel-loops | filecheck %s

// CHECK-LABEL: @three
// CHECK:       tirx.for parallel %i_j{{.*}}_fused <
// CHECK-NOT:   tirx.for
func.func @three(%m: index, %n: index, %A: memref<?x?x4xf32>) {
  tirx.assume_shape %A[%m, %n, 4]
  tirx.for parallel %i < %m { tirx.for parallel %j from 1 < %n { tirx.for parallel %k < 4 {
    %x = tirx.load %A[%i, %j, %k]
    %y = arith.addf %x, %x : f32
    tirx.store %y, %A[%i, %j, %k]
  }}}
  return
}

// -----

// CHECK-LABEL: @triangle
// CHECK:       tirx.for parallel %i < 8 {
// CHECK-NEXT:    tirx.for parallel %j < %i {
func.func @triangle(%A: memref<8x8xf32>) {
  %one = arith.constant 1.0 : f32
  tirx.for parallel %i < 8 { tirx.for parallel %j < %i { tirx.store %one, %A[%i, %j] }}
  return
}
