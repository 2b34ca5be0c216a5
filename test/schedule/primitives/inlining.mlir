// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: stir.block "C" (S %vi < 8 = %i)
// CHECK: tirx.load %A[%vi]
// CHECK: tirx.load %A[%vi]
// CHECK: tirx.store %{{.*}}, %C[%vi]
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
  sched.compute_inline %b0
  transform.yield
}

// -----

// CHECK: compute_inline("X") would change the order in which block "A" and block "B" use A
// CHECK: Iteration (i=0) writes A[0], which (i=0) reads; the block used the value from before that.
// CHECK: Copy that input with cache_read first.
func.func @main(%A: memref<8xi32>, %B: memref<8xi32>) {
  %X = tirx.alloc : memref<8xi32>
  tirx.for %i < 8 {
    stir.block "X" (S %v < 8 = %i) {
      %0 = tirx.load %A[%v]
      tirx.store %0, %X[%v]
    }
  }
  tirx.for %i_1 < 8 {
    stir.block "A" (S %v_1 < 8 = %i_1) {
      %1 = tirx.load %B[%v_1]
      tirx.store %1, %A[%v_1]
    }
  }
  tirx.for %i_2 < 8 {
    stir.block "B" (S %v_2 < 8 = %i_2) {
      %2 = tirx.load %X[%v_2]
      tirx.store %2, %B[%v_2]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "X" in %f
  sched.compute_inline %b0
  transform.yield
}

// -----

// CHECK: compute_inline("S") needs the body of block "S" to be one store of a scalar
// CHECK: Move block "S" with compute_at instead.
// CHECK-NEXT: Fold the consumer into the reduction with fuse_reduction_epilogue.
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
  sched.compute_inline %b0
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: stir.block "B" (S %vi < 8 = %i)
// CHECK: tirx.store %{{.*}}, %C[7 - %vi]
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
  %b0 = sched.get_block "C" in %f
  sched.reverse_compute_inline %b0
  transform.yield
}

// -----

// CHECK: reverse_compute_inline("C") needs block "C" to read one element of B
// CHECK: Inline block "B" with compute_inline instead.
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
  %b0 = sched.get_block "C" in %f
  sched.reverse_compute_inline %b0
  transform.yield
}
