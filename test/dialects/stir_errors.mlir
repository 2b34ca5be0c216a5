// RUN: %opt | filecheck %s

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: expected the kind of an axis: S, R, C, O
  stir.block "b" (X %v < 4 = 0) {
  }
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: stir.block: the kind of an axis is one of S, R, C, O
  "stir.block"() <{exprs = #tirx.exprs<[0, 4, 0]>, name = "b", kinds = "X"}> ({
  ^bb0(%i: index):
  }) : () -> ()
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: stir.block: each axis needs an argument of type index, a start, a stop and a binding
  "stir.block"() <{exprs = #tirx.exprs<[0, 4]>, name = "b", kinds = "S"}> ({
  ^bb0(%i: index):
  }) : () -> ()
  return
}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: stir.init: 'stir.init' expects parent op 'stir.block'
  stir.init {
  }
  return
}

// -----

func.func @main() {
  stir.block "b" {
    stir.init {
    }
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: stir.init: a block has one init, after its buffers and before everything else
    stir.init {
    }
  }
  return
}

// -----

func.func @main() {
  stir.block "b" {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: stir.init: the region takes no arguments
    "stir.init"() ({
    ^bb0(%i: index):
    }) : () -> ()
  }
  return
}

// -----

func.func @main(%A: memref<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: stir.order: 'stir.order' expects parent op 'stir.block'
  stir.order "reads" (%A)
  return
}

// -----

func.func @main(%A: memref<4x8xf32>) {
  stir.block "b" {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: stir.order: expected "reads" or "writes"
    stir.order "both" (%A)
  }
  return
}

// -----

func.func @main(%c: i1, %x: f32) {
  stir.block "b" {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: stir.order: expected a memref, found f32
    stir.order "reads" (%x)
  }
  return
}
