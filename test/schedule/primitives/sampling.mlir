// RUN: %opt -p apply-schedule | filecheck %s

// Decisions are replayed, and one that does not divide the loop is repaired.
// CHECK: func.func @main
// CHECK: tirx.for %i.0 < 2
// CHECK: tirx.for %i.1 < 3
// CHECK: tirx.for %j.0 < 2
// CHECK: tirx.for %j.1 < 4
func.func @main(%A: memref<6x8xi32>, %B: memref<6x8xi32>) {
  tirx.for %i < 6 {
    tirx.for %j < 8 {
      stir.block "B" (S %vi < 6 = %i, S %vj < 8 = %j) {
        %0 = tirx.load %A[%vi, %vj]
        tirx.store %0, %B[%vi, %vj]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %l1, %l2 = sched.get_loops %b0
  %v3, %v4 = sched.sample_perfect_tile %l1 2 {decision = [2, 3]}
  %l5, %l6 = sched.split %l1 [%v3, %v4]
  sched.enter_postproc
  %v7, %v8 = sched.sample_partitioned_tile %l2 2 {partition_pos = 1, innerpart_factor = 2, decision = [2, 4]}
  %l9, %l10 = sched.split %l2 [%v7, %v8]
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: tirx.for %i.0 < 3
// CHECK: tirx.for %i.1 < 4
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
  %v2 = sched.sample_categorical [1, 2] [0.5, 0.5] {decision = 1}
  %v3 = sched.calculate "mul" %v2 2
  %l4, %l5 = sched.split %l1 [?, %v3]
  transform.yield
}

// -----

// The decision -2 inlines.
// CHECK: func.func @main
// CHECK: stir.block "C" (S %vi < 8 = %i)
// CHECK: arith.muli %{{.*}}, %{{.*}} : i32
func.func @main(%A: memref<8xi32>, %C: memref<8xi32>) {
  %B = tirx.alloc : memref<8xi32>
  tirx.for %i < 8 {
    stir.block "B" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      %1 = tirx.load %A[%vi]
      %2 = arith.muli %0, %1 : i32
      tirx.store %2, %B[%vi]
    }
  }
  tirx.for %i_1 < 8 {
    stir.block "C" (S %vi_1 < 8 = %i_1) {
      %3 = tirx.load %B[%vi_1]
      tirx.store %3, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %l1 = sched.sample_compute_location %b0 {decision = -2}
  %b2 = sched.get_block "B" in %f
  sched.compute_at %b2, %l1
  transform.yield
}

// -----

// CHECK: sample_categorical([1, 2], [1.0]) needs a weight for each candidate: none negative, and not all zero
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
  %v0 = sched.sample_categorical [1, 2] [1.0] {decision = 0}
  transform.yield
}

// -----

// CHECK: parallel(root) got a sampled location that is no loop
// CHECK: Pass it to compute_at.
func.func @main(%A: memref<8xi32>, %C: memref<8xi32>) {
  %B = tirx.alloc : memref<8xi32>
  tirx.for %i < 8 {
    stir.block "B" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      %1 = tirx.load %A[%vi]
      %2 = arith.muli %0, %1 : i32
      tirx.store %2, %B[%vi]
    }
  }
  tirx.for %i_1 < 8 {
    stir.block "C" (S %vi_1 < 8 = %i_1) {
      %3 = tirx.load %B[%vi_1]
      tirx.store %3, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %l1 = sched.sample_compute_location %b0 {decision = -1}
  sched.parallel %l1
  transform.yield
}
