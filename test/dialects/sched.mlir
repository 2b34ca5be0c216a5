// RUN: xtir-opt %s --split-input-file --print-diagnostics | filecheck %s

// CHECK:      %c = sched.get_block "C" in %f {func_name = "main"}
// CHECK-NEXT: %i, %j = sched.get_loops %c
// CHECK-NEXT: %v = sched.sample_categorical [4, 8] [0.5, 1.0e-05] {decision = 1}
// CHECK-NEXT: %i0, %i1 = sched.split %i [?, %v] {disable_predication = true}
// CHECK-NEXT: sched.reorder %j, %i1
// CHECK-NEXT: sched.transform_layout %c ["write", 0] map (i0, i1) -> [i1 floordiv 4, i0, i1 mod 4] {pad_value = minus_inf}
// CHECK-NEXT: sched.annotate %j "key" {a = [1, "b"]}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %c = sched.get_block "C" in %f {func_name = "main"}
  %i, %j = sched.get_loops %c
  %v = sched.sample_categorical [4, 8] [0.5, 1.0e-5] {decision = 1}
  %i0, %i1 = sched.split %i [?, %v] {disable_predication = true}
  sched.reorder %j, %i1
  sched.transform_layout %c ["write", 0] map (i, j) -> [j floordiv 4, i, j mod 4] {pad_value = minus_inf}
  sched.annotate %j "key" {a = [1, "b"]}
  transform.yield
}

// -----

transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %c = sched.get_block "C" in %f
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: sched.parallel: loop must be a loop, but it is a block
  sched.parallel %c
  transform.yield
}

// -----

transform.named_sequence @__transform_main(%f: !transform.any_op) {
  // CHECK: there is no parameter func; did you mean
  %c = sched.get_block "C" in %f {func = "main"}
  transform.yield
}
