// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: tirx.for %i.0 < 3
// CHECK: tirx.for %i.1 < 4
// CHECK: stir.block "B" (S %vi < 10 = %i.0 * 4 + %i.1) where %i.0 * 4 + %i.1 < 10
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
  %l2, %l3 = sched.split %l1 [?, 4]
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: tirx.for %i.0 < (%n + 3) floordiv 4
// CHECK: tirx.for %i.1 < 4
// CHECK: stir.block "B" (S %vi < %n = %i.0 * 4 + %i.1) where %i.0 * 4 + %i.1 < %n
func.func @main(%n: index, %A: memref<?xi32>, %B: memref<?xi32>) attributes {tirx.index_type = i64} {
  tirx.assume_shape %A[%n]
  tirx.assume_shape %B[%n]
  tirx.for %i < %n {
    stir.block "B" (S %vi < %n = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %l1 = sched.get_loops %b0
  %l2, %l3 = sched.split %l1 [?, 4]
  transform.yield
}

// -----

// A start and a step become part of the binding.
// CHECK: func.func @main
// CHECK: stir.block "B" (S %v < 8 = %i.0 * 4 + %i.1 * 2 + 1)
func.func @main(%A: memref<8xi32>) {
  tirx.for %i from 1 < 8 step 2 {
    stir.block "B" (S %v < 8 = %i) {
      %0 = arith.constant 0 : i32
      tirx.store %0, %A[%v]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %l1 = sched.get_loops %b0
  %l2, %l3 = sched.split %l1 [2, 2]
  transform.yield
}

// -----

// CHECK: split(i, [2, 4]) has factors whose product, 8, does not cover the extent 10
// CHECK: Pass None for one factor to have it inferred.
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
  sched.split %l1 [2, 4]
  transform.yield
}

// -----

// CHECK: unroll(i) got a handle on loop i, which split(i, [2, 5]) removed
// CHECK: Use the handles that this step returned, or ask for new ones with get_loops.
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
  %l2, %l3 = sched.split %l1 [2, 5]
  sched.unroll %l1
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: tirx.for %i_j_fused < 48
// CHECK: stir.block "B" (S %vi < 6 = %i_j_fused floordiv 8, S %vj < 8 = %i_j_fused mod 8)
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
  %l3 = sched.fuse %l1, %l2
  transform.yield
}

// -----

// CHECK: fuse(j, i) needs loop i to be the only statement of loop j
// CHECK: Pass the loops outermost first.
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
  %l3 = sched.fuse %l2, %l1
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: tirx.for %j < 8
// CHECK: tirx.for %i < 6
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
  sched.reorder %l2, %l1
  transform.yield
}

// -----

// CHECK: reorder(j, i) would change the result of block "B"
// CHECK: Iteration (i=0, j=1) writes A[1, 1], which (i=1, j=0) reads; after the reorder the second comes first.
// CHECK: Keep i outside j.
func.func @main(%A: memref<5x5xi32>) {
  tirx.for %i < 4 {
    tirx.for %j < 4 {
      stir.block "B" (S %vi < 4 = %i, S %vj < 4 = %j) {
        %0 = tirx.load %A[%vi, %vj + 1]
        tirx.store %0, %A[%vi + 1, %vj]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %l1, %l2 = sched.get_loops %b0
  sched.reorder %l2, %l1
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: tirx.for %i < 10
// CHECK: tirx.for %u < 1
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
  %l1 = sched.add_unit_loop %b0
  transform.yield
}

// -----

// CHECK: add_unit_loop("root") cannot put a loop around the root block
// CHECK: Pass one of the blocks inside it.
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
  %b0 = sched.get_block "root" in %f
  %l1 = sched.add_unit_loop %b0
  transform.yield
}
