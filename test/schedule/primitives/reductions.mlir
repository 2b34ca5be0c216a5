// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: tirx.for %i < 4
// CHECK: stir.block "C_init" (S %vi < 4 = %i)
// CHECK: tirx.for %k < 8
// CHECK: stir.block "C_update" (S %vi_1 < 4 = %i, R %vk < 8 = %k)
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
  %b3 = sched.get_block "C" in %f
  %b4 = sched.decompose_reduction %b3, %l2
  transform.yield
}

// -----

// CHECK: decompose_reduction("C", i) would change the order in which block "X" and block "C" use X
// CHECK: Iteration (i=0) writes X[0], which (i=0, k=0) reads; outside the loop the init would come first.
// CHECK: Choose an inner loop.
// CHECK: These loops would work: k around block "C".
func.func @main(%A: memref<4x8xi32>, %C: memref<4xi32>) {
  %X = tirx.alloc : memref<4xi32>
  tirx.for %i < 4 {
    stir.block "X" (S %v < 4 = %i) {
      %0 = tirx.load %A[%v, 0]
      tirx.store %0, %X[%v]
    }
    tirx.for %k < 8 {
      stir.block "C" (S %vi < 4 = %i, R %vk < 8 = %k) {
        stir.init {
          %1 = tirx.load %X[%vi]
          tirx.store %1, %C[%vi]
        }
        %2 = tirx.load %C[%vi]
        %3 = tirx.load %A[%vi, %vk]
        %4 = arith.addi %2, %3 : i32
        tirx.store %4, %C[%vi]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1, %l2 = sched.get_loops %b0
  %b3 = sched.get_block "C" in %f
  %b4 = sched.decompose_reduction %b3, %l1
  transform.yield
}

// -----

// CHECK: decompose_reduction("B", i) needs a reduction with an init, and block "B" has none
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
  %b3 = sched.decompose_reduction %b2, %l1
  transform.yield
}
