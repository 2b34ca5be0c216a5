// The custom syntax parses, passes through the generic form, and prints as it was written.
// RUN: xtir-opt %s --print-op-generic | xtir-opt | filecheck %s

// CHECK: ir.info version 1 {producer = "me", target = #ir.target<{kind = "llvm", mcpu = "haswell"}>}
ir.info version 1 {producer = "me", target = #ir.target<"llvm -mcpu=haswell">}
