// RUN: xtir-opt %s --split-input-file --print-diagnostics -t llvm | filecheck %s

// CHECK:      define internal i64 @"xtir.body.xtir.kernel.a%22b"(ptr noalias %[[A:.*]], float %{{.*}}) nounwind alwaysinline {
// CHECK:        call <4 x float> @"llvm.masked.load.v4f32.p0"(ptr %[[A]],
// CHECK:        fmul contract <4 x float>
// CHECK:      define external i64 @"xtir.kernel.a%22b"(ptr %{{.*}}) nounwind {
// CHECK:      declare <4 x float> @"llvm.masked.load.v4f32.p0"(ptr, <4 x i1>, <4 x float>)
func.func @"a\"b"(%A: memref<3xf32>, %factor: f32) {
  tirx.for vectorized %i < 3 {
    %x = tirx.load %A[%i]
    %y = arith.mulf %x, %factor : f32
    tirx.store %y, %A[%i]
  }
  return
}

// -----

// CHECK: error: {{.*}} llvm.frem has no LLVM text
llvm.func @unknown(%x: f32) -> f32 {
  %y = llvm.frem %x, %x : f32
  llvm.return %y : f32
}
