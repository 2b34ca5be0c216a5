// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: tirx.for %i_m < 8
// CHECK: stir.block "B" (S %vi < 8 = %i_m)
// CHECK: stir.block "C" (S %vi_1 < 8 = %i_m)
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
  %l1 = sched.get_loops %b0
  %b2 = sched.get_block "C" in %f
  %l3 = sched.get_loops %b2
  %l4 = sched.merge %l1, %l3
  transform.yield
}

// -----

// CHECK: merge(i, i) would change the order in which block "C" and block "B" use B
// CHECK: Iteration (i_m=0) reads B[7], which (i_m=7) writes; before the merge it was the other way round.
// CHECK: Keep these loops apart.
func.func @main(%A: memref<8xi32>, %C: memref<8xi32>) {
  %B = tirx.alloc : memref<8xi32>
  tirx.for %i < 8 {
    stir.block "B" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %i_1 < 8 {
    stir.block "C" (S %vi_1 < 8 = %i_1) {
      %1 = tirx.load %B[7 - %vi_1]
      tirx.store %1, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %l1 = sched.get_loops %b0
  %b2 = sched.get_block "C" in %f
  %l3 = sched.get_loops %b2
  %l4 = sched.merge %l1, %l3
  transform.yield
}

// -----

// CHECK: merge(i, i) needs nests of equal extents, not (14) and (12)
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
  %b2 = sched.get_block "C" in %f
  %l3 = sched.get_loops %b2
  %l4 = sched.merge %l1, %l3
  transform.yield
}

// -----

// Only the first part runs the init.
// CHECK: func.func @main
// CHECK: tirx.for %i < 4
// CHECK: stir.block "C_k_common" (S %vi < 4 = %i)
// CHECK: stir.block "C_k0_partition" (S %vi_1 < 4 = %vi)
// CHECK: tirx.for %k0 < 3
// CHECK: stir.block "C_k0" (S %vi_2 < 4 = %vi_1, R %vk < 8 = %k0)
// CHECK: stir.block "C_k1_partition" (S %vi_3 < 4 = %vi)
// CHECK: tirx.for %k1 from 3 < 8
// CHECK: stir.block "C_k1" (S %vi_4 < 4 = %vi_3, R %vk_1 < 8 = %k1)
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
  %l3, %l4 = sched.loop_partition %l2 [3, ?]
  transform.yield
}

// -----

// CHECK: loop_partition(i, [8, 8]) has lengths that add up to 16, in a loop of 10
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
  sched.loop_partition %l1 [8, 8]
  transform.yield
}
