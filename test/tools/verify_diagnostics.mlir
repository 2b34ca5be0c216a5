// RUN: xtir-opt %s --split-input-file --verify-diagnostics -p flatten-buffer | filecheck %s
// RUN: sed 's/expected-error @below/expected-error @above/' %s | not xtir-opt --split-input-file --verify-diagnostics -p flatten-buffer 2>&1 | filecheck %s --check-prefix MOVED
// RUN: sed 's/{{is not reg/{{is reg/' %s | not xtir-opt --split-input-file --verify-diagnostics -p flatten-buffer 2>&1 | filecheck %s --check-prefix REWORDED
// RUN: not xtir-opt %s --split-input-file --verify-diagnostics 2>&1 | filecheck %s --check-prefix MISSING

// CHECK: @fine
func.func @fine() {
  func.return
}

// -----

func.func @unknown() {
  tirx.nothing // expected-error {{is not registered}}
}
// REWORDED: <stdin>:14: unexpected error: Operation tirx.nothing is not registered
// REWORDED-NEXT: <stdin>:14: expected error "is registered" was not produced

// -----

func.func @malformed(%A: memref<4xf32>) {
  // expected-error-re @+1 {{A has {{[0-9]+}} axes}}
  %x = tirx.load %A[0, 1]
  func.return
}

// -----

func.func @too_early(%A: memref<4x4xf32>) {
  // expected-error @below {{cannot handle stir.block}}
  stir.block "B" (S %i < 4 = 0) {
    %x = tirx.load %A[%i, 1]
    tirx.store %x, %A[%i, 2]
  }
  func.return
}
// MOVED: <stdin>:31: unexpected error: flatten-buffer cannot handle stir.block
// MISSING: verify_diagnostics.mlir:30: expected error "cannot handle stir.block" was not produced
