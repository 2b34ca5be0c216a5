// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @nn_conv1d(%x: !relax.tensor<[n, 4, m], f32>, %y: !relax.tensor<[6, 2, 3], f32>) -> !relax.tensor<[n, 6, (m + 1) floordiv 2], f32> {
  // CHECK: relax.nn.conv1d({{.*}} : !relax.tensor<[n, 6, (m + 1) floordiv 2], f32>
  %0 = relax.nn.conv1d(%x, %y) {strides = [2 : i64], padding = [2 : i64], dilation = [2 : i64], groups = 2 : i64}
  relax.return %0
}

relax.func @nn_conv1d_transpose(%x: !relax.tensor<[n, 2, m], f32>, %y: !relax.tensor<[2, 3, 3], f32>) -> !relax.tensor<[n, 3, m * 2 + 1], f32> {
  // CHECK: relax.nn.conv1d_transpose({{.*}} : !relax.tensor<[n, 3, m * 2 + 1], f32>
  %0 = relax.nn.conv1d_transpose(%x, %y) {strides = [2 : i64]}
  relax.return %0
}

relax.func @nn_conv2d(%x: !relax.tensor<[n, 4, 6, m], f32>, %y: !relax.tensor<[6, 2, 3, 3], f32>) -> !relax.tensor<[n, 6, 3, (m + 1) floordiv 2], f32> {
  // CHECK: relax.nn.conv2d({{.*}} : !relax.tensor<[n, 6, 3, (m + 1) floordiv 2], f32>
  %0 = relax.nn.conv2d(%x, %y) {strides = [2 : i64], padding = [2 : i64], dilation = [2 : i64], groups = 2 : i64}
  relax.return %0
}

relax.func @nn_conv2d_transpose(%x: !relax.tensor<[n, 2, 6, m], f32>, %y: !relax.tensor<[2, 3, 3, 3], f32>) -> !relax.tensor<[n, 3, 13, m * 2 + 1], f32> {
  // CHECK: relax.nn.conv2d_transpose({{.*}} : !relax.tensor<[n, 3, 13, m * 2 + 1], f32>
  %0 = relax.nn.conv2d_transpose(%x, %y) {strides = [2 : i64]}
  relax.return %0
}

relax.func @nn_conv3d(%x: !relax.tensor<[n, 4, 4, 5, m], f32>, %y: !relax.tensor<[6, 2, 3, 3, 3], f32>) -> !relax.tensor<[n, 6, 2, 3, (m + 1) floordiv 2], f32> {
  // CHECK: relax.nn.conv3d({{.*}} : !relax.tensor<[n, 6, 2, 3, (m + 1) floordiv 2], f32>
  %0 = relax.nn.conv3d(%x, %y) {strides = [2 : i64], padding = [2 : i64], dilation = [2 : i64], groups = 2 : i64}
  relax.return %0
}

relax.func @nn_conv3d_transpose(%x: !relax.tensor<[n, 2, 4, 5, m], f32>, %y: !relax.tensor<[2, 3, 3, 3, 3], f32>) -> !relax.tensor<[n, 3, 9, 11, m * 2 + 1], f32> {
  // CHECK: relax.nn.conv3d_transpose({{.*}} : !relax.tensor<[n, 3, 9, 11, m * 2 + 1], f32>
  %0 = relax.nn.conv3d_transpose(%x, %y) {strides = [2 : i64]}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}must have 2 channels for weight
relax.func @f(%x: !relax.tensor<[1, 3, 8], f32>, %y: !relax.tensor<[4, 2, 3], f32>) -> !relax.tensor<[1, 3, 8], f32> {
  %0 = relax.nn.conv1d(%x, %y)
  relax.return %x
}
