// RUN: %opt -p apply-schedule | filecheck %s

// Each tile computes its border again.
// CHECK: func.func @main
// CHECK: tirx.for %i.0 < 3
// CHECK: tirx.for %ax0 < 6
// CHECK: stir.block "B" (S %vi < 14 = %i.0 * 4 + %ax0)
// CHECK: tirx.for %i.1 < 4
// CHECK: stir.block "C" (S %vi_1 < 12 = %i.0 * 4 + %i.1)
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
  transform.yield
}

// -----

// CHECK: compute_at("B", i) needs a temporary, but block "B" writes B, an output of the root block
// CHECK: Make B a temporary, or leave the block as it is.
func.func @main(%A: memref<8xi32>, %B: memref<8xi32>, %C: memref<8xi32>) {
  tirx.for %i < 8 {
    stir.block "B" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %i_1 < 8 {
    stir.block "C" (S %vi_1 < 8 = %i_1) {
      %1 = tirx.load %A[%vi_1]
      tirx.store %1, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1 = sched.get_loops %b0
  %b2 = sched.get_block "B" in %f
  sched.compute_at %b2, %l1
  transform.yield
}

// -----

// CHECK: compute_at("X", i) would change the order in which block "X" and block "A" use A
// CHECK: Iteration (i=0) reads A[0], which (i=0) writes; after the move the read may come second.
// CHECK: Copy that input with cache_read first.
func.func @main(%A: memref<8xi32>, %B: memref<8xi32>) {
  %X = tirx.alloc : memref<8xi32>
  tirx.for %i < 8 {
    stir.block "X" (S %v < 8 = %i) {
      %0 = tirx.load %A[%v]
      tirx.store %0, %X[%v]
    }
  }
  tirx.for %i_1 < 8 {
    stir.block "A" (S %v_1 < 8 = %i_1) {
      %1 = tirx.load %B[%v_1]
      tirx.store %1, %A[%v_1]
    }
  }
  tirx.for %i_2 < 8 {
    stir.block "B" (S %v_2 < 8 = %i_2) {
      %2 = tirx.load %X[%v_2]
      tirx.store %2, %B[%v_2]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %l1 = sched.get_loops %b0
  %b2 = sched.get_block "X" in %f
  sched.compute_at %b2, %l1
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: stir.block "B" (S %vi < 4 = %i, S %vj < 8 = %ax0)
func.func @main(%A: memref<4x8xi32>, %I: memref<8xi32>, %C: memref<4x8xi32>) {
  %B = tirx.alloc : memref<4x8xi32>
  tirx.for %i < 4 {
    tirx.for %j < 8 {
      stir.block "B" (S %vi < 4 = %i, S %vj < 8 = %j) {
        %0 = tirx.load %A[%vi, %vj]
        tirx.store %0, %B[%vi, %vj]
      }
    }
  }
  tirx.for %i_1 < 4 {
    tirx.for %j_1 < 8 {
      stir.block "C" (S %vi_1 < 4 = %i_1, S %vj_1 < 8 = %j_1) {
        %1 = tirx.load %I[%vj_1]
        %2 = arith.index_cast %1 : i32 to index
        %3 = tirx.load %B[%vi_1, %2]
        tirx.store %3, %C[%vi_1, %vj_1]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1, %l2 = sched.get_loops %b0
  %b3 = sched.get_block "B" in %f
  sched.compute_at %b3, %l2
  transform.yield
}

// -----

// An index from data needs all of the producer.
// CHECK: func.func @main
// CHECK: tirx.for %i < 8
// CHECK: tirx.for %ax0 < 8
// CHECK: stir.block "B" (S %vi < 8 = %ax0)
// CHECK: stir.block "C" (S %vi_1 < 8 = %i)
func.func @main(%A: memref<8xi32>, %I: memref<8xi32>, %C: memref<8xi32>) {
  %B = tirx.alloc : memref<8xi32>
  tirx.for %i < 8 {
    stir.block "B" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %i_1 < 8 {
    stir.block "C" (S %vi_1 < 8 = %i_1) {
      %1 = tirx.load %I[%vi_1]
      %2 = arith.index_cast %1 : i32 to index
      %3 = tirx.load %B[%2]
      tirx.store %3, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1 = sched.get_loops %b0
  %b2 = sched.get_block "B" in %f
  sched.compute_at %b2, %l1
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: tirx.for %i.0 < 2
// CHECK: tirx.for %i.1 < 4
// CHECK: stir.block "B" (S %vi < 8 = %i.0 * 4 + %i.1)
// CHECK: tirx.for %ax0 < 4
// CHECK: stir.block "C" (S %vi_1 < 8 = %i.0 * 4 + %ax0)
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
  %l1 = sched.get_loops %b0
  %l2, %l3 = sched.split %l1 [?, 4]
  %b4 = sched.get_block "C" in %f
  sched.reverse_compute_at %b4, %l2
  transform.yield
}

// -----

// CHECK: reverse_compute_at("C", i_0) would run instances of block "C" more than once, before their inputs are complete
// CHECK: Move the producer with compute_at instead.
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
  %l1 = sched.get_loops %b0
  %l2, %l3 = sched.split %l1 [?, 7]
  %b4 = sched.get_block "C" in %f
  sched.reverse_compute_at %b4, %l2
  transform.yield
}
