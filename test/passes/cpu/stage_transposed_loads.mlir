// RUN: %opt -p stage-transposed-loads | filecheck %s

// CHECK-LABEL: @ragged_tile
// CHECK:       tirx.load %A[lane] mask %{{.*}} : vector<4xf32>
// CHECK:       tirx.load %A[lane + 9] mask %{{.*}} : vector<4xf32>
// CHECK:       %A_tile = tirx.alloc : memref<16xf32, "local">
// CHECK-COUNT-8: tirx.shuffle
// CHECK:       tirx.for vectorized %j < 4 {
// CHECK:         tirx.load %A_tile[%i * 4 + %j]
func.func @ragged_tile(%A: memref<12xf32>, %B: memref<12xf32>) {
  tirx.for %i < 4 { tirx.for vectorized %j < 4 {
    %in = tirx.test %i < 3
    tirx.if %in {
      %x = tirx.load %A[%j * 3 + %i]
      tirx.store %x, %B[%i * 4 + %j]
    }
  }}
  return
}

// -----

// Loading early would miss the stores of earlier rows.
// CHECK-LABEL: @in_place
// CHECK-NOT:   tirx.shuffle
func.func @in_place(%A: memref<32xf32>) {
  tirx.for %i < 4 { tirx.for vectorized %j < 4 {
    %x = tirx.load %A[%j * 4 + %i]
    tirx.store %x, %A[%i * 4 + %j + 13]
  }}
  return
}

// -----

// CHECK-LABEL: @not_square
// CHECK-NOT:   tirx.shuffle
func.func @not_square(%A: memref<32xf32>, %B: memref<32xf32>) {
  tirx.for %i < 8 { tirx.for vectorized %j < 4 {
    %x = tirx.load %A[%j * 8 + %i]
    tirx.store %x, %B[%i * 4 + %j]
  }}
  return
}

// -----

// CHECK: error: {{.*}} stage-transposed-loads cannot handle stir.block; run lower-opaque-block first
func.func @block() {
  stir.block "root" () {}
  return
}
