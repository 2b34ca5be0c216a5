// xDSL's own pass runs the canonicalizers of our ops.
// RUN: %opt -p canonicalize | filecheck %s

// CHECK-LABEL: @indices
// CHECK-NEXT:  tirx.for %i < 4 {
// CHECK-NEXT:  %x = tirx.load %A[%i * 2 + 1]
// CHECK-NEXT:  %square = tirx.index %i * %i
// CHECK-NEXT:  tirx.store %x, %B[%square]
// CHECK-NEXT:  tirx.store %x, %B[%i + 10]
func.func @indices(%A: memref<8xf32>, %B: memref<16xf32>) {
  %four = arith.constant 4 : index
  tirx.for %i < %four {
    %same = tirx.index %i
    %twice = tirx.index %same * 2
    %x = tirx.load %A[%twice + 1]
    %square = tirx.index %i * %same
    tirx.store %x, %B[%square]
    tirx.store %x, %B[%same + 10]
  }
  return
}

// -----

// CHECK-LABEL: @loops
// CHECK-NEXT:  %x = tirx.load %A[3]
// CHECK-NEXT:  tirx.store %x, %A[0]
// CHECK-NEXT:  tirx.for thread_binding "blockIdx.x" %b < 1 {
// CHECK:       tirx.for %k < 1 attributes {async_scope = 1
func.func @loops(%A: memref<8xf32>) {
  tirx.for %i from 3 < 5 step 2 {
    %x = tirx.load %A[%i]
    tirx.for %j < %i - 3 {
      tirx.store %x, %A[7]
    }
    tirx.store %x, %A[%i - 3]
  }
  tirx.for thread_binding "blockIdx.x" %b < 1 {
    tirx.for %k < 1 attributes {async_scope = 1} {
      %y = tirx.load %A[1]
      tirx.store %y, %A[2]
    }
  }
  return
}

// -----

// CHECK-LABEL: @conditions
// CHECK-NEXT:  %a = tirx.load %A[1]
// CHECK-NEXT:  stir.block "kept" where 1 <= %n {
// CHECK-NEXT:  tirx.store %a, %A[0]
// CHECK-NEXT:  }
// CHECK-NEXT:  tirx.check_index 0 < %n
// CHECK-NEXT:  func.return
func.func @conditions(%n: index, %A: memref<8xf32>) {
  %two = arith.constant 2 : index
  %yes = tirx.test %two < 3
  %no = tirx.test %two < 1 and 0 < %n
  tirx.assert %yes, "two is small"
  tirx.check_index %two < 8, "A"
  %x = tirx.if %no -> f32 {
    %b = tirx.load %A[2]
    tirx.yield %b
  } else {
    %a = tirx.load %A[1]
    tirx.yield %a
  }
  stir.block "kept" where %two < 3 and 0 < %n {
    tirx.store %x, %A[0]
  }
  stir.block "never" where %two < 2 {
    tirx.store %x, %A[5]
  }
  tirx.check_index %two - 2 < %n, "A"
  return
}

// -----

// CHECK-LABEL: @vectors
// CHECK-NEXT:  %v = tirx.load %A[lane] : vector<4xf32>
// CHECK-NEXT:  %[[ZERO:.*]] = arith.constant 0.0
// CHECK-NEXT:  %[[ZEROS:.*]] = tirx.broadcast %[[ZERO]]
// CHECK-NEXT:  tirx.store %v, %B[lane]{{$}}
// CHECK-NEXT:  tirx.store %[[ZEROS]], %B[lane + 4]{{$}}
// CHECK-NEXT:  func.return
func.func @vectors(%A: memref<8xf32>, %B: memref<8xf32>) {
  %all = tirx.test true : vector<4xi1>
  %none = tirx.test false : vector<4xi1>
  %v = tirx.load %A[lane] mask %all : vector<4xf32>
  %zeros = tirx.load %A[lane + 100] mask %none : vector<4xf32>
  %first = tirx.shuffle %zeros, %v [4, 5, 6, 7]
  %second = tirx.lanewise "arith.select"(%none, %v, %zeros) : vector<4xf32>
  tirx.store %first, %B[lane] mask %all
  tirx.store %second, %B[lane + 4]
  tirx.store %v, %A[lane + 4] mask %none
  return
}
