// RUN: %opt -p canonicalize,cse | filecheck %s

// CHECK: tirx.start_timer "all"
// CHECK: tirx.assume %c
// CHECK: tirx.undef : f32
// CHECK: tirx.stop_timer "all"
func.func @hints(%A: memref<1xf32>, %c: i1) {
  tirx.start_timer "all"
  tirx.assume %c
  %x = tirx.undef : f32
  tirx.store %x, %A[0]
  tirx.stop_timer "all"
  return
}

// -----

// CHECK: tirx.stop_timer: this timer has not been started in the same region
func.func @unstarted() {
  tirx.start_timer "one"
  tirx.stop_timer "other"
  return
}

// -----

// CHECK: tirx.undef: the result is one integer or float
func.func @vector() {
  %x = tirx.undef : vector<4xf32>
  return
}
