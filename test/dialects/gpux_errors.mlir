// RUN: %opt | filecheck %s

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: gpux.shuffle: it takes a mask, a scalar,
  %y = gpux.shuffle "up" %i, %v, %i, %i, %i : (i32, vector<4xf32>, i32, i32, i32) -> vector<4xf32>
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: gpux.shuffle: the kind of a shuffle is one of idx, up, down, xor
  %y = gpux.shuffle "left" %i, %x, %i, %i, %i : (i32, f32, i32, i32, i32) -> f32
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: gpux.allreduce: it takes a combiner
  %y = gpux.allreduce "arith.addi", %x over ["threadIdx.x"] : f32
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: gpux.allreduce: it takes {{.*}} threadIdx axes
  %y = gpux.allreduce "arith.addf", %x over ["blockIdx.x"] : f32
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: gpux.ldmatrix: it takes a vector of 16 bytes
  %y = gpux.ldmatrix %x : f32
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: gpux.mma: it takes 16 and 8 bytes
  %y = gpux.mma %v, %v, %v : vector<4xf32>, vector<4xf32>, vector<4xf32>
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: gpux.wait_group: it takes a constant number of groups, from 0
  gpux.wait_group -1
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: gpux.async_copy: it takes one value
  %y = gpux.async_copy %A : memref<4xf32>
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: plan.launch: the operands do not fit the arguments of main
  plan.launch @main(%i)
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: tvm_storage_sync takes a storage scope
  tirx.call intrinsic "tvm_storage_sync"(%i)
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: tvm_warp_shuffle takes a mask
  %y = tirx.call intrinsic "tvm_warp_shuffle"(%i, %x) : f32
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: ptx_wait_group takes a constant number
  tirx.call intrinsic "ptx_wait_group"(%i)
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: ptx_commit_group takes nothing
  tirx.call intrinsic "ptx_commit_group"(%i)
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: ptx_ldg32 gives the type of its value
  %y = tirx.call intrinsic "ptx_ldg32"(%x) : i32
  return
}

// -----

func.func @main(%i: i32, %x: f32, %v: vector<4xf32>, %A: memref<4xf32>) {
  // CHECK: call_kernel takes a kernel's name
  tirx.call intrinsic "call_kernel"(%i)
  return
}

// -----

func.func @hopper(%A: memref<64x16xf16>, %n: index, %i: i32, %c: vector<8xf32>) {
  %S = tirx.alloc : memref<64x16xf16, "shared">
  %full = tirx.alloc : memref<2xui64, "shared">
  // CHECK: gpux.warpgroup_mma: it takes two shared buffers
  %d = gpux.warpgroup_mma "mk,kn" tiles [64, 24, 64, 16] %S, %n, %S, %n, %c : (memref<64x16xf16, "shared">, index, memref<64x16xf16, "shared">, index, vector<8xf32>) -> vector<8xf32>
  return
}

// -----

func.func @hopper(%A: memref<64x16xf16>, %n: index, %i: i32, %c: vector<8xf32>) {
  %S = tirx.alloc : memref<64x16xf16, "shared">
  %full = tirx.alloc : memref<2xui64, "shared">
  // CHECK: gpux.warpgroup_mma: it takes two shared buffers
  %d = gpux.warpgroup_mma "mn,kn" tiles [64, 16, 64, 16] %S, %n, %S, %n, %c : (memref<64x16xf16, "shared">, index, memref<64x16xf16, "shared">, index, vector<8xf32>) -> vector<8xf32>
  return
}

// -----

func.func @hopper(%A: memref<64x16xf16>, %n: index, %i: i32, %c: vector<8xf32>) {
  %S = tirx.alloc : memref<64x16xf16, "shared">
  %full = tirx.alloc : memref<2xui64, "shared">
  // CHECK: gpux.bulk_copy: it takes a shared buffer
  gpux.bulk_copy box [512, 16] %S, %n, %full, %n, %A, %n, %n, %n, %n : memref<64x16xf16, "shared">, index, memref<2xui64, "shared">, index, memref<64x16xf16>, index, index, index, index
  return
}

// -----

func.func @hopper(%A: memref<64x16xf16>, %n: index, %i: i32, %c: vector<8xf32>) {
  %S = tirx.alloc : memref<64x16xf16, "shared">
  %full = tirx.alloc : memref<2xui64, "shared">
  // CHECK: gpux.mbarrier_wait: it takes a shared buffer of uint64
  gpux.mbarrier_wait %S[%n], %i : memref<64x16xf16, "shared">, index
  return
}

// -----

func.func @hopper(%A: memref<64x16xf16>, %n: index, %i: i32, %c: vector<8xf32>) {
  %S = tirx.alloc : memref<64x16xf16, "shared">
  %full = tirx.alloc : memref<2xui64, "shared">
  // CHECK: gpux.warpgroup_wait: it takes a constant number
  gpux.warpgroup_wait 9
  return
}
