// RUN: xtir-opt %s --print-op-generic | xtir-opt | filecheck %s
// RUN: %opt -p lower-relax | filecheck %s --check-prefix PLAN

// PLAN: func.func @main

func.func private @fill(%n: index, %A: memref<?xf32>, %k: index {tirx.scalar = i64}) {
  tirx.assume_shape %A[%n]
  %zero = arith.constant 0.0 : f32
  tirx.for %i < min(%n, %k) {
    tirx.store %zero, %A[%i]
  }
  func.return
}

// CHECK: relax.func private impure @checked(%x: !relax.tensor<["a size"], f32>) -> !relax.tensor<["a size"], f32> {
relax.func private impure @checked(%x: !relax.tensor<["a size"], f32>) -> !relax.tensor<["a size"], f32> {
  // CHECK-NEXT: %yes = relax.constant <[], i1, [true]>
  %yes = relax.constant <[], i1, [1]>
  // CHECK-NEXT: relax.assert %yes, "never"
  relax.assert %yes, "never"
  relax.return %x
}

// CHECK: relax.func impure @main({{.*}}) -> !relax.tuple<!relax.tensor<[n], f32>, !relax.shape<[n + 1, 2]>> attributes {note = 1 : i64} {
relax.func impure @main(%x: !relax.tensor<[n], f32>, %c: !relax.tensor<[], i1>)
    -> !relax.tuple<!relax.tensor<[n], f32>, !relax.shape<[n + 1, 2]>> attributes {note = 1} {
  // CHECK-NEXT: %y = relax.dataflow {
  %y = relax.dataflow {
    // CHECK-NEXT: relax.constant <[2], f32, [0.5, -inf]>
    %unused = relax.constant <[2], f32, [0.5, -inf]>
    // CHECK: %k = relax.sizes : !relax.size<n floordiv 2>
    %k = relax.sizes : !relax.size<n floordiv 2>
    // CHECK-NEXT: %filled = relax.call_tir @fill(%x, %k) inplace [0] : !relax.tensor<[n], f32>
    %filled = relax.call_tir @fill(%x, %k) inplace [0] : !relax.tensor<[n], f32>
    // CHECK-NEXT: relax.output(%filled)
    relax.output(%filled)
  }
  // CHECK: %z = relax.if %c {
  %z = relax.if %c {
    // CHECK-NEXT: %a = relax.call @checked(%y) impure : !relax.tensor<[n], f32>
    %a = relax.call @checked(%y) impure : !relax.tensor<[n], f32>
    relax.output(%a)
  // CHECK: } else {
  } else {
    // CHECK-NEXT: %b = relax.match_cast %x, "too long" : !relax.tensor<[min(n, 64)], f32>
    %b = relax.match_cast %x, "too long" : !relax.tensor<[min(n, 64)], f32>
    // CHECK-NEXT: %moved = relax.to_vdevice %x, "llvm:0:global"
    %moved = relax.to_vdevice %x, "llvm:0:global"
    relax.output(%x)
  }
  %shape = relax.sizes : !relax.shape<[n + 1, 2]>
  // CHECK: %pair = relax.tuple(%z, %shape)
  %pair = relax.tuple(%z, %shape)
  // CHECK-NEXT: %first = relax.item %pair[0]
  %first = relax.item %pair[0]
  // CHECK-NEXT: relax.return %pair
  relax.return %pair
}
