// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: %A_reindex = tirx.alloc : memref<6x8xi32>
// CHECK: stir.block "A_reindex_reindex" (S %v0 < 6 = %ax0, S %v1 < 8 = %ax1)
// CHECK: tirx.load %A[%v1, %v0]
// CHECK: stir.block "B" (S %vi < 6 = %i, S %vj < 8 = %j)
// CHECK: tirx.load %A_reindex[%vi, %vj]
func.func @main(%A: memref<8x6xi32>, %B: memref<6x8xi32>) {
  tirx.for %i < 6 {
    tirx.for %j < 8 {
      stir.block "B" (S %vi < 6 = %i, S %vj < 8 = %j) {
        %0 = tirx.load %A[%vj, %vi]
        tirx.store %0, %B[%vi, %vj]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %b1 = sched.reindex %b0 ["read", 0]
  transform.yield
}

// -----

// CHECK: reindex("A", ["write", 0]) would lose the old values of A, which block "A" may read
// CHECK: Use cache_inplace.
func.func @main(%A: memref<8xi32>) {
  tirx.for %i < 8 {
    stir.block "A" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      %1 = tirx.load %A[%vi]
      %2 = arith.muli %0, %1 : i32
      tirx.store %2, %A[%vi]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "A" in %f
  %b1 = sched.reindex %b0 ["write", 0]
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: %A_local = tirx.alloc : memref<5x2xi32, "local">
// CHECK: tirx.load %A[%v0]
// CHECK: tirx.load %A_local[%vi floordiv 2, %vi mod 2]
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
  %b1 = sched.reindex_cache_read %b0 0 "local" map (i0) -> [i0 floordiv 2, i0 mod 2]
  transform.yield
}

// -----

// CHECK: reindex_cache_read("B", 0, "local", lambda i0: [i0 // 2]) cannot prove that the cache[vi // 2] is a different element for each value of its axes
// CHECK: Keep every digit of each axis, as in (i // 4, i % 4).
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
  %b1 = sched.reindex_cache_read %b0 0 "local" map (i0) -> [i0 floordiv 2]
  transform.yield
}

// -----

// The load is in bounds only under its condition.
// CHECK: reindex("B", ["read", 0]) would copy elements of A that block "B" uses under a condition only
// CHECK: Use cache_read.
func.func @main(%A: memref<1xi32>, %B: memref<4xi32>) {
  tirx.for %i < 4 {
    stir.block "B" (S %vi < 4 = %i) {
      %0 = tirx.test %vi < 1
      %1 = tirx.if %0 -> i32 {
        %2 = tirx.load %A[%vi]
        tirx.yield %2
      } else {
        %3 = arith.constant 0 : i32
        tirx.yield %3
      }
      tirx.store %1, %B[%vi]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %b1 = sched.reindex %b0 ["read", 0]
  transform.yield
}

// -----

// What is written need not be a box.
// CHECK: func.func @main
// CHECK: %C_local = tirx.alloc : memref<4xi32, "local">
// CHECK: tirx.store %{{.*}}, %C_local[%vi]
// CHECK: tirx.store %{{.*}}, %C[%v0, %v0]
func.func @main(%A: memref<4xi32>, %C: memref<4x4xi32>) {
  tirx.for %i < 4 {
    stir.block "C" (S %vi < 4 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %C[%vi, %vi]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %b1 = sched.reindex_cache_write %b0 0 "local" map (i0) -> [i0]
  transform.yield
}

// -----

// CHECK: reindex_cache_write("C", 0, "local", lambda i0, i1: [i0, i1]) needs a map that leaves out axis vk, which does not index C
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
  %b1 = sched.reindex_cache_write %b0 0 "local" map (i0, i1) -> [i0, i1]
  transform.yield
}
