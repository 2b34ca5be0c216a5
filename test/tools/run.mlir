// RUN: xtir run %S/Inputs/row_sums.py --size n=100 --check --output %t.npz | filecheck %s
// CHECK:      function main with n=100
// CHECK-NEXT: compile {{[0-9.]+}} s
// CHECK-NEXT: run {{[0-9.]+ [um]?s}}
// CHECK-NEXT: speed {{[0-9.]+}} GFLOP/s (2,400 floating-point operations)
// CHECK-NEXT: check passed
// CHECK-NEXT: output B in {{.*}}.npz

// This file is a schedule for that function.
// RUN: xtir run %S/Inputs/row_sums.py --schedule %s --check | filecheck %s --check-prefix SCRIPT
// SCRIPT: check passed
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b = sched.get_block "B" in %f
  %i, %k = sched.get_loops %b
  %i0, %i1 = sched.split %i [?, 4]
  transform.yield
}

// RUN: not xtir run %s 2>&1 | filecheck %s --check-prefix EMPTY
// EMPTY: error: {{.*}}run.mlir has no function
