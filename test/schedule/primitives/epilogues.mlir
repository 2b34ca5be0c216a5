// RUN: %opt -p apply-schedule | filecheck %s

// A bias starts the sum.
// CHECK: func.func @main
// CHECK: stir.init
// CHECK: tirx.load %D[%vi]
// CHECK: tirx.store %{{.*}}, %C[%vi]
// CHECK: tirx.load %C[%vi]
// CHECK: tirx.load %A[%vi, %vk]
// CHECK: tirx.store %{{.*}}, %C[%vi]
func.func @main(%A: memref<4x8xi32>, %D: memref<4xi32>, %C: memref<4xi32>) {
  %S = tirx.alloc : memref<4xi32>
  tirx.for %i < 4 {
    tirx.for %k < 8 {
      stir.block "S" (S %vi < 4 = %i, R %vk < 8 = %k) {
        stir.init {
          %0 = arith.constant 0 : i32
          tirx.store %0, %S[%vi]
        }
        %1 = tirx.load %S[%vi]
        %2 = tirx.load %A[%vi, %vk]
        %3 = arith.addi %1, %2 : i32
        tirx.store %3, %S[%vi]
      }
    }
  }
  tirx.for %i_1 < 4 {
    stir.block "C" (S %vi_1 < 4 = %i_1) {
      %4 = tirx.load %S[%vi_1]
      %5 = tirx.load %D[%vi_1]
      %6 = arith.addi %4, %5 : i32
      tirx.store %6, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "S" in %f
  %b1 = sched.get_block "C" in %f
  sched.fuse_reduction_epilogue %b0, %b1
  transform.yield
}

// -----

// Anything else comes once, after the last step.
// CHECK: func.func @main
// CHECK: tirx.store %{{.*}}, %C[%vi]
// CHECK: tirx.store %{{.*}}, %C[%vi]
// CHECK: tirx.test 7 <= %vk
// CHECK: arith.maxsi %{{.*}}, %{{.*}} : i32
// CHECK: tirx.store %{{.*}}, %C[%vi]
func.func @main(%A: memref<4x8xi32>, %C: memref<4xi32>) {
  %S = tirx.alloc : memref<4xi32>
  tirx.for %i < 4 {
    tirx.for %k < 8 {
      stir.block "S" (S %vi < 4 = %i, R %vk < 8 = %k) {
        stir.init {
          %0 = arith.constant 0 : i32
          tirx.store %0, %S[%vi]
        }
        %1 = tirx.load %S[%vi]
        %2 = tirx.load %A[%vi, %vk]
        %3 = arith.addi %1, %2 : i32
        tirx.store %3, %S[%vi]
      }
    }
  }
  tirx.for %i_1 < 4 {
    stir.block "C" (S %vi_1 < 4 = %i_1) {
      %4 = tirx.load %S[%vi_1]
      %5 = arith.constant 9 : i32
      %6 = arith.maxsi %4, %5 : i32
      tirx.store %6, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "S" in %f
  %b1 = sched.get_block "C" in %f
  sched.fuse_reduction_epilogue %b0, %b1
  transform.yield
}

// -----

// CHECK: fuse_reduction_epilogue("S", "C") needs every instance of block "C" to read S
// CHECK: Move the producer with compute_at instead.
func.func @main(%A: memref<4x8xi32>, %C: memref<6xi32>) {
  %S = tirx.alloc : memref<4xi32>
  tirx.for %i < 4 {
    tirx.for %k < 8 {
      stir.block "S" (S %vi < 4 = %i, R %vk < 8 = %k) {
        stir.init {
          %0 = arith.constant 0 : i32
          tirx.store %0, %S[%vi]
        }
        %1 = tirx.load %S[%vi]
        %2 = tirx.load %A[%vi, %vk]
        %3 = arith.addi %1, %2 : i32
        tirx.store %3, %S[%vi]
      }
    }
  }
  tirx.for %i_1 < 6 {
    stir.block "C" (S %vi_1 < 6 = %i_1) {
      %4 = tirx.test %vi_1 < 4
      %5 = tirx.if %4 -> i32 {
        %6 = tirx.load %S[%vi_1]
        tirx.yield %6
      } else {
        %7 = arith.constant 7 : i32
        tirx.yield %7
      }
      tirx.store %5, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "S" in %f
  %b1 = sched.get_block "C" in %f
  sched.fuse_reduction_epilogue %b0, %b1
  transform.yield
}

// -----

// The epilogue already runs on partial results.
// CHECK: fuse_reduction_epilogue("S", "C") needs the whole reduction of block "S" to run before block "C"
// CHECK: Fuse the epilogue before it joins the reduction's loops.
func.func @main(%A: memref<4x8xi32>, %C: memref<4xi32>) {
  %S = tirx.alloc : memref<4xi32>
  tirx.for %i < 4 {
    tirx.for %k < 8 {
      stir.block "S" (S %vi < 4 = %i, R %vk < 8 = %k) {
        stir.init {
          %0 = arith.constant 0 : i32
          tirx.store %0, %S[%vi]
        }
        %1 = tirx.load %S[%vi]
        %2 = tirx.load %A[%vi, %vk]
        %3 = arith.addi %1, %2 : i32
        tirx.store %3, %S[%vi]
      }
    }
  }
  tirx.for %i_1 < 4 {
    stir.block "C" (S %vi_1 < 4 = %i_1) {
      %4 = tirx.load %S[%vi_1]
      %5 = arith.constant 9 : i32
      %6 = arith.maxsi %4, %5 : i32
      tirx.store %6, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "S" in %f
  %l1, %l2 = sched.get_loops %b0
  %b3 = sched.get_block "C" in %f
  sched.reverse_compute_at %b3, %l2
  %b4 = sched.get_block "S" in %f
  %b5 = sched.get_block "C" in %f
  sched.fuse_reduction_epilogue %b4, %b5
  transform.yield
}
