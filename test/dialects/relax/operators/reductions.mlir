// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @sum(%x: !relax.tensor<[n, 3, m], f32>) -> !relax.tensor<[3], f32> {
  // CHECK: relax.sum({{.*}} : !relax.tensor<[3], f32>
  %0 = relax.sum(%x) {axis = [0 : i64, 2 : i64]}
  relax.return %0
}

relax.func @prod(%x: !relax.tensor<[n, 3, m], f32>) -> !relax.tensor<[3], f32> {
  // CHECK: relax.prod({{.*}} : !relax.tensor<[3], f32>
  %0 = relax.prod(%x) {axis = [0 : i64, 2 : i64]}
  relax.return %0
}

relax.func @min(%x: !relax.tensor<[n, 3, m], f32>) -> !relax.tensor<[3], f32> {
  // CHECK: relax.min({{.*}} : !relax.tensor<[3], f32>
  %0 = relax.min(%x) {axis = [0 : i64, 2 : i64]}
  relax.return %0
}

relax.func @max(%x: !relax.tensor<[n, 3, m], f32>) -> !relax.tensor<[3], f32> {
  // CHECK: relax.max({{.*}} : !relax.tensor<[3], f32>
  %0 = relax.max(%x) {axis = [0 : i64, 2 : i64]}
  relax.return %0
}

relax.func @mean(%x: !relax.tensor<[n, 3, m], f32>) -> !relax.tensor<[3], f32> {
  // CHECK: relax.mean({{.*}} : !relax.tensor<[3], f32>
  %0 = relax.mean(%x) {axis = [0 : i64, 2 : i64]}
  relax.return %0
}

relax.func @variance(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n], f32> {
  // CHECK: relax.variance({{.*}} : !relax.tensor<[n], f32>
  %0 = relax.variance(%x) {axis = [1 : i64]}
  relax.return %0
}

relax.func @std(%x: !relax.tensor<[n, 3, m], f32>) -> !relax.tensor<[3], f32> {
  // CHECK: relax.std({{.*}} : !relax.tensor<[3], f32>
  %0 = relax.std(%x) {axis = [0 : i64, 2 : i64]}
  relax.return %0
}

relax.func @argmax(%x: !relax.tensor<[n, m], i32>) -> !relax.tensor<[n], i64> {
  // CHECK: relax.argmax({{.*}} : !relax.tensor<[n], i64>
  %0 = relax.argmax(%x) {axis = 1 : i64}
  relax.return %0
}

relax.func @argmin(%x: !relax.tensor<[n, m], i32>) -> !relax.tensor<[n], i64> {
  // CHECK: relax.argmin({{.*}} : !relax.tensor<[n], i64>
  %0 = relax.argmin(%x) {axis = 1 : i64}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}is empty on axis 0
relax.func @f(%x: !relax.tensor<[0], f32>) -> !relax.tensor<[0], f32> {
  %0 = relax.argmax(%x)
  relax.return %x
}

// -----

// CHECK: error: {{.*}}x must hold numbers, but is bool
relax.func @f(%x: !relax.tensor<[3], i1>) -> !relax.tensor<[3], i1> {
  %0 = relax.sum(%x)
  relax.return %x
}
