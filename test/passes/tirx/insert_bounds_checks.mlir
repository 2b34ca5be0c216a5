// RUN: %opt -p insert-bounds-checks | filecheck %s

// Only the index that comes from data is checked, and only once.
// CHECK-LABEL: @gather
// CHECK-NEXT:  tirx.for
// CHECK-NEXT:  tirx.load %I[%i]
// CHECK-NEXT:  arith.index_cast
// CHECK-NEXT:  tirx.check_index %row < 10, "axis 0 of A, of size 10"
// CHECK-NEXT:  tirx.load %A[%row, %i]
// CHECK-NEXT:  tirx.store
func.func @gather(%A: memref<10x4xf32>, %I: memref<4xi32>) {
  tirx.for %i < 4 {
    %word = tirx.load %I[%i]
    %row = arith.index_cast %word : i32 to index
    %x = tirx.load %A[%row, %i]
    tirx.store %x, %A[%row, 3 - %i]
  }
  return
}

// -----

// CHECK-LABEL: @guarded
// CHECK-NOT:   tirx.check_index
func.func @guarded(%n: index, %A: memref<?xf32>) {
  tirx.assume_shape %A[%n]
  %one = arith.constant 1.0 : f32
  tirx.for %i < 100 {
    %in = tirx.test %i < %n
    tirx.if %in { tirx.store %one, %A[%i] }
  }
  return
}

// -----

// CHECK-LABEL: @vector
// CHECK:       tirx.for %[[LANE:.*]] < 4 {
// CHECK-NEXT:    tirx.check_index %n + %[[LANE]] < 64
func.func @vector(%n: index, %A: memref<64xf32>) {
  %x = tirx.load %A[%n + lane] : vector<4xf32>
  tirx.store %x, %A[lane]
  return
}

// -----

// CHECK: error: {{.*}} this vector access cannot be checked; write it as a T.vectorized loop
func.func @vector_of_indices(%n: index, %A: memref<64xf32>) {
  %places = tirx.index %n + lane : vector<4xindex>
  %x = tirx.load %A[%places] : vector<4xf32>
  return
}
