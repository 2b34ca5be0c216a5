// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @max_pool_indices(%x: !relax.tensor<[n, 2, 4], f32>, %y: !relax.tensor<[n, 2, 3], f32>) -> !relax.tensor<[n, 2, 3], i64> {
  // CHECK: relax.nn.max_pool_indices({{.*}} : !relax.tensor<[n, 2, 3], i64>
  %0 = relax.nn.max_pool_indices(%x, %y) {pool_size = [2]}
  relax.return %0
}

relax.func @col2im(%x: !relax.tensor<[n, 4, 3], f32>) -> !relax.tensor<[n, 2, 4], f32> {
  // CHECK: relax.nn.col2im({{.*}} : !relax.tensor<[n, 2, 4], f32>
  %0 = relax.nn.col2im(%x) {output_size = [4], kernel_size = [2]}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}must have shape (1, 2, 3)
relax.func @f(%x: !relax.tensor<[1, 2, 4], f32>, %y: !relax.tensor<[1, 2, 2], f32>) -> !relax.tensor<[1, 2, 4], f32> {
  %0 = relax.nn.max_pool_indices(%x, %y) {pool_size = [2]}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}must have shape (1, 4, 3)
relax.func @f(%x: !relax.tensor<[1, 4, 2], f32>) -> !relax.tensor<[1, 4, 2], f32> {
  %0 = relax.nn.col2im(%x) {output_size = [4], kernel_size = [2]}
  relax.return %x
}
