// RUN: %opt -p block-long-sums | filecheck %s

// Each lane has a total of its own, and the last block is shorter.
// CHECK-LABEL: @columns
// CHECK:       %totals = tirx.alloc : memref<4xf32, "local">
// CHECK:       tirx.for %k_block < 3 {
// CHECK-NEXT:    tirx.for %k from %k_block * 512 < min(%k_block * 512 + 512, 1100) {
// CHECK:         tirx.for vectorized
// CHECK:         tirx.for vectorized
// CHECK:           tirx.load %totals
func.func @columns(%A: memref<1100x4xf32>, %S: memref<4xf32>) attributes {tirx.is_scheduled = true} {
  tirx.for %k < 1100 { tirx.for vectorized %l < 4 {
    %old = tirx.load %S[%l]
    %x = tirx.load %A[%k, %l]
    %new = arith.addf %old, %x : f32
    tirx.store %new, %S[%l]
  }}
  return
}

// -----

// Rows of unknown length are cut, and each row is a block of the outer sum.
// CHECK-LABEL: @image
// CHECK:       tirx.for %y < 70 {
// CHECK:         tirx.for %x_block <
// CHECK:         tirx.store {{.*}}, %totals
// CHECK:       tirx.store {{.*}}, %totals
func.func @image(%n: index, %A: memref<70x?xf32>, %S: memref<f32>) attributes {tirx.is_scheduled = true} {
  tirx.assume_shape %A[70, %n]
  tirx.for %y < 70 { tirx.for %x < %n {
    %old = tirx.load %S[]
    %a = tirx.load %A[%y, %x]
    %new = arith.addf %old, %a : f32
    tirx.store %new, %S[]
  }}
  return
}

// -----

// Nothing has asked to regroup the first, and the second shows its partial sums.
// CHECK-LABEL: @as_written
// CHECK-NOT:   totals
// CHECK:       @running
// CHECK-NOT:   totals
func.func @as_written(%A: memref<1100xf32>, %S: memref<f32>) {
  tirx.for %k < 1100 {
    %old = tirx.load %S[]
    %x = tirx.load %A[%k]
    %new = arith.addf %old, %x : f32
    tirx.store %new, %S[]
  }
  return
}
func.func @running(%A: memref<1100xf32>, %S: memref<f32>) attributes {tirx.is_scheduled = true} {
  tirx.for %k < 1100 {
    %old = tirx.load %S[]
    %x = tirx.load %A[%k]
    %new = arith.addf %old, %x : f32
    tirx.store %new, %S[]
    %shown = tirx.load %S[]
    tirx.store %shown, %A[%k]
  }
  return
}

// -----

// CHECK: block-long-sums cannot handle stir.block; run lower-opaque-block first
func.func @blocks() {
  stir.block "b" {
  }
  return
}
