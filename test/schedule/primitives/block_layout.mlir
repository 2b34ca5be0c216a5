// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: tirx.for %ax0 < 48
// CHECK: tirx.store %{{.*}}, %B[%v0 floordiv 8, %v0 mod 8]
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
  sched.transform_block_layout %b0 map (i0, i1) -> [i0 * 8 + i1]
  transform.yield
}

// -----

// CHECK: transform_block_layout("B", lambda i0, i1: [i1, i0]) would change the order of the steps along vi, vj
// CHECK: Keep those axes in their order.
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
  sched.transform_block_layout %b0 map (i0, i1) -> [i1, i0]
  transform.yield
}

// -----

// CHECK: transform_block_layout("C", lambda i0, i1: [i0 * 8 + i1]) would make one axis out of axes of different kinds
// CHECK: Give each new axis old ones of one kind; fuse joins loops of any kinds.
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
  sched.transform_block_layout %b0 map (i0, i1) -> [i0 * 8 + i1]
  transform.yield
}
