// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @cumsum(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32> {
  // CHECK: relax.cumsum({{.*}} : !relax.tensor<[n, m], f32>
  %0 = relax.cumsum(%x) {axis = 0 : i64}
  relax.return %0
}

relax.func @cumprod(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[m * n], f32> {
  // CHECK: relax.cumprod({{.*}} : !relax.tensor<[m * n], f32>
  %0 = relax.cumprod(%x)
  relax.return %0
}
