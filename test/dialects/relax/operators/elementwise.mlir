// RUN: %opt | filecheck %s

// The type of each result is left out, and inferred.

relax.func @acos(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.acos({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.acos(%x)
  relax.return %0
}

relax.func @acosh(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  // CHECK: relax.acosh({{.*}} : !relax.tensor<[n], f32>
  %0 = relax.acosh(%x)
  relax.return %0
}

relax.func @asin(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.asin({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.asin(%x)
  relax.return %0
}

relax.func @asinh(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.asinh({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.asinh(%x)
  relax.return %0
}

relax.func @atan(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.atan({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.atan(%x)
  relax.return %0
}

relax.func @atanh(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.atanh({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.atanh(%x)
  relax.return %0
}

relax.func @cos(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.cos({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.cos(%x)
  relax.return %0
}

relax.func @cosh(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.cosh({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.cosh(%x)
  relax.return %0
}

relax.func @erf(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.erf({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.erf(%x)
  relax.return %0
}

relax.func @exp(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.exp({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.exp(%x)
  relax.return %0
}

relax.func @log(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.log({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.log(%x)
  relax.return %0
}

relax.func @rsqrt(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  // CHECK: relax.rsqrt({{.*}} : !relax.tensor<[n], f32>
  %0 = relax.rsqrt(%x)
  relax.return %0
}

relax.func @sigmoid(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  // CHECK: relax.sigmoid({{.*}} : !relax.tensor<[n], f32>
  %0 = relax.sigmoid(%x)
  relax.return %0
}

relax.func @sin(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.sin({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.sin(%x)
  relax.return %0
}

relax.func @sinh(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.sinh({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.sinh(%x)
  relax.return %0
}

relax.func @sqrt(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.sqrt({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.sqrt(%x)
  relax.return %0
}

relax.func @tan(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.tan({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.tan(%x)
  relax.return %0
}

relax.func @tanh(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.tanh({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.tanh(%x)
  relax.return %0
}

relax.func @abs(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.abs({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.abs(%x)
  relax.return %0
}

relax.func @ceil(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.ceil({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.ceil(%x)
  relax.return %0
}

relax.func @floor(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.floor({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.floor(%x)
  relax.return %0
}

relax.func @round(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.round({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.round(%x)
  relax.return %0
}

relax.func @trunc(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.trunc({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.trunc(%x)
  relax.return %0
}

relax.func @negative(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.negative({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.negative(%x)
  relax.return %0
}

relax.func @isnan(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], i1> {
  // CHECK: relax.isnan({{.*}} : !relax.tensor<[n, 19], i1>
  %0 = relax.isnan(%x)
  relax.return %0
}

relax.func @isinf(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], i1> {
  // CHECK: relax.isinf({{.*}} : !relax.tensor<[n, 19], i1>
  %0 = relax.isinf(%x)
  relax.return %0
}

relax.func @isfinite(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], i1> {
  // CHECK: relax.isfinite({{.*}} : !relax.tensor<[n, 19], i1>
  %0 = relax.isfinite(%x)
  relax.return %0
}

relax.func @square(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.square({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.square(%x)
  relax.return %0
}

relax.func @sign(%x: !relax.tensor<[n, 19], f32>) -> !relax.tensor<[n, 19], f32> {
  // CHECK: relax.sign({{.*}} : !relax.tensor<[n, 19], f32>
  %0 = relax.sign(%x)
  relax.return %0
}

relax.func @bitwise_not(%x: !relax.tensor<[n], i32>) -> !relax.tensor<[n], i32> {
  // CHECK: relax.bitwise_not({{.*}} : !relax.tensor<[n], i32>
  %0 = relax.bitwise_not(%x)
  relax.return %0
}

relax.func @logical_not(%x: !relax.tensor<[n], i1>) -> !relax.tensor<[n], i1> {
  // CHECK: relax.logical_not({{.*}} : !relax.tensor<[n], i1>
  %0 = relax.logical_not(%x)
  relax.return %0
}

relax.func @nn_relu(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  // CHECK: relax.nn.relu({{.*}} : !relax.tensor<[n], f32>
  %0 = relax.nn.relu(%x)
  relax.return %0
}

relax.func @nn_relu6(%x: !relax.tensor<[n, m], i32>) -> !relax.tensor<[n, m], i32> {
  // CHECK: relax.nn.relu6({{.*}} : !relax.tensor<[n, m], i32>
  %0 = relax.nn.relu6(%x)
  relax.return %0
}

relax.func @nn_silu(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  // CHECK: relax.nn.silu({{.*}} : !relax.tensor<[n], f32>
  %0 = relax.nn.silu(%x)
  relax.return %0
}

relax.func @nn_gelu(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  // CHECK: relax.nn.gelu({{.*}} : !relax.tensor<[n], f32>
  %0 = relax.nn.gelu(%x)
  relax.return %0
}

relax.func @nn_gelu_tanh(%x: !relax.tensor<[n], f64>) -> !relax.tensor<[n], f64> {
  // CHECK: relax.nn.gelu_tanh({{.*}} : !relax.tensor<[n], f64>
  %0 = relax.nn.gelu_tanh(%x)
  relax.return %0
}

relax.func @nn_selu(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  // CHECK: relax.nn.selu({{.*}} : !relax.tensor<[n], f32>
  %0 = relax.nn.selu(%x)
  relax.return %0
}

relax.func @add(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], f32> {
  // CHECK: relax.add({{.*}} : !relax.tensor<[n, 3, m], f32>
  %0 = relax.add(%x, %y)
  relax.return %0
}

relax.func @subtract(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], f32> {
  // CHECK: relax.subtract({{.*}} : !relax.tensor<[n, 3, m], f32>
  %0 = relax.subtract(%x, %y)
  relax.return %0
}

relax.func @multiply(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], f32> {
  // CHECK: relax.multiply({{.*}} : !relax.tensor<[n, 3, m], f32>
  %0 = relax.multiply(%x, %y)
  relax.return %0
}

relax.func @divide(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], f32> {
  // CHECK: relax.divide({{.*}} : !relax.tensor<[n, 3, m], f32>
  %0 = relax.divide(%x, %y)
  relax.return %0
}

relax.func @mod(%x: !relax.tensor<[n, m], i32>, %y: !relax.tensor<[m], i32>) -> !relax.tensor<[n, m], i32> {
  // CHECK: relax.mod({{.*}} : !relax.tensor<[n, m], i32>
  %0 = relax.mod(%x, %y)
  relax.return %0
}

relax.func @minimum(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], f32> {
  // CHECK: relax.minimum({{.*}} : !relax.tensor<[n, 3, m], f32>
  %0 = relax.minimum(%x, %y)
  relax.return %0
}

relax.func @maximum(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], f32> {
  // CHECK: relax.maximum({{.*}} : !relax.tensor<[n, 3, m], f32>
  %0 = relax.maximum(%x, %y)
  relax.return %0
}

relax.func @atan2(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], f32> {
  // CHECK: relax.atan2({{.*}} : !relax.tensor<[n, 3, m], f32>
  %0 = relax.atan2(%x, %y)
  relax.return %0
}

relax.func @log_add_exp(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  // CHECK: relax.log_add_exp({{.*}} : !relax.tensor<[n], f32>
  %0 = relax.log_add_exp(%x, %y)
  relax.return %0
}

relax.func @left_shift(%x: !relax.tensor<[n, 3], ui8>, %y: !relax.tensor<[3], ui8>) -> !relax.tensor<[n, 3], ui8> {
  // CHECK: relax.left_shift({{.*}} : !relax.tensor<[n, 3], ui8>
  %0 = relax.left_shift(%x, %y)
  relax.return %0
}

relax.func @right_shift(%x: !relax.tensor<[n, 3], ui8>, %y: !relax.tensor<[3], ui8>) -> !relax.tensor<[n, 3], ui8> {
  // CHECK: relax.right_shift({{.*}} : !relax.tensor<[n, 3], ui8>
  %0 = relax.right_shift(%x, %y)
  relax.return %0
}

relax.func @bitwise_and(%x: !relax.tensor<[n, 3], ui8>, %y: !relax.tensor<[3], ui8>) -> !relax.tensor<[n, 3], ui8> {
  // CHECK: relax.bitwise_and({{.*}} : !relax.tensor<[n, 3], ui8>
  %0 = relax.bitwise_and(%x, %y)
  relax.return %0
}

relax.func @logical_and(%x: !relax.tensor<[n, 3], i1>, %y: !relax.tensor<[3], i1>) -> !relax.tensor<[n, 3], i1> {
  // CHECK: relax.logical_and({{.*}} : !relax.tensor<[n, 3], i1>
  %0 = relax.logical_and(%x, %y)
  relax.return %0
}

relax.func @bitwise_or(%x: !relax.tensor<[n, 3], ui8>, %y: !relax.tensor<[3], ui8>) -> !relax.tensor<[n, 3], ui8> {
  // CHECK: relax.bitwise_or({{.*}} : !relax.tensor<[n, 3], ui8>
  %0 = relax.bitwise_or(%x, %y)
  relax.return %0
}

relax.func @logical_or(%x: !relax.tensor<[n, 3], i1>, %y: !relax.tensor<[3], i1>) -> !relax.tensor<[n, 3], i1> {
  // CHECK: relax.logical_or({{.*}} : !relax.tensor<[n, 3], i1>
  %0 = relax.logical_or(%x, %y)
  relax.return %0
}

relax.func @bitwise_xor(%x: !relax.tensor<[n, 3], ui8>, %y: !relax.tensor<[3], ui8>) -> !relax.tensor<[n, 3], ui8> {
  // CHECK: relax.bitwise_xor({{.*}} : !relax.tensor<[n, 3], ui8>
  %0 = relax.bitwise_xor(%x, %y)
  relax.return %0
}

relax.func @logical_xor(%x: !relax.tensor<[n, 3], i1>, %y: !relax.tensor<[3], i1>) -> !relax.tensor<[n, 3], i1> {
  // CHECK: relax.logical_xor({{.*}} : !relax.tensor<[n, 3], i1>
  %0 = relax.logical_xor(%x, %y)
  relax.return %0
}

relax.func @equal(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], i1> {
  // CHECK: relax.equal({{.*}} : !relax.tensor<[n, 3, m], i1>
  %0 = relax.equal(%x, %y)
  relax.return %0
}

relax.func @not_equal(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], i1> {
  // CHECK: relax.not_equal({{.*}} : !relax.tensor<[n, 3, m], i1>
  %0 = relax.not_equal(%x, %y)
  relax.return %0
}

relax.func @less(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], i1> {
  // CHECK: relax.less({{.*}} : !relax.tensor<[n, 3, m], i1>
  %0 = relax.less(%x, %y)
  relax.return %0
}

relax.func @less_equal(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], i1> {
  // CHECK: relax.less_equal({{.*}} : !relax.tensor<[n, 3, m], i1>
  %0 = relax.less_equal(%x, %y)
  relax.return %0
}

relax.func @greater(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], i1> {
  // CHECK: relax.greater({{.*}} : !relax.tensor<[n, 3, m], i1>
  %0 = relax.greater(%x, %y)
  relax.return %0
}

relax.func @greater_equal(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], i1> {
  // CHECK: relax.greater_equal({{.*}} : !relax.tensor<[n, 3, m], i1>
  %0 = relax.greater_equal(%x, %y)
  relax.return %0
}

relax.func @floor_divide(%x: !relax.tensor<[n, 1, m], f32>, %y: !relax.tensor<[3, m], f32>) -> !relax.tensor<[n, 3, m], f32> {
  // CHECK: relax.floor_divide({{.*}} : !relax.tensor<[n, 3, m], f32>
  %0 = relax.floor_divide(%x, %y)
  relax.return %0
}

relax.func @floor_mod(%x: !relax.tensor<[n, m], i32>, %y: !relax.tensor<[m], i32>) -> !relax.tensor<[n, m], i32> {
  // CHECK: relax.floor_mod({{.*}} : !relax.tensor<[n, m], i32>
  %0 = relax.floor_mod(%x, %y)
  relax.return %0
}

relax.func @power(%x: !relax.tensor<[n, m], f32>, %y: !relax.tensor<[m], f32>) -> !relax.tensor<[n, m], f32> {
  // CHECK: relax.power({{.*}} : !relax.tensor<[n, m], f32>
  %0 = relax.power(%x, %y)
  relax.return %0
}

relax.func @where(%x: !relax.tensor<[n, 1], i1>, %y: !relax.tensor<[m], f32>, %z: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32> {
  // CHECK: relax.where({{.*}} : !relax.tensor<[n, m], f32>
  %0 = relax.where(%x, %y, %z)
  relax.return %0
}

relax.func @ewise_fma(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<[n], f32>, %z: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  // CHECK: relax.ewise_fma({{.*}} : !relax.tensor<[n], f32>
  %0 = relax.ewise_fma(%x, %y, %z)
  relax.return %0
}

relax.func @astype(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], i8> {
  // CHECK: relax.astype({{.*}} : !relax.tensor<[n, m], i8>
  %0 = relax.astype(%x) {dtype = "int8"}
  relax.return %0
}

relax.func @clip(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32> {
  // CHECK: relax.clip({{.*}} : !relax.tensor<[n, m], f32>
  %0 = relax.clip(%x) {min = -1 : i64, max = 5.000000e-01 : f64}
  relax.return %0
}

relax.func @round_within(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], ui8> {
  // CHECK: relax.round_within({{.*}} : !relax.tensor<[n], ui8>
  %0 = relax.round_within(%x) {low = -2 : i64, high = 1 : i64, nan = 0 : i64, offset = 3 : i64, dtype = "uint8"}
  relax.return %0
}

relax.func @nn_leakyrelu(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  // CHECK: relax.nn.leakyrelu({{.*}} : !relax.tensor<[n], f32>
  %0 = relax.nn.leakyrelu(%x) {alpha = 2.000000e-01 : f64}
  relax.return %0
}

relax.func @nn_prelu(%x: !relax.tensor<[n, 3, 2], f32>, %y: !relax.tensor<[3], f32>) -> !relax.tensor<[n, 3, 2], f32> {
  // CHECK: relax.nn.prelu({{.*}} : !relax.tensor<[n, 3, 2], f32>
  %0 = relax.nn.prelu(%x, %y)
  relax.return %0
}

relax.func @nn_softplus(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  // CHECK: relax.nn.softplus({{.*}} : !relax.tensor<[n], f32>
  %0 = relax.nn.softplus(%x) {beta = 2.000000e+00 : f64}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}x1, of shape (3), and x2, of shape (4), do not broadcast
relax.func @f(%x: !relax.tensor<[3], f32>, %y: !relax.tensor<[4], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.add(%x, %y)
  relax.return %x
}

// -----

// CHECK: error: {{.*}}x must hold floats, but is int32
relax.func @f(%x: !relax.tensor<[3], i32>) -> !relax.tensor<[3], i32> {
  %0 = relax.exp(%x)
  relax.return %x
}

// -----

// CHECK: error: {{.*}}1 operands are given for x1, x2
relax.func @f(%x: !relax.tensor<[3], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.add(%x)
  relax.return %x
}

// -----

// CHECK: error: {{.*}}condition must be bool
relax.func @f(%x: !relax.tensor<[3], f32>, %y: !relax.tensor<[3], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.where(%x, %y, %y)
  relax.return %x
}

// -----

// CHECK: error: {{.*}}the option max is missing
relax.func @f(%x: !relax.tensor<[3], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.clip(%x) {min = 0}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}the result must be a float32 tensor of shape (3)
relax.func @f(%x: !relax.tensor<[3], f32>) -> !relax.tensor<[3], f32> {
  %0 = relax.exp(%x) : !relax.tensor<[4], f32>
  relax.return %x
}
