// The custom syntax parses, passes through the generic form, and prints as it was written.
// RUN: xtir-opt %s --print-op-generic | xtir-opt | filecheck %s

func.func @main(%n: index, %A: memref<64xf32>, %B: memref<64xf32>) {
  // CHECK: tirx.for %i < 2 {
  tirx.for %i < 2 {
    // CHECK: tirx.for %k < 32 {
    tirx.for %k < 32 {
      // CHECK: stir.block "C" (S %vi < %n = %i * 32 + %k, R %vk from 1 < 64 = %k) where %i * 32 + %k < %n attributes {key = "a"} {
      stir.block "C" (S %vi < %n = %i * 32 + %k, R %vk from 1 < 64 = %k) where %i * 32 + %k < %n attributes {key = "a"} {
        // CHECK: stir.order "reads" (%B, %A)
        stir.order "reads" (%B, %A)
        // CHECK: %T = tirx.alloc : memref<1xf32>
        %T = tirx.alloc : memref<1xf32>
        // CHECK: stir.init {
        stir.init {
          // CHECK: %x = tirx.load %A[%vi]
          %x = tirx.load %A[%vi]
        }
        // CHECK: stir.block "inner" (C %vs < 4 = %vi, O %vo < 4 = 0) {
        stir.block "inner" (C %vs < 4 = %vi, O %vo < 4 = 0) {
        }
      }
    }
  }
  // CHECK: stir.block "no axes" {
  stir.block "no axes" {
  }
  return
}
