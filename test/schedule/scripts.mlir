// RUN: xtir-opt %s --split-input-file --verify-diagnostics -p apply-schedule | filecheck %s
// RUN: xtir-opt %s --split-input-file --print-diagnostics --print-op-generic | xtir-opt --split-input-file | filecheck %s --check-prefix AGAIN

// AGAIN: "transform.include"
// AGAIN: "transform.foreach"
func.func @f(%a: memref<8x8xf32>, %b: memref<8x8xf32>, %c: memref<8x8xf32>, %d: memref<8x8xf32>) {
  linalg.matmul ins(%a, %b : memref<8x8xf32>, memref<8x8xf32>) outs(%c : memref<8x8xf32>)
  linalg.matmul ins(%c, %b : memref<8x8xf32>, memref<8x8xf32>) outs(%d : memref<8x8xf32>)
  linalg.add {last} ins(%d, %d : memref<8x8xf32>, memref<8x8xf32>) outs(%a : memref<8x8xf32>)
  func.return
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @tile(%block: !transform.any_op {transform.readonly}) -> !sched.loop {
    %i, %j, %k = sched.get_loops %block
    %j0, %j1 = sched.split %j [?, 4]
    sched.reorder %k, %j1
    transform.yield %j1 : !sched.loop
  }
  transform.named_sequence @vectorize_any(%loop: !transform.any_op) {
    sched.vectorize %loop
    transform.yield
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %m = transform.apply_registered_pass "convert-linalg-to-stir" to %root : (!transform.any_op) -> !transform.any_op
    %products = transform.structured.match ops{["linalg.matmul"]} in %m : (!transform.any_op) -> !transform.any_op
    %first, %second = transform.split_handle %products : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %inner = transform.include @tile failures(propagate) (%first) : (!transform.any_op) -> !sched.loop
    sched.vectorize %inner
    %rows = transform.foreach %products : !transform.any_op -> !sched.loop {
    ^bb0(%one: !transform.any_op):
      sched.annotate %one "seen" 1
      %unit = sched.add_unit_loop %one
      transform.yield %unit : !sched.loop
    }
    sched.unroll %rows
    %i, %j, %k, %u = sched.get_loops %second
    %sum = transform.cast %k : !sched.loop to !transform.any_op
    transform.include @vectorize_any failures(suppress) (%sum) : (!transform.any_op) -> ()
    %add = transform.structured.match attributes {last} in %m : (!transform.any_op) -> !transform.any_op
    %x, %y = sched.get_loops %add
    sched.parallel %x
    transform.yield
  }
}
// CHECK-LABEL: func.func @f
// CHECK: tirx.for vectorized %i1.1 < 4
// CHECK-NEXT: tirx.for unrolled
// CHECK-NEXT: stir.block "matmul" {{.*}} attributes {seen = 1
// CHECK: tirx.for %i2{{.*}} < 8
// CHECK-NEXT: tirx.for unrolled
// CHECK-NEXT: stir.block "matmul1" {{.*}} attributes {seen = 1
// CHECK: tirx.for parallel
// CHECK-NOT: transform

// -----

// A pass with options runs on one function, and the steps go on afterwards.
func.func @one(%A: memref<4xf32>, %x: f32) {
  tirx.for %i < 4 { stir.block "B" (S %v < 4 = %i) { tirx.store %x, %A[%v] } }
  func.return
}
func.func @two(%A: memref<4xf32>, %x: f32) {
  tirx.for %i < 4 { stir.block "B" (S %v < 4 = %i) { tirx.store %x, %A[%v] } }
  func.return
}
transform.named_sequence @__transform_main(%m: !transform.any_op) {
  %one = transform.structured.match ops{["func.func"]} attributes {sym_name = "one"} in %m : (!transform.any_op) -> !transform.any_op
  %loops = transform.structured.match interface{LoopLikeInterface} in %m : (!transform.any_op) -> !transform.any_op
  %outer, %inner = sched.split %loops [2, 2]
  %lowered = transform.apply_registered_pass "instrument-profile-intrinsics" with options = {"max-depth" = 1} to %one : (!transform.any_op) -> !transform.any_op
  %b = sched.get_block "B" in %lowered
  %i0, %i1 = sched.get_loops %b
  sched.unroll %i1
  transform.yield
}
// CHECK-LABEL: func.func @one
// CHECK: timer
// CHECK: tirx.for unrolled %i.1 < 2
// CHECK-LABEL: func.func @two
// CHECK-NEXT: tirx.for %i.0 < 2
// CHECK-NEXT: tirx.for %i.1 < 2

// -----

func.func @f(%A: memref<4xf32>, %x: f32) {
  tirx.for %i < 4 { stir.block "B" (S %v < 4 = %i) { tirx.store %x, %A[%v] } }
  func.return
}
transform.named_sequence @__transform_main(%m: !transform.any_op) {
  %b = transform.structured.match ops{["stir.block"]} attributes {name = "B"} in %m : (!transform.any_op) -> !transform.any_op
  sched.unroll %b // expected-error {{loop must be a loop, but it is a block}}
  transform.yield
}

// -----

func.func @f(%A: memref<4xf32>, %x: f32) {
  tirx.for %i < 4 { stir.block "B" (S %v < 4 = %i) { tirx.store %x, %A[%v] } }
  func.return
}
transform.named_sequence @__transform_main(%m: !transform.any_op) {
  %loop = transform.structured.match ops{["tirx.for"]} in %m : (!transform.any_op) -> !transform.any_op
  %new = transform.apply_registered_pass "cse" to %m : (!transform.any_op) -> !transform.any_op
  sched.unroll %loop // expected-error {{got a handle from before a pass}}
  transform.yield
}

// -----

func.func @f(%A: memref<4xf32>, %x: f32) {
  linalg.fill ins(%x : f32) outs(%A : memref<4xf32>)
  func.return
}
transform.named_sequence @__transform_main(%m: !transform.any_op) {
  // expected-error @below {{apply the pass convert-linalg-to-stir first}}
  %fill = transform.structured.match ops{["linalg.fill"]} in %m : (!transform.any_op) -> !transform.any_op
  transform.yield
}

// -----

transform.named_sequence @again(%m: !transform.any_op) {
  transform.include @again failures(propagate) (%m) : (!transform.any_op) -> () // expected-error {{includes itself}}
  transform.yield
}
transform.named_sequence @__transform_main(%m: !transform.any_op) {
  transform.include @again failures(suppress) (%m) : (!transform.any_op) -> ()
  transform.yield
}

// -----

transform.named_sequence @__transform_main(%m: !transform.any_op) {
  // expected-error @below {{did you mean unroll-loop?}}
  %new = transform.apply_registered_pass "unrol-loop" to %m : (!transform.any_op) -> !transform.any_op
  transform.yield
}
