// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @reshape(%x: !relax.tensor<[n, 6, m], f32>) -> !relax.tensor<[n, m * 3, 2], f32> {
  // CHECK: relax.reshape({{.*}} : !relax.tensor<[n, m * 3, 2], f32>
  %0 = relax.reshape(%x) {shape = [0 : i64, -1 : i64, 2 : i64]}
  relax.return %0
}

relax.func @flatten(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[m * n], f32> {
  // CHECK: relax.flatten({{.*}} : !relax.tensor<[m * n], f32>
  %0 = relax.flatten(%x)
  relax.return %0
}

relax.func @nn_batch_flatten(%x: !relax.tensor<[n, 2, m], f32>) -> !relax.tensor<[n, m * 2], f32> {
  // CHECK: relax.nn.batch_flatten({{.*}} : !relax.tensor<[n, m * 2], f32>
  %0 = relax.nn.batch_flatten(%x)
  relax.return %0
}

relax.func @expand_dims(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[1, n, m, 1], f32> {
  // CHECK: relax.expand_dims({{.*}} : !relax.tensor<[1, n, m, 1], f32>
  %0 = relax.expand_dims(%x) {axis = [0 : i64, -1 : i64]}
  relax.return %0
}

relax.func @squeeze(%x: !relax.tensor<[n, 1, m], f32>) -> !relax.tensor<[n, m], f32> {
  // CHECK: relax.squeeze({{.*}} : !relax.tensor<[n, m], f32>
  %0 = relax.squeeze(%x)
  relax.return %0
}

relax.func @permute_dims(%x: !relax.tensor<[n, 3, m], f32>) -> !relax.tensor<[m, n, 3], f32> {
  // CHECK: relax.permute_dims({{.*}} : !relax.tensor<[m, n, 3], f32>
  %0 = relax.permute_dims(%x) {axes = [2 : i64, 0 : i64, 1 : i64]}
  relax.return %0
}

relax.func @broadcast_to(%x: !relax.tensor<[1, 3], f32>) -> !relax.tensor<[2, 4, 3], f32> {
  // CHECK: relax.broadcast_to({{.*}} : !relax.tensor<[2, 4, 3], f32>
  %0 = relax.broadcast_to(%x) {shape = [2 : i64, 4 : i64, 3 : i64]}
  relax.return %0
}

relax.func @concat(%x: !relax.tensor<[n, 2], f32>, %y: !relax.tensor<[m, 2], f32>, %z: !relax.tensor<[1, 2], f32>) -> !relax.tensor<[m + n + 1, 2], f32> {
  // CHECK: relax.concat({{.*}} : !relax.tensor<[m + n + 1, 2], f32>
  %0 = relax.concat(%x, %y, %z)
  relax.return %0
}

relax.func @stack(%x: !relax.tensor<[n, 2], f32>, %y: !relax.tensor<[n, 2], f32>) -> !relax.tensor<[n, 2, 2], f32> {
  // CHECK: relax.stack({{.*}} : !relax.tensor<[n, 2, 2], f32>
  %0 = relax.stack(%x, %y) {axis = 1 : i64}
  relax.return %0
}

relax.func @tile(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[2, n, m * 3], f32> {
  // CHECK: relax.tile({{.*}} : !relax.tensor<[2, n, m * 3], f32>
  %0 = relax.tile(%x) {repeats = [2 : i64, 1 : i64, 3 : i64]}
  relax.return %0
}

relax.func @repeat(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n * 3, m], f32> {
  // CHECK: relax.repeat({{.*}} : !relax.tensor<[n * 3, m], f32>
  %0 = relax.repeat(%x) {repeats = 3 : i64, axis = 0 : i64}
  relax.return %0
}

relax.func @nn_pad(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n + 3, m + 3], f32> {
  // CHECK: relax.nn.pad({{.*}} : !relax.tensor<[n + 3, m + 3], f32>
  %0 = relax.nn.pad(%x) {pad_width = [1 : i64, 2 : i64, 3 : i64, 0 : i64]}
  relax.return %0
}

relax.func @tril(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32> {
  // CHECK: relax.tril({{.*}} : !relax.tensor<[n, m], f32>
  %0 = relax.tril(%x) {k = 1 : i64}
  relax.return %0
}

relax.func @triu(%x: !relax.tensor<[2, n, m], f32>) -> !relax.tensor<[2, n, m], f32> {
  // CHECK: relax.triu({{.*}} : !relax.tensor<[2, n, m], f32>
  %0 = relax.triu(%x) {k = -1 : i64}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}only one extent can be -1
relax.func @f(%x: !relax.tensor<[n, 3], f32>) -> !relax.tensor<[n, 3], f32> {
  %0 = relax.reshape(%x) {shape = [-1, -1]}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}name one axis twice
relax.func @f(%x: !relax.tensor<[2, 3], f32>) -> !relax.tensor<[2, 3], f32> {
  %0 = relax.permute_dims(%x) {axes = [0, 0]}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}does not have extent 1 on axis 1
relax.func @f(%x: !relax.tensor<[2, 3], f32>) -> !relax.tensor<[2, 3], f32> {
  %0 = relax.squeeze(%x) {axis = [1]}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}needs 2 widths, not 1
relax.func @f(%x: !relax.tensor<[3], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.nn.pad(%x) {pad_width = [1]}
  relax.return %x
}
