// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: stir.block "B" (S %vi < 4 = %i, S %vj < 6 = %j) attributes {buffer_dim_align = [{{\[}}0 : i64, 0 : i64, 8 : i64, 1 : i64]]}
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
  sched.storage_align %b0 0 0 8 1
  transform.yield
}

// -----

// CHECK: storage_align("B", 0, 0, 8, 1) needs a temporary, and B is a parameter
// CHECK: Give block "B" a buffer of its own with cache_write first.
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
  sched.storage_align %b0 0 0 8 1
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: %B_shared_dyn = tirx.alloc : memref<8xi32, "shared.dyn">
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
  sched.set_scope %b0 0 "shared.dyn"
  transform.yield
}

// -----

// CHECK: set_scope("B", 0, "shared") needs a temporary, and B is a parameter
// CHECK: Give block "B" a buffer of its own with cache_write first.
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
  sched.set_scope %b0 0 "shared"
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: %B = tirx.alloc : memref<8xi8>
// CHECK: arith.trunci %{{.*}} : i32 to i8
// CHECK: arith.extsi %{{.*}} : i8 to i32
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
  sched.unsafe_set_dtype %b0 0 "int8"
  transform.yield
}

// -----

// CHECK: unsafe_set_dtype("B", 0, "int3") fails: unknown dtype 'int3'; did you mean int32?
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
  sched.unsafe_set_dtype %b0 0 "int3"
  transform.yield
}

// -----

// An extension that keeps the value starts from the wide element, and any other use from the narrow one.
// CHECK: memref<8xi16>
// CHECK: arith.extui %{{.*}} : i8 to i16
// CHECK: arith.extsi %{{.*}} : i16 to i32
// CHECK: arith.trunci %{{.*}} : i16 to i8
func.func @main(%A: memref<8xui8>, %C: memref<8xi32>) {
  %B = tirx.alloc : memref<8xui8>
  tirx.for %i < 8 {
    stir.block "B" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %j < 8 {
    stir.block "C" (S %vj < 8 = %j) {
      %1 = tirx.load %B[%vj]
      %2 = arith.extui %1 : i8 to i32
      %3 = arith.extsi %1 : i8 to i32
      %4 = arith.addi %2, %3 : i32
      tirx.store %4, %C[%vj]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  sched.widen_buffer %b0 0 "int16"
  transform.yield
}

// -----

// CHECK: widen_buffer("C", 0, "int8") would lose values of B, which is uint8
func.func @main(%A: memref<8xui8>, %C: memref<8xi32>) {
  %B = tirx.alloc : memref<8xui8>
  tirx.for %i < 8 {
    stir.block "B" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %j < 8 {
    stir.block "C" (S %vj < 8 = %j) {
      %1 = tirx.load %B[%vj]
      %2 = arith.extui %1 : i8 to i32
      %3 = arith.extsi %1 : i8 to i32
      %4 = arith.addi %2, %3 : i32
      tirx.store %4, %C[%vj]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  sched.widen_buffer %b0 0 "int8"
  transform.yield
}

// -----

// CHECK: widen_buffer("B", 0, "int16") needs a temporary, and A is none
func.func @main(%A: memref<8xui8>, %C: memref<8xi32>) {
  %B = tirx.alloc : memref<8xui8>
  tirx.for %i < 8 {
    stir.block "B" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %j < 8 {
    stir.block "C" (S %vj < 8 = %j) {
      %1 = tirx.load %B[%vj]
      %2 = arith.extui %1 : i8 to i32
      %3 = arith.extsi %1 : i8 to i32
      %4 = arith.addi %2, %3 : i32
      tirx.store %4, %C[%vj]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  sched.widen_buffer %b0 0 "int16"
  transform.yield
}
