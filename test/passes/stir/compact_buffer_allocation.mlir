// RUN: %opt -p compact-buffer-allocation | filecheck %s --check-prefixes CHECK,STRICT
// RUN: %opt -p 'compact-buffer-allocation{is_strict=false}' | filecheck %s --check-prefixes CHECK,LOOSE

// CHECK-LABEL: @ragged_window
// CHECK:       tirx.alloc : memref<8xf32>
// CHECK:       tirx.store %x, %{{T.*}}[%j]
func.func @ragged_window(%n: index, %A: memref<?xf32>) {
  tirx.assume_shape %A[%n]
  tirx.for %i < (%n + 7) floordiv 8 {
    %T = tirx.alloc [%n] : memref<?xf32>
    tirx.for %j < 8 {
      %in = tirx.test %i * 8 + %j < %n
      tirx.if %in {
        %x = tirx.load %A[%i * 8 + %j]
        tirx.store %x, %T[%i * 8 + %j]
        %y = tirx.load %T[%i * 8]
        tirx.store %y, %A[%i * 8 + %j]
      }
    }
  }
  return
}

// -----

// An axis that is indexed by data keeps its size.
// CHECK-LABEL: @data_dependent
// CHECK:       tirx.alloc : memref<1x16xi64>
func.func @data_dependent(%A: memref<4x4xi64>) {
  tirx.for %i < 4 {
    %T = tirx.alloc : memref<4x16xi64>
    tirx.for %j < 4 {
      %x = tirx.load %A[%i, %j]
      %k = arith.index_cast %x : i64 to index
      tirx.store %x, %T[%i, %k]
    }
  }
  return
}

// -----

// The window may be larger than the buffer, as far as the compiler knows.
// CHECK-LABEL: @symbolic_window
// STRICT:      tirx.alloc : memref<64xf32>
// LOOSE:       tirx.alloc [%n] : memref<?xf32>
func.func @symbolic_window(%n: index) {
  %one = arith.constant 1.0 : f32
  %T = tirx.alloc : memref<64xf32>
  tirx.for %i < %n { tirx.store %one, %T[%i] }
  return
}

// -----

// A generous loop bound is no reason to allocate more than was asked for.
// CHECK-LABEL: @generous_bound
// CHECK:       tirx.alloc [%n] : memref<?xf32>
func.func @generous_bound(%n: index) {
  %one = arith.constant 1.0 : f32
  %T = tirx.alloc [%n] : memref<?xf32>
  tirx.for %i < 4 {
    %in = tirx.test %i * 1000000000000 < %n
    tirx.if %in { tirx.store %one, %T[%i * 1000000000000] }
  }
  return
}
