// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @take(%x: !relax.tensor<[n, 3], f32>, %y: !relax.tensor<[m, 2], i64>) -> !relax.tensor<[m, 2, 3], f32> {
  // CHECK: relax.take({{.*}} : !relax.tensor<[m, 2, 3], f32>
  %0 = relax.take(%x, %y) {axis = 0 : i64}
  relax.return %0
}

relax.func @gather_elements(%x: !relax.tensor<[n, m], f32>, %y: !relax.tensor<[n, 2], i64>) -> !relax.tensor<[n, 2], f32> {
  // CHECK: relax.gather_elements({{.*}} : !relax.tensor<[n, 2], f32>
  %0 = relax.gather_elements(%x, %y) {axis = 1 : i64}
  relax.return %0
}

relax.func @gather_nd(%x: !relax.tensor<[n, m, 2], f32>, %y: !relax.tensor<[4, 2], i64>) -> !relax.tensor<[4, 2], f32> {
  // CHECK: relax.gather_nd({{.*}} : !relax.tensor<[4, 2], f32>
  %0 = relax.gather_nd(%x, %y)
  relax.return %0
}

relax.func @grouped_matmul(%x: !relax.tensor<[n, 3], f32>, %y: !relax.tensor<[8, 3, 4], f32>, %z: !relax.tensor<[n, 2], i64>) -> !relax.tensor<[n, 2, 4], f32> {
  // CHECK: relax.grouped_matmul({{.*}} : !relax.tensor<[n, 2, 4], f32>
  %0 = relax.grouped_matmul(%x, %y, %z)
  relax.return %0
}

relax.func @reverse_sequence(%x: !relax.tensor<[n, m], f32>, %y: !relax.tensor<[n], i64>) -> !relax.tensor<[n, m], f32> {
  // CHECK: relax.reverse_sequence({{.*}} : !relax.tensor<[n, m], f32>
  %0 = relax.reverse_sequence(%x, %y)
  relax.return %0
}

relax.func @slice_scatter(%x: !relax.tensor<[6, n], f32>, %y: !relax.tensor<[2, n], f32>) -> !relax.tensor<[6, n], f32> {
  // CHECK: relax.slice_scatter({{.*}} : !relax.tensor<[6, n], f32>
  %0 = relax.slice_scatter(%x, %y) {start = 1, end = -1, step = 2}
  relax.return %0
}

relax.func @one_hot(%x: !relax.tensor<[n], i64>) -> !relax.tensor<[n, 3], f32> {
  // CHECK: relax.one_hot({{.*}} : !relax.tensor<[n, 3], f32>
  %0 = relax.one_hot(%x) {on_value = 1.000000e+00 : f64, off_value = 0.000000e+00 : f64, depth = 3 : i64}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}indices must hold integers
relax.func @f(%x: !relax.tensor<[3], f32>, %y: !relax.tensor<[2], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.take(%x, %y)
  relax.return %x
}

// -----

// CHECK: error: {{.*}}mode must be one of
relax.func @f(%x: !relax.tensor<[3], f32>, %y: !relax.tensor<[2], i64>) -> !relax.tensor<[3], f32> {
  %0 = relax.take(%x, %y) {mode = "near"}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}does not fit data
relax.func @f(%x: !relax.tensor<[3], f32>, %y: !relax.tensor<[2], i64>) -> !relax.tensor<[3], f32> {
  %0 = relax.gather_nd(%x, %y)
  relax.return %x
}

// -----

// CHECK: error: {{.*}}must have shape (2)
relax.func @f(%x: !relax.tensor<[6], f32>, %y: !relax.tensor<[3], f32>) -> !relax.tensor<[6], f32> {
  %0 = relax.slice_scatter(%x, %y) {start = 1, end = -1, step = 2}
  relax.return %x
}
