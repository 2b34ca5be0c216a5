// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @nn_max_pool1d(%x: !relax.tensor<[n, 2, m], f32>) -> !relax.tensor<[n, 2, (m + 1) floordiv 2], f32> {
  // CHECK: relax.nn.max_pool1d({{.*}} : !relax.tensor<[n, 2, (m + 1) floordiv 2], f32>
  %0 = relax.nn.max_pool1d(%x) {pool_size = [3 : i64], strides = [2 : i64], padding = [1 : i64]}
  relax.return %0
}

relax.func @nn_avg_pool1d(%x: !relax.tensor<[n, 2, m], f32>) -> !relax.tensor<[n, 2, (m + 1) floordiv 2], f32> {
  // CHECK: relax.nn.avg_pool1d({{.*}} : !relax.tensor<[n, 2, (m + 1) floordiv 2], f32>
  %0 = relax.nn.avg_pool1d(%x) {pool_size = [3 : i64], strides = [2 : i64], padding = [1 : i64], count_include_pad = false}
  relax.return %0
}

relax.func @nn_adaptive_avg_pool1d(%x: !relax.tensor<[n, 2, m], f32>) -> !relax.tensor<[n, 2, 3], f32> {
  // CHECK: relax.nn.adaptive_avg_pool1d({{.*}} : !relax.tensor<[n, 2, 3], f32>
  %0 = relax.nn.adaptive_avg_pool1d(%x) {output_size = [3 : i64]}
  relax.return %0
}

relax.func @nn_max_pool2d(%x: !relax.tensor<[n, 2, 6, m], f32>) -> !relax.tensor<[n, 2, 3, (m + 1) floordiv 2], f32> {
  // CHECK: relax.nn.max_pool2d({{.*}} : !relax.tensor<[n, 2, 3, (m + 1) floordiv 2], f32>
  %0 = relax.nn.max_pool2d(%x) {pool_size = [3 : i64], strides = [2 : i64], padding = [1 : i64]}
  relax.return %0
}

relax.func @nn_avg_pool2d(%x: !relax.tensor<[n, 2, 6, m], f32>) -> !relax.tensor<[n, 2, 3, (m + 1) floordiv 2], f32> {
  // CHECK: relax.nn.avg_pool2d({{.*}} : !relax.tensor<[n, 2, 3, (m + 1) floordiv 2], f32>
  %0 = relax.nn.avg_pool2d(%x) {pool_size = [3 : i64], strides = [2 : i64], padding = [1 : i64]}
  relax.return %0
}

relax.func @nn_adaptive_avg_pool2d(%x: !relax.tensor<[n, 2, 6, m], f32>) -> !relax.tensor<[n, 2, 3, 3], f32> {
  // CHECK: relax.nn.adaptive_avg_pool2d({{.*}} : !relax.tensor<[n, 2, 3, 3], f32>
  %0 = relax.nn.adaptive_avg_pool2d(%x) {output_size = [3 : i64]}
  relax.return %0
}

relax.func @nn_max_pool3d(%x: !relax.tensor<[n, 2, 4, 5, m], f32>) -> !relax.tensor<[n, 2, 2, 3, (m + 1) floordiv 2], f32> {
  // CHECK: relax.nn.max_pool3d({{.*}} : !relax.tensor<[n, 2, 2, 3, (m + 1) floordiv 2], f32>
  %0 = relax.nn.max_pool3d(%x) {pool_size = [3 : i64], strides = [2 : i64], padding = [1 : i64]}
  relax.return %0
}

relax.func @nn_avg_pool3d(%x: !relax.tensor<[n, 2, 4, 5, m], f32>) -> !relax.tensor<[n, 2, 2, 3, (m + 1) floordiv 2], f32> {
  // CHECK: relax.nn.avg_pool3d({{.*}} : !relax.tensor<[n, 2, 2, 3, (m + 1) floordiv 2], f32>
  %0 = relax.nn.avg_pool3d(%x) {pool_size = [3 : i64], strides = [2 : i64], padding = [1 : i64], count_include_pad = false}
  relax.return %0
}

relax.func @nn_adaptive_avg_pool3d(%x: !relax.tensor<[n, 2, 4, 5, m], f32>) -> !relax.tensor<[n, 2, 3, 3, 3], f32> {
  // CHECK: relax.nn.adaptive_avg_pool3d({{.*}} : !relax.tensor<[n, 2, 3, 3, 3], f32>
  %0 = relax.nn.adaptive_avg_pool3d(%x) {output_size = [3 : i64]}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}strides must be at least 1
relax.func @f(%x: !relax.tensor<[1, 3, 8], f32>) -> !relax.tensor<[1, 3, 8], f32> {
  %0 = relax.nn.max_pool1d(%x) {strides = [0]}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}layout must be an order of 'NCW'
relax.func @f(%x: !relax.tensor<[1, 3, 8], f32>) -> !relax.tensor<[1, 3, 8], f32> {
  %0 = relax.nn.avg_pool1d(%x) {layout = "NCHW"}
  relax.return %x
}
