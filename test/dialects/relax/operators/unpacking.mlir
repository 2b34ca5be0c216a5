// RUN: %opt | filecheck %s

relax.func @unpack(%x: !relax.tensor<[n, 3], ui8>) -> !relax.tensor<[n, 5], i32> {
  // CHECK: relax.unpack_bits({{.*}} : !relax.tensor<[n, 5], i32>
  %0 = relax.unpack_bits(%x) {bits = 4, length = 5, signed = true}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}has too few bytes on axis 0 for that length
relax.func @f(%x: !relax.tensor<[3], ui8>) -> !relax.tensor<[3], ui8> {
  %0 = relax.unpack_bits(%x) {bits = 4, length = 7}
  relax.return %x
}

// -----

// CHECK: error: {{.*}}bits must be 1, 2, 4 or 8, not 3
relax.func @f(%x: !relax.tensor<[3], ui8>) -> !relax.tensor<[3], ui8> {
  %0 = relax.unpack_bits(%x) {bits = 3, length = 2}
  relax.return %x
}

// -----

relax.func @rounded(%x: !relax.tensor<[n, 32], f32>) -> !relax.tensor<[n, 32], f32> {
  // CHECK: relax.round_in_blocks({{.*}} : !relax.tensor<[n, 32], f32>
  %0 = relax.round_in_blocks(%x) {block_size = 16}
  relax.return %0
}

// -----

// CHECK: error: {{.*}}does not end in whole blocks of 32
relax.func @f(%x: !relax.tensor<[40], f32>) -> !relax.tensor<[40], f32> {
  %0 = relax.round_in_blocks(%x)
  relax.return %x
}
