// The custom syntax parses, passes through the generic form, and prints as it was written.
// RUN: xtir-opt %s --print-op-generic | xtir-opt | filecheck %s

func.func @main(%i: index, %j: index, %n: index) {
  // CHECK: %a = tirx.index %i * 4 - %j + 3
  %a = tirx.index 3 + %j + 4 * %i - %j * 2
  // CHECK: %b = tirx.index %i * %n + %n - %i - 1
  %b = tirx.index (%i + 1) * (%n - 1)
  // CHECK: %c = tirx.index %i * 2 + %j floordiv 4
  %c = tirx.index (%i * 8 + %j) floordiv 4
  // CHECK: %d = tirx.index %i floordiv 6
  %d = tirx.index %i floordiv 2 floordiv 3
  // CHECK: %e = tirx.index %i mod 4
  %e = tirx.index %i mod 8 mod 4
  // CHECK: %f = tirx.index %i floordiv (%n * 2) + %j mod %n
  %f = tirx.index %i floordiv (%n * 2) + %j mod %n
  // CHECK: %g = tirx.index min(max(%i, %j), 7)
  %g = tirx.index min(7, max(%j, %i))
  // CHECK: %h = tirx.index 0
  %h = tirx.index %i floordiv 0 + %i mod 0
  // CHECK: %p = tirx.test 1 <= %i and (%j < 4 or %j == %n)
  %p = tirx.test 1 <= %i and (%j < 4 or %j == %n)
  // CHECK: %q = tirx.test %n < %i * 2 + 2
  %q = tirx.test (%i + 1) * 2 > %n
  // CHECK: %r = tirx.test true
  %r = tirx.test true
  // CHECK: %s = tirx.test false
  %s = tirx.test 2 < 1
  return
}
