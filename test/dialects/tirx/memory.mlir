// The custom syntax parses, passes through the generic form, and prints as it was written.
// RUN: xtir-opt %s --print-op-generic | xtir-opt | filecheck %s

func.func @main(%n: index, %A: memref<?x64xf32>, %U: memref<ui8>, %m: vector<4xi1>, %p: vector<4xindex>) {
  // CHECK: tirx.assume_shape %A[%n * 2, 64]
  tirx.assume_shape %A[%n * 2, 64]
  // CHECK: %S = tirx.alloc : memref<4x8xbf16, "shared">
  %S = tirx.alloc : memref<4x8xbf16, "shared">
  // CHECK: %T = tirx.alloc [%n + 1, 64] : memref<?x64xf32, "local">
  %T = tirx.alloc [%n + 1, 64] : memref<?x64xf32, "local">
  // CHECK: %row = tirx.view %A[%n, 8] sizes [4] : memref<4xf32>
  %row = tirx.view %A[%n, 8] sizes [4] : memref<4xf32>
  // CHECK: %flat = tirx.reshape %A[%n * 128] : memref<?xf32>
  %flat = tirx.reshape %A[%n * 128] : memref<?xf32>
  // CHECK: %x = tirx.load %row[1]
  %x = tirx.load %row[1]
  // CHECK: %u = tirx.load %U[]
  %u = tirx.load %U[]
  // CHECK: %v = tirx.load %A[%n, lane * 2] mask %m : vector<4xf32>
  %v = tirx.load %A[%n, lane * 2] mask %m : vector<4xf32>
  // CHECK: %g = tirx.load %flat[%p + 1] : vector<4xf32>
  %g = tirx.load %flat[%p + 1] : vector<4xf32>
  // CHECK: tirx.store %x, %T[%n, 0]
  tirx.store %x, %T[%n, 0]
  // CHECK: tirx.store %u, %U[]
  tirx.store %u, %U[]
  // CHECK: tirx.store %v, %A[0, lane + 4] mask %m
  tirx.store %v, %A[0, lane + 4] mask %m
  // CHECK: tirx.prefetch %A[%n + 1024, 0]
  tirx.prefetch %A[%n + 1024, 0]
  return
}
