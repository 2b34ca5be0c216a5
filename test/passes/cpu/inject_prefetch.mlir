// RUN: %opt -p inject-prefetch | filecheck %s

// The next row of both parameters is fetched under the costly loop, a line an iteration.
// CHECK-LABEL: @rows
// CHECK-NOT:   prefetch_next
// CHECK:       tirx.for %j < 4 {
// CHECK-NEXT:    tirx.prefetch %A[%i * 64 + %j * 16 + 64]
// CHECK-NEXT:    tirx.prefetch %B[%i * 64 + %j * 16 + 64]
// CHECK-NOT:   tirx.prefetch
func.func @rows(%A: memref<256xf32>, %B: memref<256xf32>) {
  tirx.for %i < 4 attributes {prefetch_next = 1} {
    %T = tirx.alloc : memref<64xf32>
    tirx.for %j < 4 { tirx.for vectorized %l < 16 {
      %x = tirx.load %A[%i * 64 + %j * 16 + %l]
      %y = math.exp %x : f32
      tirx.store %y, %T[%j * 16 + %l]
    }}
    tirx.for %k < 64 {
      %z = tirx.load %T[63 - %k]
      tirx.store %z, %B[%i * 64 + %k]
    }
  }
  return
}

// -----

// CHECK-LABEL: @columns
// CHECK-NOT:   tirx.prefetch
func.func @columns(%A: memref<256xf32>) {
  tirx.for %i < 16 attributes {prefetch_next = 1} { tirx.for %j < 16 {
    %x = tirx.load %A[%j * 16 + %i]
    %y = math.exp %x : f32
    tirx.store %y, %A[%j * 16 + %i]
  }}
  return
}

// -----

// CHECK: inject-prefetch cannot handle stir.block; run lower-opaque-block first
func.func @blocks() {
  stir.block "b" {}
  return
}
