// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @grid_sample(%x: !relax.tensor<[n, 3, h, w], f32>, %y: !relax.tensor<[n, 2, 4, 5], f32>) -> !relax.tensor<[n, 3, 4, 5], f32> {
  // CHECK: relax.image.grid_sample({{.*}} : !relax.tensor<[n, 3, 4, 5], f32>
  %0 = relax.image.grid_sample(%x, %y)
  relax.return %0
}

relax.func @affine_grid(%x: !relax.tensor<[n, 2, 3], f32>) -> !relax.tensor<[n, 2, 4, 5], f32> {
  // CHECK: relax.image.affine_grid({{.*}} : !relax.tensor<[n, 2, 4, 5], f32>
  %0 = relax.image.affine_grid(%x) {size = [4, 5]}
  relax.return %0
}

relax.func @deform_conv(%x: !relax.tensor<[n, 2, 5], f32>, %y: !relax.tensor<[n, 3, 3], f32>, %z: !relax.tensor<[4, 2, 3], f32>) -> !relax.tensor<[n, 4, 3], f32> {
  // CHECK: relax.nn.deform_conv({{.*}} : !relax.tensor<[n, 4, 3], f32>
  %0 = relax.nn.deform_conv(%x, %y, %z)
  relax.return %0
}

// -----

// CHECK: error: {{.*}}must have shape (1, 2, 5, 2)
relax.func @f(%x: !relax.tensor<[1, 3, 4, 4], f32>, %y: !relax.tensor<[1, 4, 5, 2], f32>) -> !relax.tensor<[1, 3, 4, 4], f32> {
  %0 = relax.image.grid_sample(%x, %y)
  relax.return %x
}

// -----

// CHECK: error: {{.*}}must have shape (1, 2, 3)
relax.func @f(%x: !relax.tensor<[1, 3, 3], f32>) -> !relax.tensor<[1, 3, 3], f32> {
  %0 = relax.image.affine_grid(%x) {size = [4, 5]}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}does not fit data
relax.func @f(%x: !relax.tensor<[1, 2, 5], f32>, %y: !relax.tensor<[1, 3, 3], f32>, %z: !relax.tensor<[4, 3, 3], f32>) -> !relax.tensor<[1, 2, 5], f32> {
  %0 = relax.nn.deform_conv(%x, %y, %z)
  relax.return %x
}
