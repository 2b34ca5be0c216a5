// RUN: %opt -p unroll-loop | filecheck %s

// CHECK-LABEL: @nest
// CHECK-NEXT:  arith.constant
// CHECK-NEXT:  tirx.store %one, %A[0, 1]
// CHECK-NEXT:  tirx.store %one, %A[0, 4]
// CHECK-NEXT:  tirx.store %one, %A[1, 1]
// CHECK-NEXT:  tirx.store %one, %A[1, 4]
// CHECK-NEXT:  return
func.func @nest(%A: memref<2x8xf32>) {
  %one = arith.constant 1.0 : f32
  tirx.for unrolled %i < 2 {
    tirx.for unrolled %j from 1 < 7 step 3 { tirx.store %one, %A[%i, %j] }
  }
  return
}

// -----

// CHECK-LABEL: @unknown_or_too_long
// CHECK:       tirx.for %i < %n {
// CHECK:       tirx.for %j < 5000 {
func.func @unknown_or_too_long(%n: index, %A: memref<5000xf32>) {
  %one = arith.constant 1.0 : f32
  tirx.for unrolled %i < %n { tirx.store %one, %A[%i] }
  tirx.for unrolled %j < 5000 { tirx.store %one, %A[%j] }
  return
}

// -----

// Each exp will become a polynomial.
// CHECK-LABEL: @too_long_once_expanded
// CHECK:       tirx.for %i < 200 {
func.func @too_long_once_expanded(%A: memref<200xf32>) {
  tirx.for unrolled %i < 200 {
    %x = tirx.load %A[%i]
    %y = math.exp %x : f32
    tirx.store %y, %A[%i]
  }
  return
}
