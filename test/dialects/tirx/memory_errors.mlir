// RUN: %opt | filecheck %s

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: a buffer of this type needs its extents
  %T = tirx.alloc : memref<?xf32>
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: expected a memref, found f32
  %T = tirx.alloc : f32
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.alloc: a buffer cannot hold elements of type i4
  %T = tirx.alloc : memref<4xi4>
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.alloc: a buffer is contiguous and row-major, so its type has no layout
  %T = tirx.alloc : memref<4xf32, strided<[2]>>
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.alloc: 1 extents are given for memref<4x4xf32>
  %T = tirx.alloc [4] : memref<4x4xf32>
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.alloc: an extent differs from the size 4
  %T = tirx.alloc [5] : memref<4xf32>
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.alloc: the buffer is larger than any address space
  %T = tirx.alloc : memref<4294967296x4294967296xf32>
  return
}

// -----

func.func @main(%n: index, %D: memref<?xf32>) {
  %m = tirx.index %n + 1
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.assume_shape: the buffer and its sizes must be arguments of the function
  tirx.assume_shape %D[%m]
  return
}

// -----

func.func @main(%n: index, %D: memref<?xf32>) {
  tirx.for %i < 4 {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.assume_shape: 'tirx.assume_shape' expects parent op 'func.func'
    tirx.assume_shape %D[%n]
  }
  return
}

// -----

func.func @main(%A: memref<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.view: a view cannot have more axes than its source
  %V = tirx.view %A[0, 0] sizes [1, 1, 1] : memref<1x1x1xf32>
  return
}

// -----

func.func @main(%A: memref<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.view: expected 3 index expressions, found 2
  %V = tirx.view %A[0] sizes [4] : memref<4xf32>
  return
}

// -----

func.func @main(%A: memref<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.view: the result must have the element type of its source
  %V = tirx.view %A[0, 0] sizes [4] : memref<4xi32>
  return
}

// -----

func.func @main(%A: memref<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.reshape: the new shape must have as many elements as the source
  %R = tirx.reshape %A[33] : memref<33xf32>
  return
}

// -----

func.func @main(%n: index, %D: memref<?xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.reshape: a buffer of type memref<?xf32> needs a tirx.assume_shape
  %R = tirx.reshape %D[4] : memref<4xf32>
  return
}

// -----

func.func @main(%A: memref<4x8xf32>) {
  %V = tirx.view %A[0, 0] sizes [2, 2] : memref<2x2xf32>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.reshape: a view is not contiguous
  %R = tirx.reshape %V[4] : memref<4xf32>
  return
}

// -----

func.func @main(%A: memref<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.load: A has 2 axes, but 1 indices are given
  %x = tirx.load %A[0]
  return
}

// -----

func.func @main(%A: memref<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.load: A holds f32, not f64
  %x = tirx.load %A[0, 0] : f64
  return
}

// -----

func.func @main(%A: memref<4x8xf32>, %m: vector<2xi1>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.load: a mask is a vector of i1 with the length of the accessed vector
  %x = tirx.load %A[0, lane] mask %m : vector<4xf32>
  return
}

// -----

func.func @main(%A: memref<4x8xf32>, %x: i32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.store: A holds f32, not i32
  tirx.store %x, %A[0, 0]
  return
}

// -----

func.func @main(%x: f32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: expected a memref, found f32
  tirx.store %x, %x[0]
  return
}

// -----

func.func @main(%A: memref<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.prefetch: expected 2 index expressions, found 1
  tirx.prefetch %A[0]
  return
}
