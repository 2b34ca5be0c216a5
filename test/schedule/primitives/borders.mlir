// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: tirx.for %i < 12
// CHECK: stir.block "B_pad_const" (S %vi < 12 = %i)
// CHECK: tirx.store %{{.*}}, %B[%vi]
// CHECK: tirx.for %i_1 < 8
// CHECK: stir.block "B" (S %vi_1 < 8 = %i_1)
// CHECK: tirx.store %{{.*}}, %B[%vi_1 + 2]
func.func @main(%A: memref<8xi32>, %B: memref<12xi32>) {
  tirx.for %i < 12 {
    stir.block "B" (S %vi < 12 = %i) {
      %0 = tirx.test 2 <= %vi and %vi < 10
      %1 = tirx.if %0 -> i32 {
        %2 = tirx.load %A[%vi - 2]
        tirx.yield %2
      } else {
        %3 = arith.constant 0 : i32
        tirx.yield %3
      }
      tirx.store %1, %B[%vi]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %l1 = sched.get_loops %b0
  %b2 = sched.get_block "B" in %f
  %b3 = sched.decompose_padding %b2, %l1
  transform.yield
}

// -----

// CHECK: decompose_padding("B", i) needs block "B" to store T.if_then_else(a condition on its axes, a value, a constant)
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
  %l1 = sched.get_loops %b0
  %b2 = sched.get_block "B" in %f
  %b3 = sched.decompose_padding %b2, %l1
  transform.yield
}
