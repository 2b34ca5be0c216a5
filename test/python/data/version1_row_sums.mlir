"builtin.module"() ({
  "ir.info"() <{version = 1 : i64}> : () -> ()
  "func.func"() <{sym_name = "main", function_type = (memref<2x256xf32>, memref<2xf32>) -> ()}> ({
  ^bb0(%X: memref<2x256xf32>, %Y: memref<2xf32>):
    %X_flat = "tirx.reshape"(%X) <{exprs = #tirx.exprs<[512]>}> : (memref<2x256xf32>) -> memref<512xf32>
    "tirx.opaque_access"(%X_flat) <{exprs = #tirx.exprs<[0, 512]>, mode = "read"}> : (memref<512xf32>) -> ()
    "tirx.opaque_access"(%Y) <{exprs = #tirx.exprs<[0, 2]>, mode = "write"}> : (memref<2xf32>) -> ()
    "tirx.call"(%X_flat, %Y) <{callee = "call_kernel", literals = ["main_kernel", unit, unit], intrinsic}> : (memref<512xf32>, memref<2xf32>) -> ()
    "func.return"() : () -> ()
  }) {tirx.is_scheduled = true} : () -> ()
  "func.func"() <{sym_name = "main_kernel", function_type = (memref<512xf32>, memref<2xf32>) -> (), sym_visibility = "private"}> ({
  ^bb0(%X: memref<512xf32>, %Y: memref<2xf32>):
    "tirx.for"() <{exprs = #tirx.exprs<[0, 1, 1]>, kind = "launch", thread = "blockIdx.x"}> ({
    ^bb0(%blockIdx_x: index):
      "tirx.for"() <{exprs = #tirx.exprs<[0, 2, 1]>, kind = "launch", thread = "threadIdx.y"}> ({
      ^bb0(%threadIdx_y: index):
        "tirx.for"() <{exprs = #tirx.exprs<[0, 64, 1]>, kind = "launch", thread = "threadIdx.x"}> ({
        ^bb0(%threadIdx_x: index):
          %partials = "tirx.alloc"() <{exprs = #tirx.exprs<[4]>}> : () -> memref<4xf32, "shared">
          %Y_in_thread = "tirx.alloc"() <{exprs = #tirx.exprs<[1]>}> : () -> memref<1xf32, "local">
          %0 = "arith.constant"() <{value = -0.000000e+00 : f32}> : () -> f32
          "tirx.store"(%Y_in_thread, %0) <{exprs = #tirx.exprs<[0]>}> : (memref<1xf32, "local">, f32) -> ()
          %1 = "arith.constant"() <{value = -0.000000e+00 : f32}> : () -> f32
          %2 = "tirx.broadcast"(%1) : (f32) -> vector<4xf32>
          %3 = "tirx.load"(%X, %threadIdx_y, %threadIdx_x) <{exprs = #tirx.exprs<[d0 * 256 + d1 * 4 + lane]>}> : (memref<512xf32>, index, index) -> vector<4xf32>
          %4 = "arith.addf"(%2, %3) <{fastmath = #arith.fastmath<none>}> : (vector<4xf32>, vector<4xf32>) -> vector<4xf32>
          %5 = "tirx.reduce"(%4) <{combiner = "arith.addf"}> : (vector<4xf32>) -> f32
          %6 = "tirx.load"(%Y_in_thread) <{exprs = #tirx.exprs<[0]>}> : (memref<1xf32, "local">) -> f32
          %7 = "arith.addf"(%6, %5) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
          "tirx.store"(%Y_in_thread, %7) <{exprs = #tirx.exprs<[0]>}> : (memref<1xf32, "local">, f32) -> ()
          %8 = "tirx.test"(%threadIdx_x) <{exprs = #tirx.exprs<[0 - d0]>}> : (index) -> i1
          "tirx.if"(%8) ({
            %9 = "arith.constant"() <{value = 0.000000e+00 : f32}> : () -> f32
            "tirx.store"(%Y, %9, %threadIdx_y) <{exprs = #tirx.exprs<[d0]>}> : (memref<2xf32>, f32, index) -> ()
          }, {
          ^bb0:
          }) : (i1) -> ()
          %10 = "arith.constant"() <{value = -0.000000e+00 : f32}> : () -> f32
          %11 = "tirx.load"(%Y_in_thread) <{exprs = #tirx.exprs<[0]>}> : (memref<1xf32, "local">) -> f32
          %12 = "arith.addf"(%10, %11) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
          %13 = "arith.constant"() <{value = -1 : i32}> : () -> i32
          %14 = "arith.constant"() <{value = 16 : i32}> : () -> i32
          %15 = "arith.constant"() <{value = 32 : i32}> : () -> i32
          %16 = "arith.constant"() <{value = 32 : i32}> : () -> i32
          %17 = "tirx.call"(%13, %12, %14, %15, %16) <{callee = "tvm_warp_shuffle_xor", literals = [unit, unit, unit, unit, unit], intrinsic}> : (i32, f32, i32, i32, i32) -> f32
          %18 = "arith.addf"(%12, %17) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
          %19 = "arith.constant"() <{value = -1 : i32}> : () -> i32
          %20 = "arith.constant"() <{value = 8 : i32}> : () -> i32
          %21 = "arith.constant"() <{value = 32 : i32}> : () -> i32
          %22 = "arith.constant"() <{value = 32 : i32}> : () -> i32
          %23 = "tirx.call"(%19, %18, %20, %21, %22) <{callee = "tvm_warp_shuffle_xor", literals = [unit, unit, unit, unit, unit], intrinsic}> : (i32, f32, i32, i32, i32) -> f32
          %24 = "arith.addf"(%18, %23) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
          %25 = "arith.constant"() <{value = -1 : i32}> : () -> i32
          %26 = "arith.constant"() <{value = 4 : i32}> : () -> i32
          %27 = "arith.constant"() <{value = 32 : i32}> : () -> i32
          %28 = "arith.constant"() <{value = 32 : i32}> : () -> i32
          %29 = "tirx.call"(%25, %24, %26, %27, %28) <{callee = "tvm_warp_shuffle_xor", literals = [unit, unit, unit, unit, unit], intrinsic}> : (i32, f32, i32, i32, i32) -> f32
          %30 = "arith.addf"(%24, %29) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
          %31 = "arith.constant"() <{value = -1 : i32}> : () -> i32
          %32 = "arith.constant"() <{value = 2 : i32}> : () -> i32
          %33 = "arith.constant"() <{value = 32 : i32}> : () -> i32
          %34 = "arith.constant"() <{value = 32 : i32}> : () -> i32
          %35 = "tirx.call"(%31, %30, %32, %33, %34) <{callee = "tvm_warp_shuffle_xor", literals = [unit, unit, unit, unit, unit], intrinsic}> : (i32, f32, i32, i32, i32) -> f32
          %36 = "arith.addf"(%30, %35) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
          %37 = "arith.constant"() <{value = -1 : i32}> : () -> i32
          %38 = "arith.constant"() <{value = 1 : i32}> : () -> i32
          %39 = "arith.constant"() <{value = 32 : i32}> : () -> i32
          %40 = "arith.constant"() <{value = 32 : i32}> : () -> i32
          %41 = "tirx.call"(%37, %36, %38, %39, %40) <{callee = "tvm_warp_shuffle_xor", literals = [unit, unit, unit, unit, unit], intrinsic}> : (i32, f32, i32, i32, i32) -> f32
          %42 = "arith.addf"(%36, %41) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
          %43 = "tirx.test"(%threadIdx_x) <{exprs = #tirx.exprs<[0 - d0 mod 32]>}> : (index) -> i1
          "tirx.if"(%43) ({
            "tirx.store"(%partials, %42, %threadIdx_y, %threadIdx_x) <{exprs = #tirx.exprs<[d0 * 2 + d1 floordiv 32]>}> : (memref<4xf32, "shared">, f32, index, index) -> ()
          }, {
          ^bb0:
          }) : (i1) -> ()
          "tirx.call"() <{callee = "tvm_storage_sync", literals = ["shared"], intrinsic}> : () -> ()
          %44 = "tirx.load"(%partials, %threadIdx_y) <{exprs = #tirx.exprs<[d0 * 2]>}> : (memref<4xf32, "shared">, index) -> f32
          %45 = "tirx.load"(%partials, %threadIdx_y) <{exprs = #tirx.exprs<[d0 * 2 + 1]>}> : (memref<4xf32, "shared">, index) -> f32
          %46 = "arith.addf"(%44, %45) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
          %47 = "tirx.test"(%threadIdx_x) <{exprs = #tirx.exprs<[0 - d0]>}> : (index) -> i1
          "tirx.if"(%47) ({
            %48 = "tirx.load"(%Y, %threadIdx_y) <{exprs = #tirx.exprs<[d0]>}> : (memref<2xf32>, index) -> f32
            %49 = "arith.addf"(%48, %46) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
            "tirx.store"(%Y, %49, %threadIdx_y) <{exprs = #tirx.exprs<[d0]>}> : (memref<2xf32>, f32, index) -> ()
          }, {
          ^bb0:
          }) : (i1) -> ()
        }) : () -> ()
      }) : () -> ()
    }) : () -> ()
    "func.return"() : () -> ()
  }) {tirx.is_global_func = true} : () -> ()
}) : () -> ()

