// RUN: %opt | filecheck %s

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.index: the result is index or a vector of it
  %r = tirx.index 1 : i32
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.index: expected 1 index expressions, found 2
  %r = "tirx.index"() <{exprs = #tirx.exprs<[1, 2]>}> : () -> index
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.test: the result is i1 or a vector of it
  %r = tirx.test true : i8
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.sigmoid: the operand and the result must have one floating-point type
  %r = tirx.sigmoid %a : i32
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: {{.*}}f32
  %r = tirx.floormod %x, %x : f32
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: {{.*}}i32
  %r = tirx.fmod %a, %a : i32
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.broadcast: expected a vector of one axis
  %r = tirx.broadcast %x : f32 to vector<2x2xf32>
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.broadcast: the result must be a vector of the operand's type
  %r = tirx.broadcast %x : f32 to vector<2xf64>
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.lanewise: the op must be one of arith.cmpi
  %r = tirx.lanewise "arith.addf"(%v, %v) : vector<4xf32>
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.lanewise: the operands and the result must have one length
  %r = tirx.lanewise "arith.extf"(%v) : vector<2xf64>
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.lanewise: operand
  %r = tirx.lanewise "arith.extsi"(%v) : vector<4xi64>
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.lanewise: {{.*}}predicate
  %r = tirx.lanewise "arith.cmpf"(%v, %v) : vector<4xi1>
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.lanewise: {{.*}}operands
  %r = tirx.lanewise "arith.select"(%v) : vector<4xf32>
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.shuffle: the operands must have one type
  %r = tirx.shuffle %v, %w [0]
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.shuffle: a pick is outside the two operands
  %r = tirx.shuffle %v, %v [8]
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.reduce: the result must have the type of a lane
  %r = tirx.reduce "arith.addf", %v : vector<4xf32> to f64
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.reduce: arith.addi cannot combine lanes of type f32
  %r = tirx.reduce "arith.addi", %v : vector<4xf32> to f32
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.ldexp: expected an i32 exponent for each lane
  %r = tirx.ldexp %v, %a : vector<4xf32>, i32
  return
}
