// RUN: %opt -p apply-schedule | filecheck %s

// The last lane has no first step.
// CHECK: func.func @main
// CHECK: %C_rf = tirx.alloc : memref<4x8xi32>
// CHECK: stir.block "C_rf" (S %vk.1 < 8 = %k.1, S %vi < 4 = %i, R %vk.0 < 1 = %k.0) where %k.0 * 8 + %k.1 < 7
// CHECK: stir.block "C" (R %vk.1_1 < 8 = %k.1_1, S %vi_1 < 4 = %i_1) where %k.1_1 < 7
func.func @main(%A: memref<4x7xi32>, %C: memref<4xi32>) {
  tirx.for %i < 4 {
    tirx.for %k < 7 {
      stir.block "C" (S %vi < 4 = %i, R %vk < 7 = %k) {
        stir.init {
          %0 = arith.constant -2147483648 : i32
          tirx.store %0, %C[%vi]
        }
        %1 = tirx.load %C[%vi]
        %2 = tirx.load %A[%vi, %vk]
        %3 = arith.maxsi %1, %2 : i32
        tirx.store %3, %C[%vi]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1, %l2 = sched.get_loops %b0
  %l3, %l4 = sched.split %l2 [1, 8]
  %b5 = sched.rfactor %l4 1
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: stir.block "argmax_rf" (S %vk.1 < 4 = %k.1, S %vi < 2 = %i, R %vk.0 < 2 = %k.0)
// CHECK: stir.block "argmax" (R %vk.1_1 < 4 = %k.1_1, S %vi_1 < 2 = %i_1)
// CHECK: stir.block "argmax_ties" (S %vi_2 < 2 = %i_2)
// CHECK: stir.block "argmax_in_order" (S %vi_3 < 2 = %vi_2, R %vk < 8 = %k.0_1 * 4 + %k.1_3)
func.func @main(%X: memref<2x8xf32>, %I: memref<2xi32>, %V: memref<2xf32>) {
  tirx.for %i < 2 {
    tirx.for %k < 8 {
      stir.block "argmax" (S %vi < 2 = %i, R %vk < 8 = %k) {
        stir.init {
          %0 = arith.constant -1 : i32
          tirx.store %0, %I[%vi]
          %1 = arith.constant -3.40282347e+38 : f32
          tirx.store %1, %V[%vi]
        }
        %2 = tirx.load %V[%vi]
        %3 = tirx.load %X[%vi, %vk]
        %4 = arith.cmpf oge, %2, %3 : f32
        %5 = tirx.load %I[%vi]
        %6 = arith.index_cast %vk : index to i32
        %index = arith.select %4, %5, %6 : i32
        %7 = tirx.load %V[%vi]
        %8 = tirx.load %X[%vi, %vk]
        %9 = arith.cmpf oge, %7, %8 : f32
        %10 = tirx.load %V[%vi]
        %11 = tirx.load %X[%vi, %vk]
        %value = arith.select %9, %10, %11 : f32
        tirx.store %index, %I[%vi]
        tirx.store %value, %V[%vi]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "argmax" in %f
  %l1, %l2 = sched.get_loops %b0
  %l3, %l4 = sched.split %l2 [?, 4]
  %b5 = sched.rfactor %l4 1
  transform.yield
}

// -----

// CHECK: rfactor(k, 0) needs block "C" to accumulate with a combiner that may be regrouped
// CHECK: Write its body as X[...] = X[...] + term, or with *, T.min, T.max, &, | or ^, and a term that does not read X; or as T.Select of each old value or a new one, as argmax does.
func.func @main(%A: memref<8xi32>, %C: memref<1xi32>) {
  tirx.for %k < 8 {
    stir.block "C" (R %v < 8 = %k) {
      stir.init {
        %0 = arith.constant 0 : i32
        tirx.store %0, %C[0]
      }
      %1 = tirx.load %C[0]
      %2 = tirx.load %C[0]
      %3 = arith.muli %1, %2 : i32
      %4 = tirx.load %A[%v]
      %5 = arith.addi %3, %4 : i32
      tirx.store %5, %C[0]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1 = sched.get_loops %b0
  %b2 = sched.rfactor %l1 0
  transform.yield
}

// -----

// CHECK: rfactor(i, 0) needs a reduction loop, but loop i moves a spatial axis
// CHECK: These loops would work: k around block "C".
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
  %b3 = sched.rfactor %l1 0
  transform.yield
}
