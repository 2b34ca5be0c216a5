// RUN: %opt -p flatten-buffer | filecheck %s

// CHECK-LABEL: @parameter_and_temporary
// CHECK:       %A_flat = tirx.reshape %A[%n * 6]
// CHECK:       tirx.alloc [%n * 6] : memref<?xf32, "local">
// CHECK:       tirx.load %A_flat[%i * 6 + %j]
// CHECK:       tirx.store %x, %{{T.*}}[%n * %j + %i]
// CHECK:       tirx.store %y, %S_flat[0]
func.func @parameter_and_temporary(%n: index, %A: memref<?x6xf32>, %S: memref<f32>) {
  tirx.assume_shape %A[%n, 6]
  %T = tirx.alloc [6, %n] : memref<6x?xf32, "local">
  tirx.for %i < %n { tirx.for %j < 6 {
    %x = tirx.load %A[%i, %j]
    tirx.store %x, %T[%j, %i]
    %y = tirx.load %T[0, %i]
    tirx.store %y, %S[]
  }}
  return
}

// -----

// CHECK: error: {{.*}} flatten-buffer cannot handle tirx.view; run lower-match-buffer first
func.func @view(%A: memref<4x4xf32>) {
  %row = tirx.view %A[1, 0] sizes [4] : memref<4xf32>
  return
}

// -----

// CHECK: error: {{.*}} buffer_dim_align is a list of [axis, factor above 0, offset]
func.func @main(%A: memref<1xf32>) {
  %T = tirx.alloc : memref<2x2xf32> attributes {buffer_dim_align = [[0, 0, 1]]}
  %a = tirx.load %A[0]
  tirx.store %a, %T[1, 1]
  return
}
