// The schedule of docs/tutorial.md, with a tile for AVX-512.
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %c = sched.get_block "C" in %f
  %i, %j, %k = sched.get_loops %c
  %j0, %j1 = sched.split %j [?, 64]
  %i0, %i1 = sched.split %i [?, 6]
  sched.reorder %j0, %i0, %k, %i1, %j1
  sched.vectorize %j1

  %tile = sched.cache_write %c 0 "local"
  sched.reverse_compute_at %tile, %i0
  sched.unroll %i1
  %init = sched.decompose_reduction %c, %k
  %t:4 = sched.get_loops %tile
  sched.unroll %t#2
  sched.vectorize %t#3

  %panel = sched.cache_read %c "B" "global"
  sched.compute_at %panel, %j0
  %p:3 = sched.get_loops %panel
  sched.vectorize %p#2

  sched.parallel %j0
  transform.yield
}
