// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: %B = tirx.alloc : memref<3x4x2xi32>
// CHECK: tirx.store %{{.*}}, %B[%vj floordiv 2, %vi, %vj mod 2]
// CHECK: tirx.load %B[%vj_1 floordiv 2, 3 - %vi_1, %vj_1 mod 2]
func.func @main(%A: memref<4x6xi32>, %C: memref<4x6xi32>) {
  %B = tirx.alloc : memref<4x6xi32>
  tirx.for %i < 4 {
    tirx.for %j < 6 {
      stir.block "B" (S %vi < 4 = %i, S %vj < 6 = %j) {
        %0 = tirx.load %A[%vi, %vj]
        tirx.store %0, %B[%vi, %vj]
      }
    }
  }
  tirx.for %i_1 < 4 {
    tirx.for %j_1 < 6 {
      stir.block "C" (S %vi_1 < 4 = %i_1, S %vj_1 < 6 = %j_1) {
        %1 = tirx.load %B[3 - %vi_1, %vj_1]
        tirx.store %1, %C[%vi_1, %vj_1]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  sched.transform_layout %b0 ["write", 0] map (i0, i1) -> [i1 floordiv 2, i0, i1 mod 2]
  transform.yield
}

// -----

// The producer writes the padding itself.
// CHECK: func.func @main
// CHECK: %B = tirx.alloc : memref<4x2x4xi32>
// CHECK: stir.block "B" (S %v_axis0 < 4 = %axis0, S %v_axis1 < 2 = %axis1, S %v_axis2 < 4 = %axis2)
// CHECK: tirx.test %v_axis1 * 4 + %v_axis2 < 6
func.func @main(%A: memref<4x6xi32>, %C: memref<4x6xi32>) {
  %B = tirx.alloc : memref<4x6xi32>
  tirx.for %i < 4 {
    tirx.for %j < 6 {
      stir.block "B" (S %vi < 4 = %i, S %vj < 6 = %j) {
        %0 = tirx.load %A[%vi, %vj]
        tirx.store %0, %B[%vi, %vj]
      }
    }
  }
  tirx.for %i_1 < 4 {
    tirx.for %j_1 < 6 {
      stir.block "C" (S %vi_1 < 4 = %i_1, S %vj_1 < 6 = %j_1) {
        %1 = tirx.load %B[3 - %vi_1, %vj_1]
        tirx.store %1, %C[%vi_1, %vj_1]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  sched.transform_layout %b0 ["write", 0] map (i0, i1) -> [i0, i1 floordiv 4, i1 mod 4] {pad_value = 0}
  transform.yield
}

// -----

// CHECK: transform_layout("B", ["write", 0], lambda i0, i1: [i0 + i1]) cannot prove that the map gives each element of B a place of its own
// CHECK: Keep every digit of each index, as in (i // 4, i % 4).
func.func @main(%A: memref<4x6xi32>, %C: memref<4x6xi32>) {
  %B = tirx.alloc : memref<4x6xi32>
  tirx.for %i < 4 {
    tirx.for %j < 6 {
      stir.block "B" (S %vi < 4 = %i, S %vj < 6 = %j) {
        %0 = tirx.load %A[%vi, %vj]
        tirx.store %0, %B[%vi, %vj]
      }
    }
  }
  tirx.for %i_1 < 4 {
    tirx.for %j_1 < 6 {
      stir.block "C" (S %vi_1 < 4 = %i_1, S %vj_1 < 6 = %j_1) {
        %1 = tirx.load %B[3 - %vi_1, %vj_1]
        tirx.store %1, %C[%vi_1, %vj_1]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  sched.transform_layout %b0 ["write", 0] map (i0, i1) -> [i0 + i1]
  transform.yield
}

// -----

// CHECK: transform_layout("B", ["read", 0], lambda i0: [i0 // 4, i0 % 4]) would pad the parameter A from (10) to (3, 4)
// CHECK: Say with pad_value what the padding holds.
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
  sched.transform_layout %b0 ["read", 0] map (i0) -> [i0 floordiv 4, i0 mod 4]
  transform.yield
}
