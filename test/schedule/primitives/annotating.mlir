// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: tirx.for %i < 10 attributes {kept = [1 : i64, "a"]}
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
  sched.annotate %l1 "kept" [1, "a"]
  sched.annotate %l1 "gone" 2
  sched.unannotate %l1 "gone"
  transform.yield
}

// -----

// CHECK: unannotate(i, "gone") finds no such annotation on loop i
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
  sched.unannotate %l1 "gone"
  transform.yield
}

// -----

// CHECK: annotate(i, "assume_independent", 1) would switch off the proof that the iterations are independent
// CHECK: Make the schedule with enable_check=False to give your word for it.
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
  sched.annotate %l1 "assume_independent" 1
  transform.yield
}

// -----

// The region bounds what the producer computes.
// CHECK: func.func @main
// CHECK: tirx.for %i < 4
// CHECK: tirx.for %ax0 < 2
// CHECK: tirx.opaque_access "read" %B[%vi_1] sizes [2]
func.func @main(%A: memref<8xi32>, %I: memref<8xi32>, %C: memref<4xi32>) {
  %B = tirx.alloc : memref<8xi32>
  tirx.for %i < 8 {
    stir.block "B" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %i_1 < 4 {
    stir.block "C" (S %vi_1 < 4 = %i_1) {
      %1 = tirx.load %I[%vi_1]
      %2 = arith.constant 2 : i32
      %3 = tirx.floormod %1, %2 : i32
      %4 = arith.index_cast %3 : i32 to index
      %5 = tirx.load %B[%vi_1 + %4]
      tirx.store %5, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  sched.annotate_buffer_access %b0 "B" "read" map (i0) -> [i0, i0 + 2]
  %b1 = sched.get_block "C" in %f
  %l2 = sched.get_loops %b1
  %b3 = sched.get_block "B" in %f
  sched.compute_at %b3, %l2
  transform.yield
}

// -----

// CHECK: annotate_buffer_access("B", 0, "read", lambda i0, i1: [i0, i0 + 1]) needs a range for each of the 2 axes of A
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
  sched.annotate_buffer_access %b0 0 "read" map (i0, i1) -> [i0, i0 + 1]
  transform.yield
}

// -----

// B becomes the first buffer that is read.
// CHECK: func.func @main
// CHECK: %B = tirx.alloc : memref<8xi32>
// CHECK: %B_local = tirx.alloc : memref<8xi32, "local">
// CHECK: stir.order "hidden reads" (%I)
func.func @main(%A: memref<8xi32>, %I: memref<8xi32>, %C: memref<8xi32>) {
  %B = tirx.alloc : memref<8xi32>
  tirx.for %i < 8 {
    stir.block "B" (S %vi < 8 = %i) {
      %0 = tirx.load %A[%vi]
      tirx.store %0, %B[%vi]
    }
  }
  tirx.for %i_1 < 8 {
    stir.block "C" (S %vi_1 < 8 = %i_1) {
      %1 = tirx.load %I[%vi_1]
      %2 = arith.index_cast %1 : i32 to index
      %3 = tirx.load %B[%2]
      tirx.store %3, %C[%vi_1]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  sched.unsafe_hide_buffer_access %b0 "read" [0]
  %b1 = sched.get_block "C" in %f
  %b2 = sched.cache_read %b1 0 "local"
  transform.yield
}

// -----

// CHECK: unsafe_hide_buffer_access("B", "read", [1]) finds no buffer 1 among those that block "B" reads
// CHECK: It reads 0: A.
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
  sched.unsafe_hide_buffer_access %b0 "read" [1]
  transform.yield
}
