// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @full(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[2, n], i8> {
  %0 = relax.constant <[], i8, [3]>
  // CHECK: relax.full({{.*}} : !relax.tensor<[2, n], i8>
  %1 = relax.full(%0) {shape = [2 : i64, !relax.size<n>], dtype = "int8"}
  relax.return %1
}

relax.func @full_like(%x: !relax.tensor<[n, 2], i32>, %y: !relax.tensor<[], f32>) -> !relax.tensor<[n, 2], i32> {
  // CHECK: relax.full_like({{.*}} : !relax.tensor<[n, 2], i32>
  %0 = relax.full_like(%x, %y)
  relax.return %0
}

relax.func @zeros(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], i1> {
  %0 = relax.sizes : !relax.shape<[n]>
  // CHECK: relax.zeros({{.*}} : !relax.tensor<[n], i1>
  %1 = relax.zeros() {shape = [!relax.size<n>], dtype = "bool"}
  relax.return %1
}

relax.func @zeros_like(%x: !relax.tensor<[n, 2], f32>) -> !relax.tensor<[n, 2], f32> {
  // CHECK: relax.zeros_like({{.*}} : !relax.tensor<[n, 2], f32>
  %0 = relax.zeros_like(%x)
  relax.return %0
}

relax.func @ones(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f64> {
  // CHECK: relax.ones({{.*}} : !relax.tensor<[n], f64>
  %0 = relax.ones() {shape = [!relax.size<n>], dtype = "float64"}
  relax.return %0
}

relax.func @ones_like(%x: !relax.tensor<[n, 2], f32>) -> !relax.tensor<[n, 2], i8> {
  // CHECK: relax.ones_like({{.*}} : !relax.tensor<[n, 2], i8>
  %0 = relax.ones_like(%x) {dtype = "int8"}
  relax.return %0
}

relax.func @arange(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[(n * 2 + 1) floordiv 3], i64> {
  // CHECK: relax.arange({{.*}} : !relax.tensor<[(n * 2 + 1) floordiv 3], i64>
  %0 = relax.arange() {start = !relax.size<n * 2>, end = 1 : i64, step = -3 : i64}
  relax.return %0
}

relax.func @eye(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32> {
  // CHECK: relax.eye({{.*}} : !relax.tensor<[n, m], f32>
  %0 = relax.eye() {n = !relax.size<n>, m = !relax.size<m>, k = 1 : i64}
  relax.return %0
}

relax.func @shape_to_tensor(%x: !relax.tensor<[n, 3, m], f32>) -> !relax.tensor<[3], i64> {
  %0 = relax.sizes : !relax.shape<[n, 3, m]>
  // CHECK: relax.shape_to_tensor({{.*}} : !relax.tensor<[3], i64>
  %1 = relax.shape_to_tensor() {expr = [!relax.size<n>, 3 : i64, !relax.size<m>]}
  relax.return %1
}

// -----

// CHECK: error: {{.*}}step must be a constant other than zero
relax.func @f(%x: !relax.tensor<[3], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.arange() {start = 0, end = 4, step = 0}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}must have 0 axes
relax.func @f(%x: !relax.tensor<[3], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.full(%x) {shape = [2]}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}negative extent
relax.func @f(%x: !relax.tensor<[3], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.zeros() {shape = [-2], dtype = "int8"}
  relax.return %x
}
