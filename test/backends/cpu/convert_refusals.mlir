// RUN: xtir-opt %s --split-input-file --print-diagnostics -p convert-tirx-to-llvm | filecheck %s

// CHECK: error: {{.*}} convert-tirx-to-llvm cannot handle stir.block; run lower-s-tir first
func.func @block() {
  stir.block "root" () {}
  return
}

// -----

// CHECK: error: {{.*}} needs buffers of one axis; run flatten-buffer first
func.func @two_axes(%A: memref<4x4xf32>) {
  %x = tirx.load %A[1, 1]
  return
}

// -----

// CHECK: error: {{.*}} a parallel loop must count from zero by one; run canonicalize-loop first
func.func @start() {
  tirx.for parallel %i from 1 < 4 {}
  return
}

// -----

// CHECK: error: {{.*}} tirx.sigmoid has no instruction; run expand-math first
func.func @sigmoid(%x: f32) {
  %y = tirx.sigmoid %x : f32
  return
}
