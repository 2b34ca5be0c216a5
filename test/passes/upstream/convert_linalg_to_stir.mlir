// RUN: xtir-opt %s --split-input-file --verify-diagnostics -p convert-linalg-to-stir -t tvmscript | filecheck %s

func.func @fused(%a: memref<?x8xf32>, %b: memref<8x4xf32>, %c: memref<?x4xf32>) {
  %zero = arith.constant 0.0 : f32
  %axis = arith.constant 0 : index
  %rows = memref.dim %a, %axis : memref<?x8xf32>
  %t = memref.alloc(%rows) : memref<?x4xf32>
  linalg.fill ins(%zero : f32) outs(%t : memref<?x4xf32>)
  linalg.matmul ins(%a, %b : memref<?x8xf32>, memref<8x4xf32>) outs(%t : memref<?x4xf32>)
  linalg.add ins(%t, %t : memref<?x4xf32>, memref<?x4xf32>) outs(%c : memref<?x4xf32>)
  memref.dealloc %t : memref<?x4xf32>
  func.return
}
// CHECK-LABEL: def fused
// CHECK: c = T.match_buffer(var_c, (n0, 4)
// CHECK: t = T.sblock_alloc_buffer((n0, 4)
// CHECK: T.sblock("matmul")
// CHECK: with T.init():
// CHECK-NEXT: t[v0, v1] = T.float32(0.0)
// CHECK: T.sblock("add")

// -----

// The product may have no step, so the fill keeps a block of its own.
func.func @unknown_depth(%a: memref<2x?xf32>, %b: memref<?x4xf32>, %c: memref<2x4xf32>, %x: f32) {
  linalg.fill ins(%x : f32) outs(%c : memref<2x4xf32>)
  linalg.matmul ins(%a, %b : memref<2x?xf32>, memref<?x4xf32>) outs(%c : memref<2x4xf32>)
  func.return
}
// CHECK-LABEL: def unknown_depth
// CHECK: T.sblock("fill")
// CHECK-NOT: T.init

// -----

func.func @on_tensors(%a: tensor<4xf32>) {
  %b = linalg.add ins(%a, %a : tensor<4xf32>, tensor<4xf32>) outs(%a : tensor<4xf32>) -> tensor<4xf32>
  func.return
}
// CHECK: error: {{.*}}linalg.add works on tensors; bufferize it first

// -----

func.func @strided(%a: memref<4xf32, strided<[2]>>, %x: f32) {
  linalg.fill ins(%x : f32) outs(%a : memref<4xf32, strided<[2]>>)
  func.return
}
// CHECK: error: {{.*}}a buffer is contiguous and row-major
