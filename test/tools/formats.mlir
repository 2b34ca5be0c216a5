// RUN: xtir-opt %s -t tvmscript | filecheck %s --check-prefix SCRIPT
// RUN: xtir-opt %s -t 'llvm{optimize=true}' | filecheck %s --check-prefix LLVM
// RUN: xtir-opt %s -t 'asm{target="llvm -mcpu=haswell"}' | filecheck %s --check-prefix X86
// RUN: xtir-opt %s -p lower-s-tir,convert-tirx-to-llvm | xtir-opt -t llvm | filecheck %s --check-prefix LLVM
// RUN: xtir-opt %s -t 'asm{target="llvm -mtriple=aarch64-linux-gnu"}' | filecheck %s --check-prefix ARM

// SCRIPT: def square(A: T.Buffer((8,), "float32")
// SCRIPT: for i in T.vectorized(8):
// LLVM:   fmul {{.*}}<8 x float>
// X86:    vmulps {{.*}}ymm
// ARM:    fmul v{{[0-9]+}}.4s
func.func @square(%A: memref<8xf32>) {
  tirx.for vectorized %i < 8 {
    %a = tirx.load %A[%i]
    %b = arith.mulf %a, %a : f32
    tirx.store %b, %A[%i]
  }
  return
}
