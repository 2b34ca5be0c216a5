// RUN: %opt | filecheck %s

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.for: the step of a loop must be a positive constant
  tirx.for %i < 4 step -1 {
  }
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.for: expected 3 index expressions, found 2
  "tirx.for"() <{exprs = #tirx.exprs<[0, 4]>, kind = "serial"}> ({
  ^bb0(%i: index):
  }) : () -> ()
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.for: the kind of a loop is one of serial, parallel
  "tirx.for"() <{exprs = #tirx.exprs<[0, 4, 1]>, kind = "fast"}> ({
  ^bb0(%i: index):
  }) : () -> ()
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.for: a thread_binding or launch loop, and no other, names a thread axis
  "tirx.for"() <{exprs = #tirx.exprs<[0, 4, 1]>, kind = "thread_binding"}> ({
  ^bb0(%i: index):
  }) : () -> ()
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.for: the body of a loop takes one argument of type index
  "tirx.for"() <{exprs = #tirx.exprs<[0, 4, 1]>, kind = "serial"}> ({
  ^bb0:
  }) : () -> ()
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.if: each branch must yield what the op returns
  tirx.if %c {
    tirx.yield %x
  }
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.if: each branch must yield what the op returns
  %y = tirx.if %c -> f32 {
    tirx.yield %x
  }
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.if: operand
  tirx.if %x {
  }
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.if: the region takes no arguments
  "tirx.if"(%c) ({
  ^bb0(%i: index):
  }, {
  ^bb1:
  }) : (i1) -> ()
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.while: the condition must yield an i1, and the body nothing
  tirx.while {
    tirx.yield %x
  } do {
  }
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.while: the condition must yield an i1, and the body nothing
  tirx.while {
    tirx.yield %c
  } do {
    tirx.yield %c
  }
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  tirx.for %i < 4 {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.yield: 'tirx.yield' expects parent op to be one of
    tirx.yield %x
  }
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.assert: operand
  "tirx.assert"(%x) <{message = "m"}> : (f32) -> ()
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: tirx.check_index: expected 2 index expressions, found 1
  "tirx.check_index"() <{exprs = #tirx.exprs<[0]>, subject = "A"}> : () -> ()
  return
}
