// A schedule for matmul.py: xtir run examples/matmul.py --schedule examples/matmul_schedule.mlir --check
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %c = sched.get_block "C" in %f
  %i, %j, %k = sched.get_loops %c
  %j0, %j1 = sched.split %j [?, 64]
  sched.reorder %k, %j1
  sched.parallel %i
  sched.vectorize %j1
  %init = sched.decompose_reduction %c, %k
  transform.yield
}
