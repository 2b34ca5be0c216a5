// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: %B = tirx.alloc : memref<6xi32>
// CHECK: stir.block "B" (O %vi < 14 = %i.0 * 4 + %ax0) where %i.0 < 1 or 2 <= %ax0
// CHECK: tirx.store %{{.*}}, %B[%vi mod 6]
// CHECK: tirx.load %B[%vi_1 mod 6]
// CHECK: tirx.load %B[(%vi_1 + 2) mod 6]
func.func @main(%A: memref<14xi32>, %C: memref<12xi32>) {
  %B = tirx.alloc : memref<14xi32>
  tirx.for %i < 14 {
    stir.block "B" (S %vi < 14 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %i_1 < 12 {
    stir.block "C" (S %vi_1 < 12 = %i_1) {
      %1 = tirx.load %B[%vi_1]
      %2 = tirx.load %B[%vi_1 + 2]
      %3 = arith.addi %1, %2 : i32
      tirx.store %3, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1 = sched.get_loops %b0
  %l2, %l3 = sched.split %l1 [?, 4]
  %b4 = sched.get_block "B" in %f
  sched.compute_at %b4, %l2
  %b5 = sched.get_block "B" in %f
  sched.rolling_buffer %b5 0
  transform.yield
}

// -----

// CHECK: rolling_buffer("B", 0) finds no loop that moves the window on B by a constant less than its length
// CHECK: Move the block into a loop over tiles with compute_at first.
func.func @main(%A: memref<14xi32>, %C: memref<12xi32>) {
  %B = tirx.alloc : memref<14xi32>
  tirx.for %i < 14 {
    stir.block "B" (S %vi < 14 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %i_1 < 12 {
    stir.block "C" (S %vi_1 < 12 = %i_1) {
      %1 = tirx.load %B[%vi_1]
      %2 = tirx.load %B[%vi_1 + 2]
      %3 = arith.addi %1, %2 : i32
      tirx.store %3, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  sched.rolling_buffer %b0 0
  transform.yield
}

// -----

// CHECK: rolling_buffer("B", 0) would tie together the iterations of the parallel loop i_0
// CHECK: Iteration (i_0=0, ax0=0) writes B[0], which (i_0=1, ax0=2) writes; they must run in that order.
// CHECK: Choose a place outside loop i_0, or leave that loop serial.
func.func @main(%A: memref<14xi32>, %C: memref<12xi32>) {
  %B = tirx.alloc : memref<14xi32>
  tirx.for %i < 14 {
    stir.block "B" (S %vi < 14 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %i_1 < 12 {
    stir.block "C" (S %vi_1 < 12 = %i_1) {
      %1 = tirx.load %B[%vi_1]
      %2 = tirx.load %B[%vi_1 + 2]
      %3 = arith.addi %1, %2 : i32
      tirx.store %3, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1 = sched.get_loops %b0
  %l2, %l3 = sched.split %l1 [?, 4]
  %b4 = sched.get_block "B" in %f
  sched.compute_at %b4, %l2
  sched.parallel %l2
  %b5 = sched.get_block "B" in %f
  sched.rolling_buffer %b5 0
  transform.yield
}
