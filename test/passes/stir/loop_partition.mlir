// RUN: %opt -p loop-partition | filecheck %s

// CHECK-LABEL: @head_interior_tail
// CHECK:       tirx.for %{{i.*}} < 2 {
// CHECK:         tirx.test 2 <=
// CHECK:       tirx.for %{{i.*}} from 2 < 14 {
// CHECK:         tirx.test true
// CHECK:       tirx.for %{{i.*}} from 14 < 16 {
// CHECK:         tirx.test 2 <=
func.func @head_interior_tail(%A: memref<12xf32>, %B: memref<16xf32>) {
  tirx.for %i < 16 {
    %in = tirx.test 2 <= %i and %i < 14
    tirx.if %in {
      %x = tirx.load %A[%i - 2]
      tirx.store %x, %B[%i]
    } else {
      %zero = arith.constant 0.0 : f32
      tirx.store %zero, %B[%i]
    }
  }
  return
}

// -----

// The interior has the tiles in which every lane passes.
// CHECK-LABEL: @whole_vectors
// CHECK:       tirx.for %i < %n floordiv 8 {
// CHECK:         tirx.test true
// CHECK:       tirx.for %{{i.*}} from %n floordiv 8 < (%n + 7) floordiv 8 {
// CHECK:         tirx.test {{.*}} < %n
func.func @whole_vectors(%n: index, %A: memref<?xf32>) {
  tirx.assume_shape %A[%n]
  %one = arith.constant 1.0 : f32
  tirx.for %i < (%n + 7) floordiv 8 {
    tirx.for vectorized %j < 8 {
      %in = tirx.test %i * 8 + %j < %n
      tirx.if %in { tirx.store %one, %A[%i * 8 + %j] }
    }
  }
  return
}

// -----

// A parallel loop stays one loop, with two versions of its body.
// CHECK-LABEL: @parallel
// CHECK:       tirx.for parallel %i < 3 {
// CHECK-NEXT:    %[[WHOLE:.*]] = tirx.test
// CHECK-NEXT:    tirx.if %[[WHOLE]] {
// CHECK-NEXT:      tirx.for vectorized
// CHECK-NEXT:        tirx.test true
// CHECK:         } else {
// CHECK-NEXT:      tirx.for vectorized
// CHECK-NEXT:        tirx.test {{.*}} < 21
func.func @parallel(%A: memref<21xf32>) {
  %one = arith.constant 1.0 : f32
  tirx.for parallel %i < 3 {
    tirx.for vectorized %j < 8 {
      %in = tirx.test %i * 8 + %j < 21
      tirx.if %in { tirx.store %one, %A[%i * 8 + %j] }
    }
  }
  return
}

// -----

// CHECK: error: {{.*}} loop-partition cannot handle stir.block; run lower-opaque-block first
func.func @block() {
  stir.block "root" () {}
  return
}

// -----

// No lane passes in the last tiles, so they are dropped.
// CHECK-LABEL: @empty_tiles
// CHECK:       tirx.for %{{i.*}} < min(
// CHECK-NOT:   < 100 {
func.func @empty_tiles(%n: index, %A: memref<?xf32>) {
  tirx.assume_shape %A[%n]
  %one = arith.constant 1.0 : f32
  tirx.for %i < 100 { tirx.for vectorized %j < 8 {
    %in = tirx.test %i * 8 + %j < %n
    tirx.if %in { tirx.store %one, %A[%i * 8 + %j] }
  }}
  return
}
