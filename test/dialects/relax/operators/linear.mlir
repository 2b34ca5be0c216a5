// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @matmul(%x: !relax.tensor<[2, 1, n, m], f32>, %y: !relax.tensor<[3, m, 19], f32>) -> !relax.tensor<[2, 3, n, 19], f32> {
  // CHECK: relax.matmul({{.*}} : !relax.tensor<[2, 3, n, 19], f32>
  %0 = relax.matmul(%x, %y)
  relax.return %0
}

relax.func @einsum(%x: !relax.tensor<[2, n, m], f32>, %y: !relax.tensor<[m, 3], f32>) -> !relax.tensor<[3, 2, n], f32> {
  // CHECK: relax.einsum({{.*}} : !relax.tensor<[3, 2, n], f32>
  %0 = relax.einsum(%x, %y) {subscripts = "...ij,jk->k...i"}
  relax.return %0
}

relax.func @nn_attention(%x: !relax.tensor<[2, n, 4, 8], f32>, %y: !relax.tensor<[2, m, 2, 8], f32>, %z: !relax.tensor<[2, m, 2, 3], f32>, %u: !relax.tensor<[n, m], f32>) -> !relax.tensor<[2, n, 4, 3], f32> {
  // CHECK: relax.nn.attention({{.*}} : !relax.tensor<[2, n, 4, 3], f32>
  %0 = relax.nn.attention(%x, %y, %z, %u) {causal_mask = "BottomRight"}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}differ on the axis that is summed over
relax.func @f(%x: !relax.tensor<[n, 3], f32>, %y: !relax.tensor<[4], f32>) -> !relax.tensor<[n, 3], f32> {
  %0 = relax.matmul(%x, %y)
  relax.return %x
}

// -----

// CHECK: error: {{.*}}does not fit the subscripts 'ij'
relax.func @f(%x: !relax.tensor<[3], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.einsum(%x) {subscripts = "ij->i"}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}must have 4 axes
relax.func @f(%x: !relax.tensor<[1, 2, 3], f32>) -> !relax.tensor<[1, 2, 3], f32> {
  %0 = relax.nn.attention(%x, %x, %x)
  relax.return %x
}
