// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @resample(%x: !relax.tensor<[n, 6], f32>, %y: !relax.tensor<[1], f32>) -> !relax.tensor<[n, 3], f32> {
  // CHECK: relax.image.resample({{.*}} : !relax.tensor<[n, 3], f32>
  %0 = relax.image.resample(%x, %y) {size = [3], axes = [1], antialias = true}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}roi is for the mode
relax.func @f(%x: !relax.tensor<[6], f32>, %y: !relax.tensor<[1], f32>) -> !relax.tensor<[6], f32> {
  %0 = relax.image.resample(%x, %y) {size = [3], axes = [0], coordinate_transformation_mode = "tf_crop_and_resize"}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}must have shape (1)
relax.func @f(%x: !relax.tensor<[6], f32>, %y: !relax.tensor<[2], f32>) -> !relax.tensor<[6], f32> {
  %0 = relax.image.resample(%x, %y) {size = [3], axes = [0]}
  relax.return %x
}
