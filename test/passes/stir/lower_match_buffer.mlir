// RUN: %opt -p lower-match-buffer | filecheck %s

// CHECK-LABEL: @view_of_a_view
// CHECK-NOT:   tirx.view
// CHECK:       tirx.load %A[%i + 1, %j + 3]
// CHECK:       tirx.store %x, %A[%i, 2]
func.func @view_of_a_view(%A: memref<5x8xf32>) {
  tirx.for %i < 4 {
    %tile = tirx.view %A[%i, 2] sizes [2, 6] : memref<2x6xf32>
    %row = tirx.view %tile[1, 1] sizes [4] : memref<4xf32>
    tirx.for %j < 4 {
      %x = tirx.load %row[%j]
      tirx.store %x, %tile[0, 0]
    }
  }
  return
}
