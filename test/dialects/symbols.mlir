// A callee is a symbol reference. Version 1 of the text had a string there.
// RUN: xtir-opt %s --print-op-generic | filecheck %s
// RUN: xdsl-opt %s --print-op-generic | filecheck %s

// CHECK: "relax.call"(%x) <{callee = @same}>
// CHECK: "relax.call"(%y) <{callee = @same}>
relax.func @same(%x: !relax.tensor<[4], f32>) -> !relax.tensor<[4], f32> {
  relax.return %x
}
relax.func @main(%x: !relax.tensor<[4], f32>) -> !relax.tensor<[4], f32> {
  %y = relax.call @same(%x) : !relax.tensor<[4], f32>
  %z = "relax.call"(%y) <{callee = "same"}> : (!relax.tensor<[4], f32>) -> !relax.tensor<[4], f32>
  relax.return %z
}
