// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @sliding_windows(%x: !relax.tensor<[n, 9], f32>) -> !relax.tensor<[n, 4, 3], f32> {
  // CHECK: relax.sliding_windows({{.*}} : !relax.tensor<[n, 4, 3], f32>
  %0 = relax.sliding_windows(%x) {length = 3, step = 2}
  relax.return %0
}

relax.func @cosine_window() -> !relax.tensor<[8], f32> {
  // CHECK: relax.cosine_window({{.*}} : !relax.tensor<[8], f32>
  %0 = relax.cosine_window() {window_size = 8, coefficients = [0.5, -0.5]}
  relax.return %0
}

relax.func @hamming_window() -> !relax.tensor<[8], f64> {
  // CHECK: relax.hamming_window({{.*}} : !relax.tensor<[8], f64>
  %0 = relax.hamming_window() {window_size = 8, periodic = true, alpha = 0.54, beta = 0.46, dtype = "float64"}
  relax.return %0
}

relax.func @mel_weight_matrix(%x: !relax.tensor<[], i64>, %y: !relax.tensor<[], f32>, %z: !relax.tensor<[], f32>) -> !relax.tensor<[9, 4], f32> {
  // CHECK: relax.mel_weight_matrix({{.*}} : !relax.tensor<[9, 4], f32>
  %0 = relax.mel_weight_matrix(%x, %y, %z) {bands = 4, dft_length = 16}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}is shorter than a window
relax.func @f(%x: !relax.tensor<[2], f32>) -> !relax.tensor<[2], f32> {
  %0 = relax.sliding_windows(%x) {length = 3, step = 1}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}the step must be at least 1
relax.func @f(%x: !relax.tensor<[4], f32>) -> !relax.tensor<[4], f32> {
  %0 = relax.sliding_windows(%x) {length = 3, step = 0}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}must have 0 axes
relax.func @f(%x: !relax.tensor<[1], i64>, %y: !relax.tensor<[], f32>, %z: !relax.tensor<[], f32>) -> !relax.tensor<[1], i64> {
  %0 = relax.mel_weight_matrix(%x, %y, %z) {bands = 4, dft_length = 16}
  relax.return %x
}
