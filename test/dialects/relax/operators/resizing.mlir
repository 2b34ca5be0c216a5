// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @image_resize(%x: !relax.tensor<[2, 3], f32>) -> !relax.tensor<[4, 9], f32> {
  // CHECK: relax.image.resize({{.*}} : !relax.tensor<[4, 9], f32>
  %0 = relax.image.resize(%x) {size = [4 : i64, 9 : i64], method = "nearest_neighbor", coordinate_transformation_mode = "asymmetric", rounding_method = "floor"}
  relax.return %0
}

relax.func @image_resize2d(%x: !relax.tensor<[n, 2, 3, m], f32>) -> !relax.tensor<[n, 2, 5, 4], f32> {
  // CHECK: relax.image.resize2d({{.*}} : !relax.tensor<[n, 2, 5, 4], f32>
  %0 = relax.image.resize2d(%x) {size = [5 : i64, 4 : i64]}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}method must be one of
relax.func @f(%x: !relax.tensor<[1, 1, 2, 2], f32>) -> !relax.tensor<[1, 1, 2, 2], f32> {
  %0 = relax.image.resize2d(%x) {size = [4], method = "sinc"}
  relax.return %x
}
