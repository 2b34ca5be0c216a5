// RUN: %opt | filecheck %s

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: llvmx.fcmp: the operands must have one type, and the result an i1 for each lane
  %r = llvmx.fcmp(%v, %v) <{predicate = 4}> : (vector<4xf32>, vector<4xf32>) -> i1
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: llvmx.select: the choices must have the type of the result
  %r = llvmx.select(%a, %x, %x) : (i32, f32, f32) -> f32
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: llvmx.extractelement: the result must have the type of a lane
  %r = llvmx.extractelement(%v, %a) : (vector<4xf32>, i32) -> f64
  return
}

// -----

func.func @main(%x: f32, %a: i32, %v: vector<4xf32>, %w: vector<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: llvmx.convert: the instruction must be a conversion between types of one length
  %r = llvmx.convert(%a) <{instruction = "add"}> : (i32) -> f32
  return
}

// -----

func.func @main(%p: !llvm.ptr, %o: vector<4xi64>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: llvmx.getelementptr: the result must have a pointer for each offset
  %r = llvmx.getelementptr(%p, %o) <{elem_type = f32}> : (!llvm.ptr, vector<4xi64>) -> !llvmx.pointers<2>
  return
}
