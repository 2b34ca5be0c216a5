// RUN: %opt -p stmt-simplify | filecheck %s

// CHECK-LABEL: @decided
// CHECK-NEXT:  %one = arith.constant
// CHECK-NEXT:  tirx.for %i < 4 {
// CHECK-NEXT:    tirx.for %j < 8 {
// CHECK-NEXT:      tirx.store %one, %A[%i, %j]
// CHECK-NEXT:    }
// CHECK-NEXT:  }
// CHECK-NEXT:  return
func.func @decided(%A: memref<4x8xf32>) {
  %one = arith.constant 1.0 : f32
  tirx.for %i < 4 { tirx.for %once from 2 < 3 { tirx.for %j < 8 {
    %always = tirx.test %i * 8 + %j < 32
    tirx.check_index %j < 8, "axis 1 of A"
    tirx.if %always {
      tirx.store %one, %A[(%i * 8 + %j) floordiv 8, (%i * 8 + %j) mod 8 + %once - 2]
    } else {
      tirx.store %one, %A[0, 0]
    }
    tirx.for %never from 8 < %j { tirx.store %one, %A[0, 0] }
  }}}
  return
}

// -----

// CHECK-LABEL: @masks
// CHECK-NEXT:  %x = tirx.load %A[lane] : vector<4xf32>
// CHECK-NEXT:  tirx.store %x, %A[lane + 4]
// CHECK-NEXT:  return
func.func @masks(%A: memref<8xf32>) {
  %all = tirx.test lane < 4 : vector<4xi1>
  %none = tirx.test 4 <= lane : vector<4xi1>
  %x = tirx.load %A[lane] mask %all : vector<4xf32>
  tirx.store %x, %A[lane + 4] mask %all
  tirx.store %x, %A[lane + 8] mask %none
  return
}

// -----

// Zero times an infinity is not zero.
// CHECK-LABEL: @values_are_left_alone
// CHECK:       arith.mulf %x, %zero
func.func @values_are_left_alone(%A: memref<1xf32>) {
  %zero = arith.constant 0.0 : f32
  %x = tirx.load %A[0]
  %y = arith.mulf %x, %zero : f32
  tirx.store %y, %A[0]
  return
}
