// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @random_uniform() -> !relax.tensor<[2, 3], f32> {
  // CHECK: relax.random_uniform({{.*}} : !relax.tensor<[2, 3], f32>
  %0 = relax.random_uniform() {shape = [2, 3], seed = 1}
  relax.return %0
}

relax.func @random_normal() -> !relax.tensor<[4], f16> {
  // CHECK: relax.random_normal({{.*}} : !relax.tensor<[4], f16>
  %0 = relax.random_normal() {shape = [4], seed = 1, dtype = "float16"}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}dtype must be a float
relax.func @f(%x: !relax.tensor<[1], f32>) -> !relax.tensor<[1], f32> {
  %0 = relax.random_uniform() {shape = [2], seed = 1, dtype = "int32"}
  relax.return %x
}
