// RUN: %opt | filecheck %s

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>) {
  // CHECK: tvm_storage_sync takes a storage scope
  tirx.call intrinsic "tvm_storage_sync"(%i)
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>) {
  // CHECK: tvm_warp_shuffle_up takes a mask, a scalar,
  %y = tirx.call intrinsic "tvm_warp_shuffle_up"(%i, %v, %i, %i, %i) : vector<4xf32>
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>) {
  // CHECK: thread_allreduce takes a combiner
  %y = tirx.call intrinsic "thread_allreduce"("arith.addi", %x, "threadIdx.x") : f32
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>) {
  // CHECK: warp_ldmatrix takes a vector of 16 bytes
  %y = tirx.call intrinsic "warp_ldmatrix"(%x, "plain") : f32
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>) {
  // CHECK: warp_mma takes 16 and 8 bytes
  %y = tirx.call intrinsic "warp_mma"(%v, %v, %v) : vector<4xf32>
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>) {
  // CHECK: ptx_wait_group takes a constant number
  tirx.call intrinsic "ptx_wait_group"(%i)
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>) {
  // CHECK: ptx_commit_group takes nothing
  tirx.call intrinsic "ptx_commit_group"(%i)
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>) {
  // CHECK: ptx_async_copy takes one value
  tirx.call intrinsic "ptx_async_copy"()
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>) {
  // CHECK: ptx_ldg32 gives the type of its value
  %y = tirx.call intrinsic "ptx_ldg32"(%x) : i32
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>) {
  // CHECK: call_kernel takes a kernel's name
  tirx.call intrinsic "call_kernel"(%i)
  return
}
