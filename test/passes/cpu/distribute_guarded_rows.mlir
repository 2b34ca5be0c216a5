// RUN: %opt -p distribute-guarded-rows | filecheck %s

// The second row runs only with the first, so the two share a loop.
// CHECK-LABEL: @rows
// CHECK:       tirx.if
// CHECK-NEXT:  tirx.for
// CHECK-NOT:   tirx.if
// CHECK:       tirx.store %{{.*}}, %T[0]
// CHECK-NOT:   tirx.if
// CHECK:       tirx.store %{{.*}}, %T[1]
// CHECK:       } else {
// CHECK-NEXT:  tirx.for
// CHECK-NOT:   %T[1]
// CHECK:       tirx.store %{{.*}}, %T[0]
// CHECK-NEXT:  }
func.func @rows(%A: memref<8xf32>, %B: memref<2xf32>) {
  %T = tirx.alloc : memref<2xf32>
  tirx.for %rows < 3 {
    %first = tirx.load %B[lane] : vector<2xf32>
    tirx.store %first, %T[lane]
    tirx.for %k < 4 {
      %a = tirx.load %A[%k]
      %s = tirx.load %T[0]
      %t = arith.addf %s, %a : f32
      tirx.store %t, %T[0]
      %on = tirx.test 1 < %rows
      tirx.if %on {
        %b = tirx.load %A[%k + 4]
        %u = tirx.load %T[1]
        %v = arith.addf %u, %b : f32
        tirx.store %v, %T[1]
      }
    }
    %last = tirx.load %T[lane] : vector<2xf32>
    tirx.store %last, %B[lane]
  }
  return
}

// -----

// The second row reads the first, or a value of it; or the test changes.
// CHECK-LABEL: @kept
// CHECK:       tirx.for
// CHECK:       tirx.for
// CHECK:       tirx.for
// CHECK:       tirx.for
// CHECK-NOT:   tirx.for
func.func @kept(%A: memref<8xf32>, %B: memref<2xf32>) {
  %T = tirx.alloc : memref<2xf32>
  tirx.for %rows < 3 {
    %first = tirx.load %B[lane] : vector<2xf32>
    tirx.store %first, %T[lane]
    %on = tirx.test 1 < %rows
    tirx.for %k < 4 {
      %a = tirx.load %A[%k]
      tirx.store %a, %T[0]
      tirx.if %on {
        %s = tirx.load %T[0]
        %u = tirx.load %T[1]
        %v = arith.addf %u, %s : f32
        tirx.store %v, %T[1]
      }
    }
    tirx.for %k < 4 {
      %s = tirx.load %T[0]
      %t = arith.addf %s, %s : f32
      tirx.store %t, %T[0]
      tirx.if %on {
        tirx.store %t, %T[1]
      }
    }
    tirx.for %k < 4 {
      %early = tirx.test %k < %rows
      tirx.if %early {
        %a = tirx.load %A[%k]
        tirx.store %a, %T[0]
      }
    }
    %last = tirx.load %T[lane] : vector<2xf32>
    tirx.store %last, %B[lane]
  }
  return
}
