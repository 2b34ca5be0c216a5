// RUN: %opt | filecheck %s

// CHECK: error: {{.*}}must end with relax.return
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.exp(%x)
}

// -----

// CHECK: error: {{.*}}the result must have size n where it has m, which may differ
relax.func @f(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<[m], f32>) -> !relax.tensor<[n], f32> {
  relax.return %y
}

// -----

// CHECK: error: {{.*}}the size m is in the shape of no parameter
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %s = relax.sizes : !relax.size<m>
  relax.return %x
}

// -----

// CHECK: error: {{.*}}n cannot be found from the parameters
relax.func @f(%x: !relax.tensor<[n * n], f32>) -> !relax.tensor<[n * n], f32> {
  relax.return %x
}

// -----

// CHECK: error: {{.*}}expected a Relax tensor, shape, size or tuple, found f32
relax.func @f(%x: f32) -> f32 {
  relax.return %x
}

// -----

// CHECK: error: {{.*}}cannot hold elements of type index
relax.func @f(%x: !relax.tensor<[2], index>) -> !relax.tensor<[n], f32> {
  relax.return %x
}

// -----

// CHECK: error: {{.*}}arith.constant cannot stand in a Relax function
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %c = arith.constant 1 : i32
  relax.return %x
}

// -----

// CHECK: error: {{.*}}must be declared impure
relax.func @f(%x: !relax.tensor<[n], f32>, %c: !relax.tensor<[], i1>) -> !relax.tensor<[n], f32> {
  relax.assert %c, "no"
  relax.return %x
}

// -----

// CHECK: error: {{.*}}the condition must be a bool tensor of shape ()
relax.func impure @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  relax.assert %x, "no"
  relax.return %x
}

// -----

// CHECK: error: {{.*}}relax.assert cannot stand in a dataflow region
relax.func impure @f(%x: !relax.tensor<[n], f32>, %c: !relax.tensor<[], i1>) -> !relax.tensor<[n], f32> {
  relax.dataflow {
    relax.assert %c, "no"
    relax.output()
  }
  relax.return %x
}

// -----

// CHECK: error: {{.*}}must take no arguments and end with relax.output
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  relax.dataflow {
    %y = relax.exp(%x)
  }
  relax.return %x
}

// -----

// CHECK: error: {{.*}}%y is not defined
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  relax.dataflow {
    %y = relax.exp(%x)
    relax.output()
  }
  relax.return %y
}

// -----

// CHECK: error: {{.*}}the result of the second branch must be a float32 tensor
relax.func @f(%x: !relax.tensor<[n], f32>, %c: !relax.tensor<[], i1>) -> !relax.tensor<[n], f32> {
  %y = relax.if %c {
    relax.output(%x)
  } else {
    relax.output(%c)
  }
  relax.return %x
}

// -----

// CHECK: error: {{.*}}3 values are given for 2 elements
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %c = relax.constant <[2], f32, [1, 2, 3]>
  relax.return %x
}

// -----

// CHECK: error: {{.*}}300 is not a value of int8
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %c = relax.constant <[], i8, [300]>
  relax.return %x
}

// -----

// CHECK: error: {{.*}}a tuple of 1 has no field 1
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %t = relax.tuple(%x)
  %y = relax.item %t[1]
  relax.return %x
}

// -----

// CHECK: error: {{.*}}the value must be a float32 tensor of shape (n + 1)
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.match_cast %x : !relax.tensor<[n + 1], f32>
  relax.return %x
}

// -----

// CHECK: error: {{.*}}only a tensor can be moved
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %t = relax.tuple(%x)
  %y = relax.to_vdevice %t, "llvm:0:global"
  relax.return %x
}

// -----

// CHECK: error: {{.*}}the module has no function g
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.call @g(%x) : !relax.tensor<[n], f32>
  relax.return %x
}

// -----

// CHECK: error: {{.*}}f takes 1 arguments, not 2
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.call @f(%x, %x) : !relax.tensor<[n], f32>
  relax.return %x
}

// -----

// CHECK: error: {{.*}}a call is marked impure exactly if its callee is
relax.func impure @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.call @f(%x) : !relax.tensor<[n], f32>
  relax.return %x
}

// -----

// CHECK: error: {{.*}}k is a PrimFunc; call it with R.call_tir
func.func @k(%A: memref<4xf32>, %B: memref<4xf32>) {
  %v = tirx.load %A[0]
  tirx.store %v, %B[0]
  func.return
}
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.call @k(%x) : !relax.tensor<[n], f32>
  relax.return %x
}

// -----

// CHECK: error: {{.*}}k takes 2 buffers, but the call has 3, counting its results
func.func @k(%A: memref<4xf32>, %B: memref<4xf32>) {
  %v = tirx.load %A[0]
  tirx.store %v, %B[0]
  func.return
}
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.call_tir @k(%x, %x) : !relax.tensor<[n], f32>
  relax.return %x
}

// -----

// CHECK: error: {{.*}}argument B of k must be a float32 tensor of shape (4)
func.func @k(%A: memref<4xf32>, %B: memref<4xf32>) {
  %v = tirx.load %A[0]
  tirx.store %v, %B[0]
  func.return
}
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.call_tir @k(%x) : !relax.tensor<[5], f32>
  relax.return %x
}

// -----

// CHECK: error: {{.*}}k writes its input B; use R.call_tir_inplace
func.func @k(%A: memref<4xf32>, %B: memref<4xf32>) {
  %v = tirx.load %A[0]
  tirx.store %v, %B[0]
  func.return
}
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.call_tir @k(%x, %x) inplace [0] : !relax.tensor<[n], f32>
  relax.return %x
}

// -----

// CHECK: error: {{.*}}there is no argument 2 to update in place
func.func @k(%A: memref<4xf32>, %B: memref<4xf32>) {
  %v = tirx.load %A[0]
  tirx.store %v, %B[0]
  func.return
}
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.call_tir @k(%x, %x) inplace [2] : !relax.tensor<[n], f32>
  relax.return %x
}
