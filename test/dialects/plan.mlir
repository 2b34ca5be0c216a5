// RUN: %opt -p static-plan-block-memory | filecheck %s

func.func private @negate(%A: memref<4xf32>, %B: memref<4xf32>) {
  tirx.for %i < 4 {
    %v = tirx.load %A[%i]
    %w = arith.negf %v : f32
    tirx.store %w, %B[%i]
  }
  func.return
}
func.func @main(%result: memref<2x2xf32>) attributes {plan.interface = {
    names = [], type = () -> !relax.tensor<[2, 2], f32>, updated = [], sources = [-1]}} {
  // CHECK: %c = plan.constant <[2, 2], f32, [1.0, 2.0, 3.0, 4.0]>
  %c = plan.constant <[2, 2], f32, [1, 2, 3, 4]>
  // CHECK-NEXT: %flat = plan.view %c[4] : memref<4xf32>
  %flat = plan.view %c[4] : memref<4xf32>
  %t = tirx.alloc : memref<4xf32>
  // CHECK: plan.launch @negate(%flat, %t)
  plan.launch @negate(%flat, %t)
  // CHECK-NEXT: plan.copy(%t, %result)
  plan.copy(%t, %result)
  func.return
}

// -----

// CHECK: error: {{.*}}the view has 32 bytes, but its source only 16
func.func @f(%A: memref<4xf32>) {
  %v = plan.view %A[4] : memref<4xf64>
  func.return
}

// -----

// CHECK: error: {{.*}}one element type and one size
func.func @f(%A: memref<4xf32>, %B: memref<3xf32>) {
  plan.copy(%A, %B)
  func.return
}

// -----

// CHECK: error: {{.*}}the operands do not fit the arguments of f
func.func @f(%A: memref<4xf32>) {
  plan.launch @f(%A, %A)
  func.return
}

// -----

// CHECK: error: {{.*}}the shape of a constant cannot be symbolic
func.func @f() {
  %c = plan.constant <[n], f32, [1]>
  func.return
}

// -----

// CHECK: error: {{.*}}the arguments of main do not fit its plan.interface
func.func @main() attributes {plan.interface = {
    names = [], type = () -> !relax.tensor<[2], f32>, updated = [], sources = [-1]}} {
  func.return
}

// -----

// CHECK: error: {{.*}}the module has no kernel or plan missing
func.func @main() attributes {plan.interface = {
    names = [], type = () -> !relax.tuple<>, updated = [], sources = []}} {
  plan.launch @missing()
  func.return
}
