// RUN: %opt -p legalize-ops | filecheck %s

// Kernels see bytes.
// CHECK: func.func private @narrow({{.*}}ui8{{.*}}ui8
relax.func @convert(%x: !relax.tensor<[n], int4>) -> !relax.tensor<[n], float8_e5m2> {
  // CHECK: relax.call_tir @narrow({{.*}} : !relax.tensor<[n], float8_e5m2>
  %0 = relax.narrow(%x) {dtype = "float8_e5m2"}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}float16 is no stored type; use R.astype
relax.func @f(%x: !relax.tensor<[3], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.narrow(%x) {dtype = "float16"}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}int4 is only stored, moved and converted; cast it to a wider type to compute with it
relax.func @f(%x: !relax.tensor<[3], int4>) -> !relax.tensor<[3], int4> {
  %0 = relax.maximum(%x, %x)
  relax.return %0
}
