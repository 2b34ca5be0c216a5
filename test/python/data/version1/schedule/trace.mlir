builtin.module {
  ir.info version 1
  transform.named_sequence @__transform_main(%f: !transform.any_op) {
    %b0 = sched.get_block "sum" in %f {func_name = "main"}
    %b1 = sched.get_producers %b0
    sched.compute_inline %b1
    %b2 = sched.cache_read %b0 1 "local" {consumer_blocks = [%b0]}
    sched.transform_layout %b2 ["write", 0] map (i0, i1) -> [i1 floordiv 4, i0, i1 mod 4] {pad_value = 0.0}
    %l3, %l4, %l5 = sched.get_loops %b0
    %v6 = sched.sample_categorical [2, 4] [0.25, 0.75] {decision = 0}
    %v7 = sched.calculate "mul" %v6 2
    %l8, %l9 = sched.split %l3 [?, %v7]
    %v10, %v11 = sched.sample_perfect_tile %l4 2 {max_innermost_factor = 5, decision = [2, 5]}
    %l12, %l13 = sched.split %l4 [%v10, %v11] {preserve_unit_iters = false}
    sched.reorder %l8, %l12, %l5, %l9, %l13
    %b14 = sched.get_block "relu" in %f
    sched.reverse_compute_at %b14, %l12 {preserve_unit_loops = true}
    %b15 = sched.decompose_reduction %b0, %l5
    sched.enter_postproc
    %l16 = sched.fuse %l8, %l12
    sched.parallel %l16
    sched.vectorize %l13
    sched.unroll %l9
    sched.annotate %l5 "notes" {limit = inf, names = ["a", 1]}
    transform.yield
  }
}
