// The custom syntax parses, passes through the generic form, and prints as it was written.
// RUN: xtir-opt %s --print-op-generic | xtir-opt | filecheck %s

func.func @main(%v: vector<4xf32>, %i: i32, %p: !llvm.ptr, %o: vector<4xi64>) {
  // CHECK: %m = llvmx.fcmp(%v, %v) <{predicate = 4 : i64}> : (vector<4xf32>, vector<4xf32>) -> vector<4xi1>
  %m = llvmx.fcmp(%v, %v) <{predicate = 4 : i64}> : (vector<4xf32>, vector<4xf32>) -> vector<4xi1>
  // CHECK: %s = llvmx.select(%m, %v, %v) : (vector<4xi1>, vector<4xf32>, vector<4xf32>) -> vector<4xf32>
  %s = llvmx.select(%m, %v, %v) : (vector<4xi1>, vector<4xf32>, vector<4xf32>) -> vector<4xf32>
  // CHECK: %x = llvmx.extractelement(%s, %i) : (vector<4xf32>, i32) -> f32
  %x = llvmx.extractelement(%s, %i) : (vector<4xf32>, i32) -> f32
  // CHECK: %f = llvmx.convert(%i) <{instruction = "uitofp"}> : (i32) -> f32
  %f = llvmx.convert(%i) <{instruction = "uitofp"}> : (i32) -> f32
  // CHECK: %q = llvmx.getelementptr(%p, %o) <{elem_type = f32}> : (!llvm.ptr, vector<4xi64>) -> !llvmx.pointers<4>
  %q = llvmx.getelementptr(%p, %o) <{elem_type = f32}> : (!llvm.ptr, vector<4xi64>) -> !llvmx.pointers<4>
  return
}
