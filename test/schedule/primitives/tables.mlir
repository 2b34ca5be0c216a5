// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: %index_var.0 = tirx.alloc : memref<16xi32>
// CHECK: stir.block "index_0" (S %v0 < 16 = %ax0)
// CHECK: stir.block "B" (S %vi < 16 = %i)
// CHECK: tirx.load %index_var.0[%vi]
// CHECK: tirx.load %A[%{{.*}}]
func.func @main(%A: memref<4xi32>, %B: memref<16xi32>) {
  tirx.for %i < 16 {
    stir.block "B" (S %vi < 16 = %i) {
      %0 = tirx.load %A[%vi floordiv 4]
      tirx.store %0, %B[%vi]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %b1 = sched.cache_index %b0 "global"
  transform.yield
}

// -----

// CHECK: cache_index("B", "global") needs a storage scope, and an index of block "B" that is worth a table
func.func @main(%A: memref<10xi32>, %B: memref<10xi32>) {
  tirx.for %i < 10 {
    stir.block "B" (S %vi < 10 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  sched.cache_index %b0 "global"
  transform.yield
}
