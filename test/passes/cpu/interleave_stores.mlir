// RUN: %opt -p interleave-stores | filecheck %s

// CHECK-LABEL: @pair
// CHECK:       %[[BOTH:.*]] = tirx.shuffle %x, %y [0, 4, 1, 5, 2, 6, 3, 7]
// CHECK-NEXT:  tirx.store %[[BOTH]], %B[lane + 1]
// CHECK-NEXT:  return
func.func @pair(%A: memref<8xf32>, %B: memref<9xf32>) {
  %x = tirx.load %A[lane] : vector<4xf32>
  tirx.store %x, %B[lane * 2 + 1]
  %y = tirx.load %A[lane + 4] : vector<4xf32>
  tirx.store %y, %B[lane * 2 + 2]
  return
}

// -----

// The first store is read before the second.
// CHECK-LABEL: @read_between
// CHECK-NOT:   tirx.shuffle
func.func @read_between(%A: memref<8xf32>, %B: memref<8xf32>) {
  %x = tirx.load %A[lane] : vector<4xf32>
  tirx.store %x, %B[lane * 2]
  %y = tirx.load %B[lane] : vector<4xf32>
  tirx.store %y, %B[lane * 2 + 1]
  return
}

// -----

// CHECK-LABEL: @gaps
// CHECK-NOT:   tirx.shuffle
func.func @gaps(%A: memref<4xf32>, %B: memref<16xf32>) {
  %x = tirx.load %A[lane] : vector<4xf32>
  tirx.store %x, %B[lane * 4]
  tirx.store %x, %B[lane * 4 + 1]
  return
}
