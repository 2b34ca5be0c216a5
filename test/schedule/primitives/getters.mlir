// RUN: %opt -p apply-schedule | filecheck %s

// Each getter leads to the block that is annotated.
// CHECK: func.func @main
// CHECK: tirx.for %i < 8 attributes {first = 1 : i64}
// CHECK: stir.block "B" (S %vi < 8 = %i) attributes {producer = 1 : i64}
// CHECK: stir.block "C" (S %vi_1 < 8 = %i_1) attributes {consumer = 1 : i64, output = 1 : i64}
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
  %b0 = sched.get_block "C" in %f
  %b1 = sched.get_producers %b0
  sched.annotate %b1 "producer" 1
  %b2 = sched.get_block "B" in %f
  %b3 = sched.get_consumers %b2
  sched.annotate %b3 "consumer" 1
  %b4 = sched.get_block "root" in %f
  %b5 = sched.get_output_blocks %b4
  sched.annotate %b5 "output" 1
  %b6, %b7 = sched.get_child_blocks %b4
  %l8 = sched.get_loops %b6
  sched.annotate %l8 "first" 1
  transform.yield
}

// -----

// CHECK: get_block("D") finds no block of this name
// CHECK: The blocks of main are: root, B, C.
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
  %b0 = sched.get_block "D" in %f
  transform.yield
}
