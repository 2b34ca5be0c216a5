// RUN: %opt -p serialize-dependent-loops 2> %t | filecheck %s
// RUN: %opt -p vectorize-loop | filecheck %s --check-prefix=ALONE
// RUN: filecheck %s --check-prefix WARNING < %t

// CHECK-LABEL: @rows_are_independent
// CHECK:       tirx.for parallel %i < 4 {
// CHECK-NEXT:    tirx.for %j < 7 {
// WARNING: serialize_dependent_loops.mlir:[[# @LINE + 3]]:5: the vectorized loop j runs in order, {{.*}} writes an element of A that a later iteration reads; {{.*}} "assume_independent"
func.func @rows_are_independent(%A: memref<4x8xf32>) {
  tirx.for parallel %i < 4 {
    tirx.for vectorized %j < 7 {
      %x = tirx.load %A[%i, %j]
      tirx.store %x, %A[%i, %j + 1]
    }
  }
  return
}

// -----

// CHECK-LABEL: @scatter
// CHECK:       tirx.for %i < 4 {
// CHECK:       tirx.for parallel %j < 4 attributes {assume_independent = 1
// WARNING:     the parallel loop i runs in order
// WARNING-NOT: runs in order
func.func @scatter(%I: memref<4xi32>, %A: memref<8xi32>) {
  tirx.for parallel %i < 4 {
    %word = tirx.load %I[%i]
    %place = arith.index_cast %word : i32 to index
    tirx.store %word, %A[%place]
  }
  tirx.for parallel %j < 4 attributes {assume_independent = 1} {
    %word = tirx.load %I[%j]
    %place = arith.index_cast %word : i32 to index
    tirx.store %word, %A[%place]
  }
  return
}

// ALONE: @rows_are_independent
// ALONE: tirx.for %j < 7
