// RUN: %opt | filecheck %s
// RUN: %opt -p lower-relax | filecheck %s --check-prefix PLAN

// CHECK: relax.call_packed "relax.run.print"(%x, %shape) with ["", unit, 2.5{{.*}}, unit] impure : !relax.tuple<>
// CHECK: relax.call_packed "negate"(%x) dps : !relax.tensor<[4], f32>
// PLAN: func.func @main
// PLAN: plan.call_packed "relax.run.print" ["", unit, 2.5{{.*}}, [unit]] (%x, %{{.*}})
// PLAN: plan.launch @negate(%x, %result)
func.func @negate(%A: memref<4xf32>, %B: memref<4xf32>) {
  tirx.for %i < 4 {
    %v = tirx.load %A[%i]
    %w = arith.negf %v : f32
    tirx.store %w, %B[%i]
  }
  func.return
}
relax.func impure @main(%x: !relax.tensor<[4], f32>) -> !relax.tensor<[4], f32> {
  %shape = relax.sizes : !relax.shape<[4]>
  %none = relax.call_packed "relax.run.print"(%x, %shape) with ["", unit, 2.5, unit] impure : !relax.tuple<>
  %y = relax.call_packed "negate"(%x) dps : !relax.tensor<[4], f32>
  relax.return %y
}

// -----

// CHECK: error: {{.*}}must have one `unit` for each operand
relax.func @f(%x: !relax.tensor<[4], f32>) -> !relax.tensor<[4], f32> {
  %y = relax.call_packed "f"(%x) with [1.0] : !relax.tensor<[4], f32>
  relax.return %y
}

// -----

// CHECK: error: {{.*}}the result must be a tensor or a tuple of tensors
relax.func @f(%x: !relax.tensor<[4], f32>) -> !relax.shape<[4]> {
  %y = relax.call_packed "f"(%x) : !relax.shape<[4]>
  relax.return %y
}

// -----

// CHECK: error: {{.*}}has an effect, so its function must be declared impure
relax.func @f(%x: !relax.tensor<[4], f32>) -> !relax.tuple<> {
  %y = relax.call_packed "f"(%x) impure : !relax.tuple<>
  relax.return %y
}

// -----

// CHECK: error: {{.*}}there must be an operand for each `unit`
func.func @f(%A: memref<4xf32>) {
  plan.call_packed "f" [unit, [unit]] dps (%A)
  func.return
}
