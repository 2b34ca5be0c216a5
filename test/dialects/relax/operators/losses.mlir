// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @nll_loss(%x: !relax.tensor<[n, 3, 2], f32>, %y: !relax.tensor<[n, 2], i64>) -> !relax.tensor<[n, 2], f32> {
  // CHECK: relax.nn.nll_loss({{.*}} : !relax.tensor<[n, 2], f32>
  %0 = relax.nn.nll_loss(%x, %y) {reduction = "none"}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}targets must hold integers
relax.func @f(%x: !relax.tensor<[2, 3], f32>, %y: !relax.tensor<[2], f32>) -> !relax.tensor<[2, 3], f32> {
  %0 = relax.nn.nll_loss(%x, %y)
  relax.return %x
}
