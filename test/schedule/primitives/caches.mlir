// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: %A_local = tirx.alloc : memref<8xi32, "local">
// CHECK: stir.block "A_local" (S %v0 < 8 = %ax0)
// CHECK: tirx.load %A[%v0]
// CHECK: stir.block "B" (S %vi < 8 = %i)
// CHECK: tirx.load %A_local[%vi]
// CHECK: stir.block "C" (S %vi_1 < 8 = %i_1)
// CHECK: tirx.load %A_local[%vi_1]
func.func @main(%A: memref<8xi32>, %B: memref<8xi32>, %C: memref<8xi32>) {
  tirx.for %i < 8 {
    stir.block "B" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %i_1 < 8 {
    stir.block "C" (S %vi_1 < 8 = %i_1) {
      %1 = tirx.load %A[%vi_1]
      tirx.store %1, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %b1 = sched.cache_read %b0 0 "local"
  transform.yield
}

// -----

// CHECK: cache_read("B", 0, "local") would change the order in which block "A" and block "C" use A
// CHECK: Iteration (i=0) writes A[0], which (i=0) reads; the copy would be older than that.
// CHECK: List in consumer_blocks only readers that no write of the buffer comes between.
func.func @main(%A: memref<8xi32>, %B: memref<8xi32>, %C: memref<8xi32>) {
  tirx.for %i < 8 {
    stir.block "B" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %i_1 < 8 {
    stir.block "A" (S %vi_1 < 8 = %i_1) {
      %1 = tirx.load %B[7 - %vi_1]
      tirx.store %1, %A[%vi_1]
    }
  }
  tirx.for %i_2 < 8 {
    stir.block "C" (S %vi_2 < 8 = %i_2) {
      %2 = tirx.load %A[%vi_2]
      tirx.store %2, %C[%vi_2]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "B" in %f
  %b1 = sched.cache_read %b0 0 "local"
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: %C_local = tirx.alloc : memref<4xi32, "local">
// CHECK: stir.block "C" (S %vi < 4 = %i, R %vk < 8 = %k)
// CHECK: tirx.store %{{.*}}, %C_local[%vi]
// CHECK: tirx.store %{{.*}}, %C_local[%vi]
// CHECK: stir.block "C_local" (S %v0 < 4 = %ax0)
// CHECK: tirx.store %{{.*}}, %C[%v0]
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
  %b1 = sched.cache_write %b0 0 "local"
  transform.yield
}

// -----

// CHECK: cache_write("C", 0, "local") cannot tell exactly which elements of C block "C" writes
// CHECK: The values of [i, i] do not fill a box, and the copy back would overwrite the rest of it.
// CHECK: Use reindex_cache_write, whose copy has the block's own loops.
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
  %b1 = sched.cache_write %b0 0 "local"
  transform.yield
}

// -----

// CHECK: cache_write("A", 0, "local") would lose the old values of A, which block "A" may read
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
  %b1 = sched.cache_write %b0 0 "local"
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: stir.block "A_local" (S %v0 < 8 = %ax0)
// CHECK: tirx.store %{{.*}}, %A_local[%v0]
// CHECK: stir.block "A" (S %vi < 8 = %i)
// CHECK: tirx.store %{{.*}}, %A_local[%vi]
// CHECK: stir.block "A_local" (S %v0_1 < 8 = %ax0_1)
// CHECK: tirx.store %{{.*}}, %A[%v0_1]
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
  %b1, %b2 = sched.cache_inplace %b0 0 "local"
  transform.yield
}

// -----

// CHECK: cache_inplace("B", 0, "local") needs block "B" to write A too
// CHECK: Use cache_read.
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
  sched.cache_inplace %b0 0 "local"
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: stir.block "A_shared" (S %vi < 6 = %i) attributes {auto_copy = true}
// CHECK: tirx.store %{{.*}}, %A_shared[%vi + %ax0, %ax1]
// CHECK: stir.block "B" (S %vi_1 < 6 = %i, S %vj < 8 = %j)
// CHECK: tirx.store %{{.*}}, %B_local[%vi_1, %vj]
// CHECK: stir.block "B_local" (S %vi_2 < 6 = %i) attributes {auto_copy = true}
// CHECK: tirx.store %{{.*}}, %B[%vi_2 + %ax0_1, %ax1_1]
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
  %b3 = sched.get_block "B" in %f
  %b4 = sched.read_at %l1, %b3 0 "shared"
  %b5 = sched.get_block "B" in %f
  %b6 = sched.write_at %l1, %b5 0 "local"
  transform.yield
}

// -----

// CHECK: read_at(i, "B", 0, "shared") needs loop i to be around block "B"
// CHECK: These loops would work: i around block "B".
func.func @main(%A: memref<8xi32>, %B: memref<8xi32>, %C: memref<8xi32>) {
  tirx.for %i < 8 {
    stir.block "B" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %i_1 < 8 {
    stir.block "C" (S %vi_1 < 8 = %i_1) {
      %1 = tirx.load %A[%vi_1]
      tirx.store %1, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1 = sched.get_loops %b0
  %b2 = sched.get_block "B" in %f
  %b3 = sched.read_at %l1, %b2 0 "shared"
  transform.yield
}

// -----

// CHECK: write_at(i, "A", 0, "local") would lose the old values of A, which block "A" may read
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
  %l1 = sched.get_loops %b0
  %b2 = sched.get_block "A" in %f
  %b3 = sched.write_at %l1, %b2 0 "local"
  transform.yield
}
