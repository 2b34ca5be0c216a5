// RUN: %opt -p unmask-temporaries | filecheck %s

// CHECK-LABEL: @ragged
// CHECK:       %T = tirx.alloc : memref<8xf32>
// CHECK:       tirx.load %A[lane] mask
// CHECK:       "arith.select"
// CHECK-NEXT:  tirx.store %{{[0-9a-z]+}}, %T[lane]{{$}}
// CHECK-NEXT:  tirx.load %T[lane] : vector<8xf32>
// CHECK:       tirx.store %{{.*}}, %B[lane]{{$}}
func.func @ragged(%A: memref<6xf32>, %B: memref<8xf32>) {
  %T = tirx.alloc : memref<6xf32>
  %on = tirx.test lane < 6 : vector<8xi1>
  %x = tirx.load %A[lane] mask %on : vector<8xf32>
  tirx.store %x, %T[lane] mask %on
  %y = tirx.load %T[lane] mask %on : vector<8xf32>
  tirx.store %y, %B[lane]
  return
}

// -----

// Two threads write the halves of one vector.
// CHECK-LABEL: @shared
// CHECK:       tirx.store %x, %T[lane] mask %on
func.func @shared(%A: memref<8xf32>, %B: memref<8xf32>) {
  %T = tirx.alloc : memref<8xf32>
  %x = tirx.load %A[lane] : vector<8xf32>
  tirx.for parallel %i < 2 {
    %on = tirx.test %i * 4 <= lane and lane < %i * 4 + 4 : vector<8xi1>
    tirx.store %x, %T[lane] mask %on
  }
  %y = tirx.load %T[lane] : vector<8xf32>
  tirx.store %y, %B[lane]
  return
}
