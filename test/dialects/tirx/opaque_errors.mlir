// RUN: %opt | filecheck %s

func.func @main() {
  // CHECK: tirx.call: the callee must be a C identifier
  tirx.call "not a name"()
  return
}

// -----

func.func @main() {
  // CHECK: tirx.call: a C function takes no strings or 16-bit floats
  tirx.call "puts"("text")
  return
}

// -----

// CHECK: tirx.call intrinsic "ptx_mma"("m16n8k16")
func.func @main() {
  tirx.call intrinsic "ptx_mma"("m16n8k16")
  return
}

// -----

func.func @main(%A: memref<4xf32>) {
  // CHECK: tirx.opaque_access: the mode is one of read, write, fill
  tirx.opaque_access "poke" %A[0] sizes [4]
  return
}

// -----

func.func @main(%A: memref<4xf32>) {
  // CHECK: tirx.address: {{.*}}1
  %p = tirx.address %A[0, 0]
  return
}

// -----

func.func @main(%s: vector<2xi32>, %a: vector<4xi8>) {
  // CHECK: tirx.dot4: expected n lanes of i32, 4 of i8 and 4 * n of i8
  %r = tirx.dot4 %s, %a, %a : vector<2xi32>, vector<4xi8>, vector<4xi8>
  return
}
