// RUN: xtir-opt %s --split-input-file --print-diagnostics -p 'canonicalize-loop,compact-buffer-allocation{is-strict=false}' --print-ir-after-all --time-passes 2> %t.log | filecheck %s
// RUN: filecheck %s --check-prefix LOG < %t.log

// Without --print-diagnostics the first error ends the run, and nothing is written.
// RUN: echo old > %t.out
// RUN: not xtir-opt --split-input-file -o %t.out < %s 2>&1 | filecheck %s --check-prefix STOP
// RUN: grep -x old %t.out

// LOG:      canonicalize-loop took {{[0-9.]+}} s
// LOG-NEXT: // IR after canonicalize-loop:
// LOG-NEXT: builtin.module {
// LOG:      tirx.for %i < 6 {
// LOG:      // IR after compact-buffer-allocation:

// CHECK-LABEL: @first
// CHECK:       tirx.for %i < 6 {
func.func @first(%A: memref<8xf32>) {
  %one = arith.constant 1.0 : f32 // ----- only a whole line is a separator
  tirx.for %i from 2 < 8 {
    tirx.store %one, %A[%i]
  }
  return
}

// -----

// STOP:       error: <stdin>:[[# @LINE + 4]]:{{[0-9]+}}:
// CHECK:      error: {{.*}}opt.mlir:[[# @LINE + 3]]:{{[0-9]+}}:
// CHECK-NEXT: tirx.for %i < ) {
func.func @does_not_parse() {
  tirx.for %i < ) {
  return
}

// -----

// CHECK: error: {{.*}}opt.mlir:[[# @LINE + 2]]:3: %late does not dominate its use
func.func @does_not_verify() {
  %early = arith.negf %late : f32
  %late = arith.constant 1.0 : f32
  return
}

// -----

// CHECK-LABEL: @after_the_errors
func.func @after_the_errors() {
  return
}
