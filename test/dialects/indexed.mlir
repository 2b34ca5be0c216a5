// RUN: %opt | filecheck %s

func.func @main(%a: i32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.index: an operand of an index expression has type i32, not index
  %r = tirx.index %a + 1
  return
}

// -----

func.func @main(%v: vector<2xindex>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.index: the index operand of type vector<2xindex> has the wrong length
  %r = tirx.index %v : vector<4xindex>
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.index: `lane` has a meaning only in an op on vectors
  %r = tirx.index lane
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.index: d0 has no operand
  %r = "tirx.index"() <{exprs = #tirx.exprs<[d0]>}> : () -> index
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.store: expected at least 2 operands
  "tirx.store"() <{exprs = #tirx.exprs<[]>}> : () -> ()
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: %missing is not defined before this use
  %r = tirx.index %missing
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: expected an index expression
  %r = tirx.index 1 + ]
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: min needs operands
  %r = tirx.index min()
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: an index must fit in 64 bits
  %r = tirx.index 9223372036854775808 + 0
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: Expected '=' or another comparison
  %r = tirx.test 1 , 2
  return
}
