// RUN: %opt -t tvmscript | filecheck %s

func.func @main(%c: i1, %x: f32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: xtir does not know arith.maxnumf, and it has no expansion
  %y = arith.maxnumf %x, %x : f32
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: the type i4 is not supported
  %y = arith.constant 1 : i4
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: a constant must be a scalar; use tirx.broadcast for a vector
  %y = arith.constant dense<1> : vector<4xi32>
  return
}

// -----

func.func @main(%a: i32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: 20 is not a predicate of arith.cmpi
  %r = "arith.cmpi"(%a, %a) <{predicate = 20}> : (i32, i32) -> i1
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: this cast may only take the sign off an unsigned parameter
  %y = builtin.unrealized_conversion_cast %x : f32 to i32
  return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: parameter D of main: a buffer of type memref<?xf32> needs a tirx.assume_shape
func.func @main(%D: memref<?xf32>) {
  return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: parameter v of main: the type vector<4xf32> is not supported
func.func @main(%v: vector<4xf32>) {
  return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: function main must have a body of one block and return nothing
func.func @main(%x: f32) -> f32 {
  return %x : f32
}
