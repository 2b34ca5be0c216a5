// RUN: %opt -p lower-s-tir | filecheck %s --check-prefix LOWERED
// RUN: %opt | filecheck %s
// RUN: %opt --print-op-generic | xtir-opt --split-input-file | filecheck %s --check-prefix GENERIC

// GENERIC: tirx.call "memcpy"(%to, %from, %bytes)
// CHECK:   %to = tirx.address %row[0]
// CHECK:   %n = tirx.offset %row[1]
// CHECK:   tirx.opaque_access "read" %A[%i, 0] sizes [1, 4]
// CHECK:   tirx.call "memcpy"(%to, %from, %bytes)
// CHECK:   %y = tirx.call "cbrtf"(%x) : f32
// LOWERED: tirx.address %B_flat[%i * 4]
// LOWERED: tirx.opaque_access "fill" %B_flat[%i * 4] sizes [4]
func.func @rows(%A: memref<2x4xf32>, %B: memref<2x4xf32>, %N: memref<2xi64>) {
  %bytes = arith.constant 16 : i64
  tirx.for parallel %i < 2 {
    %row = tirx.view %B[%i, 0] sizes [4] : memref<4xf32>
    %to = tirx.address %row[0]
    %from = tirx.address %A[%i, 0]
    %n = tirx.offset %row[1]
    tirx.opaque_access "read" %A[%i, 0] sizes [1, 4]
    tirx.opaque_access "fill" %row[0] sizes [4]
    tirx.call "memcpy"(%to, %from, %bytes)
    %x = tirx.load %row[0]
    %y = tirx.call "cbrtf"(%x) : f32
    tirx.store %y, %row[0]
    %wide = arith.index_cast %n : index to i64
    tirx.store %wide, %N[%i]
  }
  return
}
