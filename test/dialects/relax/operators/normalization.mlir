// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @nn_softmax(%x: !relax.tensor<[n, m, 3], f32>) -> !relax.tensor<[n, m, 3], f32> {
  // CHECK: relax.nn.softmax({{.*}} : !relax.tensor<[n, m, 3], f32>
  %0 = relax.nn.softmax(%x) {axis = 1 : i64}
  relax.return %0
}

relax.func @nn_log_softmax(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32> {
  // CHECK: relax.nn.log_softmax({{.*}} : !relax.tensor<[n, m], f32>
  %0 = relax.nn.log_softmax(%x)
  relax.return %0
}

relax.func @nn_layer_norm(%x: !relax.tensor<[n, m], f32>, %y: !relax.tensor<[m], f32>, %z: !relax.tensor<[m], f32>) -> !relax.tensor<[n, m], f32> {
  // CHECK: relax.nn.layer_norm({{.*}} : !relax.tensor<[n, m], f32>
  %0 = relax.nn.layer_norm(%x, %y, %z) {axes = [-1 : i64]}
  relax.return %0
}

relax.func @nn_instance_norm(%x: !relax.tensor<[n, m, 3], f32>, %y: !relax.tensor<[3], f32>, %z: !relax.tensor<[3], f32>) -> !relax.tensor<[n, m, 3], f32> {
  // CHECK: relax.nn.instance_norm({{.*}} : !relax.tensor<[n, m, 3], f32>
  %0 = relax.nn.instance_norm(%x, %y, %z) {channel_axis = 2 : i64, axes = [1 : i64]}
  relax.return %0
}

relax.func @nn_group_norm(%x: !relax.tensor<[n, m, 6], f32>, %y: !relax.tensor<[6], f32>, %z: !relax.tensor<[6], f32>) -> !relax.tensor<[n, m, 6], f32> {
  // CHECK: relax.nn.group_norm({{.*}} : !relax.tensor<[n, m, 6], f32>
  %0 = relax.nn.group_norm(%x, %y, %z) {num_groups = 2 : i64, channel_axis = 2 : i64, axes = [1 : i64]}
  relax.return %0
}

relax.func @nn_batch_norm(%x: !relax.tensor<[n, 3], f32>, %y: !relax.tensor<[3], f32>, %z: !relax.tensor<[3], f32>, %u: !relax.tensor<[3], f32>, %v: !relax.tensor<[3], f32>) -> !relax.tuple<!relax.tensor<[n, 3], f32>, !relax.tensor<[3], f32>, !relax.tensor<[3], f32>> {
  // CHECK: relax.nn.batch_norm({{.*}} : !relax.tuple<!relax.tensor<[n, 3], f32>, !relax.tensor<[3], f32>, !relax.tensor<[3], f32>>
  %0 = relax.nn.batch_norm(%x, %y, %z, %u, %v) {axis = 1 : i64}
  relax.return %0
}

relax.func @nn_rms_norm(%x: !relax.tensor<[n, m], f32>, %y: !relax.tensor<[m], f32>) -> !relax.tensor<[n, m], f32> {
  // CHECK: relax.nn.rms_norm({{.*}} : !relax.tensor<[n, m], f32>
  %0 = relax.nn.rms_norm(%x, %y)
  relax.return %0
}

// -----

// CHECK: error: {{.*}}gamma, of shape (2), must have shape (3)
relax.func @f(%x: !relax.tensor<[2, 3], f32>, %y: !relax.tensor<[2], f32>) -> !relax.tensor<[2, 3], f32> {
  %0 = relax.nn.layer_norm(%x, %y, %y) {axes = [1]}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}has no axis 1
relax.func @f(%x: !relax.tensor<[3], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.nn.softmax(%x) {axis = 1}
  relax.return %x
}
