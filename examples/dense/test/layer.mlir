// RUN: dense-opt %s | filecheck %s
// RUN: dense-opt %s -p convert-dense-to-linalg,convert-linalg-to-stir -o %t.mlir
// RUN: xtir-opt %t.mlir -p multiply-by-inverse,apply-default-schedule,lower-s-tir --check-results -o %t.out
// RUN: xtir run %t.mlir --function narrow --check | filecheck %s --check-prefix=RESULT
// RUN: xtir explain %t.mlir --function wide | filecheck %s --check-prefix=RULES

// The plugin's rule and intrinsic.
func.func @narrow(%x: memref<?x16xf32>, %w: memref<16x8xf32>, %y: memref<?x8xf32>) {
  dense.layer %x, %w over 4.0 into %y : memref<?x16xf32>, memref<16x8xf32>, memref<?x8xf32>
  func.return
}
// CHECK-LABEL: func.func @narrow(%x: memref<?x16xf32>, %w: memref<16x8xf32>, %y: memref<?x8xf32>)
// CHECK: arith.mulf {{.*}} : vector<8xf32>
// CHECK-NOT: arith.divf
// RESULT: passed

// A built-in rule.
func.func @wide(%x: memref<128x64xf32>, %w: memref<64x128xf32>, %y: memref<128x128xf32>) {
  dense.layer %x, %w over 3.0 into %y : memref<128x64xf32>, memref<64x128xf32>, memref<128x128xf32>
  func.return
}
// CHECK-LABEL: func.func @wide
// CHECK: scf.parallel
// CHECK-NOT: tirx.
// CHECK: arith.divf
// RULES: NarrowMatmul{{.*}}no block is a matrix product with 8 columns
// RULES-NEXT: Matmul
