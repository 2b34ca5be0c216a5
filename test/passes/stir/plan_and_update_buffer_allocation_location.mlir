// RUN: %opt -p plan-and-update-buffer-allocation-location | filecheck %s

// CHECK-LABEL: @row_at_a_time
// CHECK-NEXT:  tirx.for %i < 4 {
// CHECK-NEXT:    %T = tirx.alloc
// CHECK-NOT:   tirx.alloc
func.func @row_at_a_time(%A: memref<4x8xf32>) {
  %T = tirx.alloc : memref<4x8xf32>
  %unused = tirx.alloc : memref<4xf32>
  tirx.for %i < 4 {
    tirx.for %j < 8 {
      %x = tirx.load %A[%i, %j]
      tirx.store %x, %T[%i, %j]
    }
    tirx.for %k < 8 {
      %y = tirx.load %T[%i, 7 - %k]
      tirx.store %y, %A[%i, %k]
    }
  }
  return
}

// -----

// An iteration reads what the one before wrote, so the buffer stays outside the loop.
// CHECK-LABEL: @carried
// CHECK-NEXT:  %T = tirx.alloc
func.func @carried(%A: memref<8xf32>) {
  %T = tirx.alloc : memref<8xf32>
  tirx.for %i < 8 {
    %x = tirx.load %A[%i]
    tirx.store %x, %T[%i]
    %y = tirx.load %T[max(%i - 1, 0)]
    tirx.store %y, %A[%i]
  }
  return
}

// -----

// CHECK-LABEL: @written_in_some_iterations
// CHECK-NEXT:  %T = tirx.alloc
func.func @written_in_some_iterations(%A: memref<8xf32>) {
  %T = tirx.alloc : memref<1xf32>
  tirx.for %i < 8 {
    %even = tirx.test %i mod 2 == 0
    tirx.if %even {
      %x = tirx.load %A[%i]
      tirx.store %x, %T[0]
    }
    %y = tirx.load %T[0]
    tirx.store %y, %A[%i]
  }
  return
}
