// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: stir.block "C" (R %vk < 8 = %k, S %vi < 4 = %i)
func.func @main(%A: memref<4x8xi32>, %C: memref<4xi32>) {
  tirx.for %i < 4 {
    tirx.for %k < 8 {
      stir.block "C" (S %vi < 4 = %i, R %vk < 8 = %k) {
        stir.init {
          %0 = arith.constant 0 : i32
          tirx.store %0, %C[%vi]
        }
        %1 = tirx.load %C[%vi]
        %2 = tirx.load %A[%vi, %vk]
        %3 = arith.addi %1, %2 : i32
        tirx.store %3, %C[%vi]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  sched.reorder_block_iter_var %b0 [1, 0]
  transform.yield
}

// -----

// CHECK: reorder_block_iter_var("C", [1, 1]) needs each number from 0 to 1 once
func.func @main(%A: memref<4x8xi32>, %C: memref<4xi32>) {
  tirx.for %i < 4 {
    tirx.for %k < 8 {
      stir.block "C" (S %vi < 4 = %i, R %vk < 8 = %k) {
        stir.init {
          %0 = arith.constant 0 : i32
          tirx.store %0, %C[%vi]
        }
        %1 = tirx.load %C[%vi]
        %2 = tirx.load %A[%vi, %vk]
        %3 = arith.addi %1, %2 : i32
        tirx.store %3, %C[%vi]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  sched.reorder_block_iter_var %b0 [1, 1]
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: stir.block "C_o" (S %vi_o < 4 = %i, R %vk_o < 2 = %k.0)
// CHECK: stir.init
// CHECK: stir.block "C_init"
// CHECK: stir.block "C" (R %vk_i < 4 = %k.1)
// CHECK: tirx.load %A[%vi_o, %vk_o * 4 + %vk_i]
func.func @main(%A: memref<4x8xi32>, %C: memref<4xi32>) {
  tirx.for %i < 4 {
    tirx.for %k < 8 {
      stir.block "C" (S %vi < 4 = %i, R %vk < 8 = %k) {
        stir.init {
          %0 = arith.constant 0 : i32
          tirx.store %0, %C[%vi]
        }
        %1 = tirx.load %C[%vi]
        %2 = tirx.load %A[%vi, %vk]
        %3 = arith.addi %1, %2 : i32
        tirx.store %3, %C[%vi]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1, %l2 = sched.get_loops %b0
  %l3, %l4 = sched.split %l2 [2, 4]
  %b5 = sched.blockize %l4
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: stir.block "outer_B_C_"
// CHECK: stir.block "B" (S %vi < 8 = %i)
// CHECK: stir.block "C" (S %vi_1 < 8 = %i_1)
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
  %b0 = sched.get_block "B" in %f
  %b1 = sched.get_block "C" in %f
  %b2 = sched.blockize [%b0, %b1]
  transform.yield
}

// -----

// CHECK: blockize(["C_init", "C"]) would take an init out of its block
func.func @main(%A: memref<4x8xi32>, %C: memref<4xi32>) {
  tirx.for %i < 4 {
    tirx.for %k < 8 {
      stir.block "C" (S %vi < 4 = %i, R %vk < 8 = %k) {
        stir.init {
          %0 = arith.constant 0 : i32
          tirx.store %0, %C[%vi]
        }
        %1 = tirx.load %C[%vi]
        %2 = tirx.load %A[%vi, %vk]
        %3 = arith.addi %1, %2 : i32
        tirx.store %3, %C[%vi]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1, %l2 = sched.get_loops %b0
  %b3 = sched.blockize %l2
  %b4, %b5 = sched.get_child_blocks %b3
  %b6 = sched.blockize [%b4, %b5]
  transform.yield
}

// -----

// CHECK: blockize(i_j_fused_1) cannot divide axis vi of block "B" at loop i_j_fused_1
// CHECK: It is bound to (i_j_fused_0 * 5 + i_j_fused_1) // 8, which is not a sum of an outer and an inner part.
// CHECK: Blockize before fusing these loops, at a loop with steady bounds.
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
  %l4, %l5 = sched.split %l3 [?, 5]
  %b6 = sched.blockize %l5
  transform.yield
}
