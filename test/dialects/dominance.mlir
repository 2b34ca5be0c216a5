// RUN: %opt | filecheck %s

func.func @main(%c: i1, %x: f32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: %z does not dominate its use in arith.negf
  %y = arith.negf %z : f32
  %z = arith.negf %x : f32
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: %y does not dominate its use in arith.negf
  %y = arith.negf %y : f32
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  tirx.for %i < 4 {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: %z does not dominate its use in arith.negf
    %y = arith.negf %z : f32
  }
  %z = arith.negf %x : f32
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  %y = tirx.if %c -> f32 {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: %y does not dominate its use in arith.negf
    %z = arith.negf %y : f32
    tirx.yield %z
  } else {
    tirx.yield %x
  }
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: %z does not dominate its use in arith.negf
  %y = arith.negf %z : f32
  tirx.if %c {
    %z = arith.negf %x : f32
  }
  return
}
