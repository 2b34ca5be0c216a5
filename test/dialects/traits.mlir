// xDSL's own passes may merge and remove our pure ops, and must leave every effect in place.
// RUN: %opt -p cse,dce,canonicalize,cse | filecheck %s

// CHECK-LABEL: @pure_ops_merge
// CHECK:       %x = tirx.load %A[%i + 1]
// CHECK-NEXT:  arith.addf %x, %x
// CHECK-NEXT:  tirx.store
// CHECK-NEXT:  }
// CHECK-NEXT:  func.return
func.func @pure_ops_merge(%A: memref<8xf32>, %B: memref<8xf32>) {
  tirx.for %i < 4 {
    %k = tirx.index %i + 1
    %l = tirx.index %i + 1
    %x = tirx.load %A[%k]
    %y = tirx.load %A[%l]
    %s = arith.addf %x, %y : f32
    %unused = tirx.sigmoid %s : f32
    tirx.store %s, %B[%k + %l - %i]
  }
  %T = tirx.alloc : memref<4xf32>
  tirx.for %j < 4 {
    %z = tirx.load %A[%j]
  }
  return
}

// -----

// CHECK-LABEL: @loads_do_not_cross_stores
// CHECK-COUNT-5: tirx.load %A[0]
func.func @loads_do_not_cross_stores(%A: memref<8xf32>, %B: memref<8xf32>) {
  %one = arith.constant 1.0 : f32
  %V = tirx.view %A[0] sizes [2] : memref<2xf32>
  %a = tirx.load %A[0]
  %a1 = arith.addf %a, %one : f32
  tirx.store %a1, %V[0]
  %b = tirx.load %A[0]
  tirx.for %i < 3 {
    %c = tirx.load %A[0]
    %c1 = arith.addf %c, %one : f32
    stir.block "b" (R %v < 3 = %i) {
      stir.init {
        tirx.store %b, %B[1]
      }
      tirx.store %c1, %A[0]
    }
  }
  %d = tirx.load %A[0]
  tirx.store %d, %B[2]
  %limit = arith.constant 20.0 : f32
  tirx.while {
    %e = tirx.load %A[0]
    %more = arith.cmpf olt, %e, %limit : f32
    tirx.yield %more
  } do {
    tirx.store %limit, %A[0]
  }
  return
}

// -----

// CHECK-LABEL: @buffers_stay_apart
// CHECK-COUNT-2: tirx.alloc
func.func @buffers_stay_apart(%A: memref<2xf32>) {
  %S = tirx.alloc : memref<1xf32>
  %T = tirx.alloc : memref<1xf32>
  %one = arith.constant 1.0 : f32
  %two = arith.constant 2.0 : f32
  tirx.store %one, %S[0]
  tirx.store %two, %T[0]
  %x = tirx.load %S[0]
  tirx.store %x, %A[0]
  return
}

// -----

// CHECK-LABEL: @branches_do_not_cross_stores
// CHECK-COUNT-2: tirx.if
func.func @branches_do_not_cross_stores(%n: index, %A: memref<2xf32>) {
  %c = tirx.test 0 < %n
  %nine = arith.constant 9.0 : f32
  %x = tirx.if %c -> f32 {
    %a = tirx.load %A[0]
    tirx.yield %a
  } else {
    tirx.yield %nine
  }
  tirx.store %nine, %A[0]
  %y = tirx.if %c -> f32 {
    %a = tirx.load %A[0]
    tirx.yield %a
  } else {
    tirx.yield %nine
  }
  %d = arith.subf %x, %y : f32
  tirx.store %d, %A[1]
  return
}

// -----

// CHECK-LABEL: @checks_and_declarations_stay
// CHECK:       tirx.assume_shape
// CHECK:       stir.order
// CHECK-NEXT:  tirx.check_index
// CHECK:       tirx.assert
// CHECK-NEXT:  tirx.prefetch
func.func @checks_and_declarations_stay(%n: index, %A: memref<?xf32>) {
  tirx.assume_shape %A[%n]
  stir.block "b" {
    stir.order "reads" (%A)
    tirx.check_index 0 < %n, "A"
    %c = tirx.test 0 < %n
    tirx.assert %c, "n is positive"
    tirx.prefetch %A[0]
  }
  return
}
