// RUN: %opt | filecheck %s

// CHECK: tirx.dot unsigned %s, %a, %b : vector<4xi32>, vector<4xi8>, vector<16xi8>
// CHECK: tirx.dot %s, %b, %b rows 2 : vector<4xi32>, vector<16xi8>, vector<16xi8>
func.func @main(%A: memref<16xi8>, %C: memref<8xi32>) {
  %s = tirx.load %C[lane] : vector<4xi32>
  %a = tirx.load %A[lane] : vector<4xi8>
  %b = tirx.load %A[lane] : vector<16xi8>
  %r = tirx.dot unsigned %s, %a, %b : vector<4xi32>, vector<4xi8>, vector<16xi8>
  %q = tirx.dot %s, %b, %b rows 2 : vector<4xi32>, vector<16xi8>, vector<16xi8>
  tirx.store %r, %C[lane]
  tirx.store %q, %C[lane + 4]
  return
}

// -----

func.func @main(%s: vector<4xi32>, %a: vector<8xf32>) {
  // CHECK: tirx.dot: expected i32 sums of i8 or i16 factors
  %r = tirx.dot %s, %a, %a : vector<4xi32>, vector<8xf32>, vector<8xf32>
  return
}

// -----

func.func @main(%s: vector<4xi32>, %a: vector<3xi8>, %b: vector<16xi8>) {
  // CHECK: tirx.dot: the length of the first factor must divide that of the second
  %r = tirx.dot %s, %a, %b : vector<4xi32>, vector<3xi8>, vector<16xi8>
  return
}

// -----

func.func @main(%s: vector<4xi32>, %b: vector<16xi8>) {
  // CHECK: tirx.dot: 4 sums do not form 3 rows
  %r = tirx.dot %s, %b, %b rows 3 : vector<4xi32>, vector<16xi8>, vector<16xi8>
  return
}
