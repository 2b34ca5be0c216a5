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

// A result is a parameter, and is computed in place. The fill that two products share is the init of each.
func.func @on_tensors(%a: tensor<?x4xf32>, %b: tensor<4x4xf32>) -> tensor<?x4xf32> {
  %zero = arith.constant 0.0 : f32
  %axis = arith.constant 0 : index
  %rows = tensor.dim %a, %axis : tensor<?x4xf32>
  %empty = tensor.empty(%rows) : tensor<?x4xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x4xf32>) -> tensor<?x4xf32>
  %t = linalg.matmul ins(%a, %b : tensor<?x4xf32>, tensor<4x4xf32>) outs(%zeros : tensor<?x4xf32>) -> tensor<?x4xf32>
  %c = linalg.matmul ins(%t, %b : tensor<?x4xf32>, tensor<4x4xf32>) outs(%zeros : tensor<?x4xf32>) -> tensor<?x4xf32>
  func.return %c : tensor<?x4xf32>
}
// CHECK-LABEL: def on_tensors
// CHECK: result = T.match_buffer(var_result, (n0, 4)
// CHECK-NOT: "fill"
// CHECK: t[v0, v1] = T.float32(0.0)
// CHECK-NOT: "fill"
// CHECK: result[v0, v1] = T.float32(0.0)
// CHECK-NOT: "copy"

// -----

// expected-error @below {{a buffer is contiguous and row-major}}
func.func @strided(%a: memref<4xf32, strided<[2]>>, %x: f32) {
  linalg.fill ins(%x : f32) outs(%a : memref<4xf32, strided<[2]>>)
  func.return
}

// -----

func.func @recursive(%a: memref<4xf32>, %x: f32) {
  linalg.fill ins(%x : f32) outs(%a : memref<4xf32>)
  func.call @recursive(%a, %x) : (memref<4xf32>, f32) -> () // expected-error {{@recursive is recursive}}
  func.return
}

// -----

memref.global "private" constant @table : memref<2xf32> = dense<[1.0, 2.0]>
func.func @overwrites(%x: f32) {
  %table = memref.get_global @table : memref<2xf32>
  linalg.fill ins(%x : f32) outs(%table : memref<2xf32>) // expected-error {{this writes to a constant}}
  func.return
}

// -----

func.func private @print(memref<?xf32>)
func.func @kernel(%a: memref<?xf32>, %x: f32) {
  linalg.fill ins(%x : f32) outs(%a : memref<?xf32>)
  func.return
}
// It cannot stay as it is, since the kernel now takes a size.
func.func @caller(%a: memref<?xf32>, %x: f32) {
  func.call @kernel(%a, %x) : (memref<?xf32>, f32) -> ()
  func.call @print(%a) : (memref<?xf32>) -> () // expected-error {{@print has no body to inline}}
  func.return
}
