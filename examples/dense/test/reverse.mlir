// RUN: dense-opt %s --split-input-file --verify-diagnostics -t tvmscript \
// RUN:   -p convert-dense-to-linalg,convert-linalg-to-stir,apply-schedule | filecheck %s

func.func @main(%x: memref<4x16xf32>, %w: memref<16x8xf32>, %y: memref<4x8xf32>) {
  dense.layer %x, %w over 1.0 into %y : memref<4x16xf32>, memref<16x8xf32>, memref<4x8xf32>
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b = sched.get_block "matmul" in %f
  %i, %j, %k = sched.get_loops %b
  dense.reverse %i
  transform.yield
}
// CHECK: T.axis.spatial(4, 3 - i0)

// -----

func.func @main(%x: memref<4x16xf32>, %w: memref<16x8xf32>, %y: memref<4x8xf32>) {
  dense.layer %x, %w over 1.0 into %y : memref<4x16xf32>, memref<16x8xf32>, memref<4x8xf32>
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b = sched.get_block "matmul" in %f
  %i, %j, %k = sched.get_loops %b
  dense.reverse %k
  transform.yield
}
// CHECK: dense_reverse(i2) would reorder iterations that share an element
// CHECK: Reverse a spatial loop.
