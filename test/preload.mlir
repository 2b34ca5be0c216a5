// A forked command has the streams and the exit status of a real one.
// RUN: xtir-opt < %s | filecheck %s
// RUN: xtir-opt %s | not filecheck %s --check-prefix ABSENT
// RUN: not xtir-opt %s -p no-such-pass 2>&1 | filecheck %s --check-prefix ERROR

// CHECK: func.func @empty
// ABSENT: func.func @other
// ERROR: error: unknown pass 'no-such-pass'
func.func @empty() {
  func.return
}
