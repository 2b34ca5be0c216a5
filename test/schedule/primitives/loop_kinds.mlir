// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: tirx.for parallel %i < 6
// CHECK: tirx.for vectorized %j < 8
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
  sched.parallel %l1
  sched.vectorize %l2
  transform.yield
}

// -----

// CHECK: parallel(k) would change the result of block "C"
// CHECK: Iteration (i=0, k=0) writes C[0], which (i=0, k=1) reads; they must run in that order.
// CHECK: Give each iteration its own partial result with rfactor.
// CHECK: These loops would work: i around block "C".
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
  sched.parallel %l2
  transform.yield
}

// -----

// CHECK: vectorize(i) would change the result of block "B"
// CHECK: Iteration (i=1) writes A[1], which (i=2) reads; they must run in that order.
// CHECK: Leave this loop serial.
func.func @main(%A: memref<8xi32>) {
  tirx.for %i from 1 < 8 {
    stir.block "B" (S %v < 8 = %i) {
      %0 = tirx.load %A[%v - 1]
      tirx.store %0, %A[%v]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %l1 = sched.get_loops %b0
  sched.vectorize %l1
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: tirx.for unrolled %i from 1 < 8
func.func @main(%A: memref<8xi32>) {
  tirx.for %i from 1 < 8 {
    stir.block "B" (S %v < 8 = %i) {
      %0 = tirx.load %A[%v - 1]
      tirx.store %0, %A[%v]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %l1 = sched.get_loops %b0
  sched.unroll %l1
  transform.yield
}

// -----

// The threads of a block may share a sum.
// CHECK: func.func @main
// CHECK: tirx.for thread_binding "blockIdx.x" %i < 4
// CHECK: tirx.for thread_binding "threadIdx.x" %k < 8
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
  sched.bind %l1 "blockIdx.x"
  sched.bind %l2 "threadIdx.x"
  transform.yield
}

// -----

// CHECK: bind(k, "blockIdx.x") would change the result of block "C"
// CHECK: Iteration (i=0, k=0) writes C[0], which (i=0, k=1) reads; they must run in that order.
// CHECK: Bind the reduction to threadIdx.
// CHECK-NEXT: Give each iteration its own partial result with rfactor.
// CHECK: These loops would work: i around block "C".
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
  sched.bind %l2 "blockIdx.x"
  transform.yield
}

// -----

// CHECK: bind(i, "warp") needs blockIdx, threadIdx or vthread, followed by .x, .y or .z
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
  sched.bind %l1 "warp"
  transform.yield
}
