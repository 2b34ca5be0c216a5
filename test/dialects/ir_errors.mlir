// RUN: %opt | filecheck %s

// CHECK: :[[# @LINE + 1]]:17: this text has format version 2, and this xtir reads up to 1; upgrade xtir
ir.info version 2
tirx.from_the_future

// -----

// CHECK: :[[# @LINE + 1]]:1: ir.info: this text has format version 0
"ir.info"() <{version = 0}> : () -> ()

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: unknown mcpu 'haswel'; did you mean haswell?
ir.info version 1 {target = #ir.target<"llvm -mcpu=haswel">}

// -----

func.func @main() {
  // CHECK: :[[# @LINE + 1]]:3: ir.info: 'ir.info' expects parent op 'builtin.module'
  ir.info version 1
  return
}
