// The custom syntax parses, passes through the generic form, and prints as it was written.
// RUN: xtir-opt %s --print-op-generic | xtir-opt | filecheck %s

func.func @main(%i: index, %x: f32, %a: i32) {
  // CHECK: %k = tirx.index %i * 32 + 1
  %k = tirx.index %i * 32 + 1
  // CHECK: %r = tirx.index %i + lane : vector<4xindex>
  %r = tirx.index %i + lane : vector<4xindex>
  // CHECK: %c = tirx.test %i < 4
  %c = tirx.test %i < 4
  // CHECK: %m = tirx.test %i + lane < 100 : vector<4xi1>
  %m = tirx.test %i + lane < 100 : vector<4xi1>
  // CHECK: %s = tirx.sigmoid %x : f32
  %s = tirx.sigmoid %x : f32
  // CHECK: %f = tirx.floormod %a, %a : i32
  %f = tirx.floormod %a, %a : i32
  // CHECK: %g = tirx.fmod %x, %s : f32
  %g = tirx.fmod %x, %s : f32
  // CHECK: %scaled = tirx.ldexp %x, %a : f32, i32
  %scaled = tirx.ldexp %x, %a : f32, i32
  // CHECK: %v = tirx.broadcast %x : f32 to vector<4xf32>
  %v = tirx.broadcast %x : f32 to vector<4xf32>
  // CHECK: %less = tirx.lanewise "arith.cmpf"(%v, %v) predicate 4 : vector<4xi1>
  %less = tirx.lanewise "arith.cmpf"(%v, %v) predicate 4 : vector<4xi1>
  // CHECK: %pick = tirx.lanewise "arith.select"(%less, %v, %v) : vector<4xf32>
  %pick = tirx.lanewise "arith.select"(%less, %v, %v) : vector<4xf32>
  // CHECK: %half = tirx.lanewise "arith.truncf"(%v) : vector<4xf16>
  %half = tirx.lanewise "arith.truncf"(%v) : vector<4xf16>
  // CHECK: %w = tirx.shuffle %v, %pick [0, 7]
  %w = tirx.shuffle %v, %pick [0, 7]
  // CHECK: %sum = tirx.reduce "arith.addf", %w : vector<2xf32> to f32
  %sum = tirx.reduce "arith.addf", %w : vector<2xf32> to f32
  return
}
