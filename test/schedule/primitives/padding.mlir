// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: %A_pad = tirx.alloc : memref<6x10xi32>
// CHECK: %C_pad = tirx.alloc : memref<6xi32>
// CHECK: stir.block "A_pad" (S %v0 < 6 = %i0, S %v1 < 10 = %i1)
// CHECK: stir.block "C" (S %vi < 6 = %i, R %vk < 10 = %k)
// CHECK: stir.block "C_pad" (S %v0_1 < 4 = %i0_1)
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
  sched.pad_einsum %b0 [3, 5]
  transform.yield
}

// -----

// CHECK: pad_einsum("C", [1, 4]) would change the result of block "C", as zeros along vk are not neutral in it
// CHECK: Pad a reduce axis only in a sum of products whose factors it all indexes; split adds a predicate instead.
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
  sched.pad_einsum %b0 [1, 4]
  transform.yield
}
