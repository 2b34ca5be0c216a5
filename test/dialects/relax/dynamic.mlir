// RUN: xtir-opt %s --split-input-file --print-diagnostics -p lower-relax | filecheck %s

// test_relax_dynamic.py runs such functions, on sizes that fit.

// The plan reads the size, checks it, and allocates the result itself.
// CHECK: func.func @main(%count: memref<1xi64>, %result: !plan.cell<1>)
// CHECK: tirx.load %count[0]
// CHECK: "the count is negative, or too large"
// CHECK: plan.place %result[%k]
relax.func @main(%count: !relax.tensor<[1], i64>) -> !relax.tensor<[k], f32> {
  %s = relax.bind_sizes %count, "the count" : !relax.shape<[k]>
  %y = relax.ones() {shape = [!relax.size<k>], dtype = "float32"}
  relax.return %y
}

// -----

// CHECK: tirx.while
// CHECK: plan.place keep
// CHECK: plan.swap
relax.func @main(%n: !relax.size<n>, %x: !relax.tensor<[2], i32>) -> !relax.tuple<!relax.tensor<[2], i32>, !relax.tensor<[n, 2], i32>> {
  %r = relax.loop(%n, %x) {
  ^body(%step: !relax.size<i>, %state: !relax.tensor<[2], i32>):
    %next = relax.add(%state, %x)
    relax.output(%next, %state)
  } : !relax.tuple<!relax.tensor<[2], i32>, !relax.tensor<[n, 2], i32>>
  relax.return %r
}

// -----

// The kernel that broadcasts runs only if the sizes differ.
// CHECK: } else {
// CHECK-NEXT: plan.launch @stretch(
// CHECK: plan.pick
relax.func @main(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<[4], f32>) -> !relax.tensor<[4], f32> {
  %z = relax.add(%x, %y)
  relax.return %z
}

// -----

// A type that names one operand's size says that the two are equal.
// CHECK: func.func private @add
// CHECK-NOT: stretch
// CHECK: do not broadcast
relax.func @main(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<[m], f32>) -> !relax.tensor<[n], f32> {
  %z = relax.add(%x, %y) : !relax.tensor<[n], f32>
  relax.return %z
}

// -----

// CHECK: the size n has a value already; use a new name
relax.func @main(%x: !relax.tensor<[], i64>, %y: !relax.tensor<[n], i64>) -> !relax.shape<[n]> {
  %s = relax.bind_sizes %x : !relax.shape<[n]>
  relax.return %s
}

// -----

// CHECK: sizes come from an int64 tensor of a fixed length
relax.func @main(%x: !relax.tensor<[n], i64>) -> !relax.shape<[k]> {
  %s = relax.bind_sizes %x : !relax.shape<[k]>
  relax.return %s
}

// -----

// CHECK: a size that an op defines leaves a function as R.shape_to_tensor gives it
relax.func @main(%x: !relax.tensor<[], i64>) -> !relax.shape<[k]> {
  %s = relax.bind_sizes %x : !relax.shape<[k]>
  relax.return %s
}

// -----

// CHECK: the next state must be an int32 tensor of shape (2), but is an int32 tensor of shape (4)
relax.func @main(%n: !relax.size<n>, %x: !relax.tensor<[2], i32>) -> !relax.tuple<!relax.tensor<[2], i32>, !relax.tensor<[n, 2], i32>> {
  %r = relax.loop(%n, %x) {
  ^body(%step: !relax.size<i>, %state: !relax.tensor<[2], i32>):
    %next = relax.concat(%state, %x)
    relax.output(%next, %state)
  } : !relax.tuple<!relax.tensor<[2], i32>, !relax.tensor<[n, 2], i32>>
  relax.return %r
}
