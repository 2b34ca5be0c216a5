// The custom syntax parses, passes through the generic form, and prints as it was written.
// RUN: xtir-opt %s --print-op-generic | xtir-opt | filecheck %s

func.func @main(%n: index, %c: i1, %x: f32) {
  // CHECK: tirx.for %i < %n {
  tirx.for %i < %n {
    // CHECK: tirx.for parallel %j from 2 < %i + 16 step 3 attributes {key = 1 : i64} {
    tirx.for parallel %j from 2 < %i + 16 step 3 attributes {key = 1 : i64} {
    }
    // CHECK: tirx.for vectorized %k < 4 {
    tirx.for vectorized %k from 0 < 4 step 1 {
    }
    // CHECK: tirx.for unrolled %l from -2 < 2 {
    tirx.for unrolled %l from -2 < 2 {
    }
    // CHECK: tirx.for thread_binding "threadIdx.x" %t < 32 {
    tirx.for thread_binding "threadIdx.x" %t < 32 {
      // CHECK: tirx.check_index %t + 1 < %n, "axis 0 of A"
      tirx.check_index %t + 1 < %n, "axis 0 of A"
    }
  }
  // CHECK: tirx.if %c {
  tirx.if %c {
    // CHECK: tirx.assert %c, "c must hold"
    tirx.assert %c, "c must hold"
  }
  // CHECK: %y = tirx.if %c -> f32 {
  %y = tirx.if %c -> f32 {
    // CHECK: tirx.yield %x
    tirx.yield %x
  } else {
    %z = arith.negf %x : f32
    // CHECK: tirx.yield %z
    tirx.yield %z
  }
  // CHECK: tirx.while {
  tirx.while {
    // CHECK: tirx.yield %c
    tirx.yield %c
  } do {
    // CHECK: tirx.assert %c, "in the body"
    tirx.assert %c, "in the body"
  }
  return
}
