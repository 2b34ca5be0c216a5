// RUN: xtir-opt %s -t 'asm{target="llvm -mcpu=haswell"}' | filecheck %s --check-prefix AVX2
// RUN: xtir-opt %s -t 'asm{target="llvm -mcpu=skylake-avx512"}' | filecheck %s --check-prefix AVX512
// RUN: xtir-opt %s -t 'asm{target="llvm -mtriple=aarch64-linux-gnu"}' | filecheck %s --check-prefix NEON
// RUN: xtir-opt %s -t 'llvm{optimize=true}' | filecheck %s --check-prefix OPTIMIZED
// RUN: xtir-opt %s --print-diagnostics -t 'asm{target="llvm -mattr=avx2"}' | filecheck %s --check-prefix REFUSED

// AVX2-COUNT-2:  vfmadd{{.*}}ymm
// AVX512:        vfmadd{{.*}}zmm
// NEON-COUNT-4:  fmla v{{.*}}.4s
// OPTIMIZED-NOT: xtir.body
// OPTIMIZED:     define {{.*}} @xtir.kernel.square_and_add(
// REFUSED:       error: unknown CPU feature 'avx2'
func.func @square_and_add(%A: memref<16xf32>, %B: memref<16xf32>) {
  tirx.for vectorized %i < 16 {
    %a = tirx.load %A[%i]
    %b = tirx.load %B[%i]
    %square = arith.mulf %a, %a : f32
    %sum = arith.addf %square, %b : f32
    tirx.store %sum, %B[%i]
  }
  return
}
