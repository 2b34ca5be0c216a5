// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @split(%x: !relax.tensor<[2, m], f32>) -> !relax.tuple<!relax.tensor<[2, min(m, 1)], f32>, !relax.tensor<[2, min(m, 4) - min(m, 1)], f32>, !relax.tensor<[2, m - min(m, 4)], f32>> {
  // CHECK: relax.split({{.*}} : !relax.tuple<!relax.tensor<[2, min(m, 1)], f32>, !relax.tensor<[2, min(m, 4) - min(m, 1)], f32>, !relax.tensor<[2, m - min(m, 4)], f32>>
  %0 = relax.split(%x) {indices_or_sections = [1 : i64, 4 : i64], axis = 1 : i64}
  relax.return %0
}

relax.func @strided_slice(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[max(max(n - 1, 0) - min(n, 1), 0), (min(m - 1, 100) - min(m - 1, 0) + 1) floordiv 2], f32> {
  // CHECK: relax.strided_slice({{.*}} : !relax.tensor<[max(n - 2, 0), min(m floordiv 2, 50)], f32>
  %0 = relax.strided_slice(%x) {axes = [0 : i64, 1 : i64], begin = [1 : i64, 100 : i64], end = [-1 : i64, 0 : i64], strides = [1 : i64, -2 : i64]}
  relax.return %0
}

relax.func @flip(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32> {
  // CHECK: relax.flip({{.*}} : !relax.tensor<[n, m], f32>
  %0 = relax.flip(%x) {axis = 1 : i64}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}there is no option axes; did you mean axis?
relax.func @f(%x: !relax.tensor<[3], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.flip(%x) {axes = 0}
  relax.return %x
}
