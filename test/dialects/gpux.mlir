// RUN: xtir-opt %s --split-input-file | filecheck %s
// RUN: xtir-opt %s --split-input-file --print-op-generic | xtir-opt --split-input-file -p cse,canonicalize | filecheck %s

// The second case is the first in version 1 of the text, so both have the same lines.

// CHECK-LABEL: @main
// CHECK-NEXT:  gpux.barrier "shared"
// CHECK-NEXT:  %y = gpux.shuffle "xor" %i, %x, %i, %i, %i : (i32, f32, i32, i32, i32) -> f32
// CHECK-NEXT:  %sum = gpux.allreduce "arith.addf", %y over ["threadIdx.x", "threadIdx.y"] : f32
// CHECK-NEXT:  %a = gpux.ldmatrix %row transposed : vector<8xf16>
// CHECK-NEXT:  %d = gpux.mma %a, %b, %c : vector<8xf16>, vector<4xf16>, vector<4xf32>
// CHECK-NEXT:  %late = gpux.async_copy %d : vector<4xf32>
// CHECK-NEXT:  %cached = gpux.read_only %x : f32
// CHECK-NEXT:  gpux.commit_group
// CHECK:       gpux.wait_group 1
// CHECK-NEXT:  plan.launch @kernel(%x)
// CHECK-NEXT:  plan.launch @bare()
func.func @main(%i: i32, %x: f32, %row: vector<8xf16>, %b: vector<4xf16>, %c: vector<4xf32>) {
  gpux.barrier "shared"
  %y = gpux.shuffle "xor" %i, %x, %i, %i, %i : (i32, f32, i32, i32, i32) -> f32
  %sum = gpux.allreduce "arith.addf", %y over ["threadIdx.x", "threadIdx.y"] : f32
  %a = gpux.ldmatrix %row transposed : vector<8xf16>
  %d = gpux.mma %a, %b, %c : vector<8xf16>, vector<4xf16>, vector<4xf32>
  %late = gpux.async_copy %d : vector<4xf32>
  %cached = gpux.read_only %x : f32
  gpux.commit_group
  gpux.wait_group 1
  plan.launch @kernel(%x)
  plan.launch @bare()
  return
}

// -----

// CHECK-LABEL: @version1
// CHECK-NEXT:  gpux.barrier "shared"
// CHECK-NEXT:  %y = gpux.shuffle "xor" %i, %x, %i, %i, %i : (i32, f32, i32, i32, i32) -> f32
// CHECK-NEXT:  %sum = gpux.allreduce "arith.addf", %y over ["threadIdx.x", "threadIdx.y"] : f32
// CHECK-NEXT:  %a = gpux.ldmatrix %row transposed : vector<8xf16>
// CHECK-NEXT:  %d = gpux.mma %a, %b, %c : vector<8xf16>, vector<4xf16>, vector<4xf32>
// CHECK-NEXT:  %late = gpux.async_copy %d : vector<4xf32>
// CHECK-NEXT:  %cached = gpux.read_only %x : f32
// CHECK-NEXT:  gpux.commit_group
// CHECK:       gpux.wait_group 1
// CHECK-NEXT:  plan.launch @kernel(%x)
// CHECK-NEXT:  plan.launch @bare()
func.func @version1(%i: i32, %x: f32, %row: vector<8xf16>, %b: vector<4xf16>, %c: vector<4xf32>) {
  tirx.call intrinsic "tvm_storage_sync"("shared")
  %y = tirx.call intrinsic "tvm_warp_shuffle_xor"(%i, %x, %i, %i, %i) : f32
  %sum = tirx.call intrinsic "thread_allreduce"("arith.addf", %y, "threadIdx.x", "threadIdx.y") : f32
  %a = tirx.call intrinsic "warp_ldmatrix"(%row, "trans") : vector<8xf16>
  %d = tirx.call intrinsic "warp_mma"(%a, %b, %c) : vector<4xf32>
  %late = tirx.call intrinsic "ptx_async_copy"(%d) : vector<4xf32>
  %cached = "tirx.call"(%x) <{callee = "ptx_ldg32", literals = [unit], intrinsic}> : (f32) -> f32
  tirx.call intrinsic "ptx_commit_group"()
  %one = arith.constant 1 : i32
  tirx.call intrinsic "ptx_wait_group"(%one)
  tirx.call intrinsic "call_kernel"("kernel", %x)
  "tirx.call"() <{callee = "call_kernel", literals = ["bare"], intrinsic}> : () -> ()
  return
}

// -----

// CHECK-LABEL: @hopper
func.func @hopper(%A: memref<64x16xf16>, %n: index, %i: i32, %c: vector<8xf32>) {
  %S = tirx.alloc : memref<64x16xf16, "shared">
  %full = tirx.alloc : memref<2xui64, "shared">
  // CHECK: gpux.mbarrier_init %full[%n], %i : memref<2xui64, "shared">, index
  gpux.mbarrier_init %full[%n], %i : memref<2xui64, "shared">, index
  // CHECK: gpux.async_fence
  gpux.async_fence
  // CHECK: gpux.mbarrier_arrive %full[%n], %i : memref<2xui64, "shared">, index
  gpux.mbarrier_arrive %full[%n], %i : memref<2xui64, "shared">, index
  // CHECK: gpux.bulk_copy box [64, 16] %S, %n, %full, %n, %A, %n, %n, %n, %n : memref<64x16xf16, "shared">, index, memref<2xui64, "shared">, index, memref<64x16xf16>, index, index, index, index
  gpux.bulk_copy box [64, 16] %S, %n, %full, %n, %A, %n, %n, %n, %n : memref<64x16xf16, "shared">, index, memref<2xui64, "shared">, index, memref<64x16xf16>, index, index, index, index
  // CHECK: gpux.mbarrier_wait %full[%n], %i : memref<2xui64, "shared">, index
  gpux.mbarrier_wait %full[%n], %i : memref<2xui64, "shared">, index
  // CHECK: gpux.warpgroup_fence
  gpux.warpgroup_fence
  // CHECK: %d = gpux.warpgroup_mma "mk,kn" tiles [64, 16, 64, 16] %S, %n, %S, %n, %c : (memref<64x16xf16, "shared">, index, memref<64x16xf16, "shared">, index, vector<8xf32>) -> vector<8xf32>
  %d = gpux.warpgroup_mma "mk,kn" tiles [64, 16, 64, 16] %S, %n, %S, %n, %c : (memref<64x16xf16, "shared">, index, memref<64x16xf16, "shared">, index, vector<8xf32>) -> vector<8xf32>
  // CHECK: gpux.warpgroup_commit
  gpux.warpgroup_commit
  // CHECK: gpux.warpgroup_wait 1
  gpux.warpgroup_wait 1
  return
}
