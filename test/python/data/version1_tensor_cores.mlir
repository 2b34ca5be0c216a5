builtin.module {
  ir.info version 1
  func.func @main(%A: memref<32x160xf16>, %B: memref<160x32xf16>, %C: memref<32x32xf32>) attributes {tirx.is_scheduled = true} {
    %C_flat = tirx.reshape %C[1024] : memref<1024xf32>
    %B_flat = tirx.reshape %B[5120] : memref<5120xf16>
    %A_flat = tirx.reshape %A[5120] : memref<5120xf16>
    tirx.opaque_access "read" %A_flat[0] sizes [5120]
    tirx.opaque_access "read" %B_flat[0] sizes [5120]
    tirx.opaque_access "write" %C_flat[0] sizes [1024]
    tirx.call intrinsic "call_kernel"("main_kernel", %A_flat, %B_flat, %C_flat)
    func.return
  }
  func.func private @main_kernel(%A: memref<5120xf16>, %B: memref<5120xf16>, %C: memref<1024xf32>) attributes {tirx.is_global_func = true} {
    tirx.for launch "blockIdx.x" %blockIdx_x < 1 {
      tirx.for launch "threadIdx.y" %threadIdx_y < 4 {
        tirx.for launch "threadIdx.x" %threadIdx_x < 32 {
          %shared = tirx.alloc : memref<8192xf16, "shared.dyn">
          %C_wmma_accumulator = tirx.alloc : memref<8xf32, "local">
          %B_shared_dyn_wmma_matrix_b = tirx.alloc : memref<8xf16, "local">
          %A_shared_dyn_wmma_matrix_a = tirx.alloc : memref<8xf16, "local">
          %B_shared_dyn_wmma_matrix_b_1 = tirx.alloc : memref<8xf16, "local">
          %A_shared_dyn_wmma_matrix_a_1 = tirx.alloc : memref<8xf16, "local">
          %0 = arith.constant 0.000000e+00 : f32
          %1 = tirx.broadcast %0 : f32 to vector<2xf32>
          tirx.store %1, %C_wmma_accumulator[lane]
          %2 = arith.constant 0.000000e+00 : f32
          %3 = tirx.broadcast %2 : f32 to vector<2xf32>
          tirx.store %3, %C_wmma_accumulator[lane + 2]
          %4 = arith.constant 0.000000e+00 : f32
          %5 = tirx.broadcast %4 : f32 to vector<2xf32>
          tirx.store %5, %C_wmma_accumulator[lane + 4]
          %6 = arith.constant 0.000000e+00 : f32
          %7 = tirx.broadcast %6 : f32 to vector<2xf32>
          tirx.store %7, %C_wmma_accumulator[lane + 6]
          tirx.for %ax2.0 < 3 {
            %8 = tirx.load %A[%threadIdx_y * 1280 + %threadIdx_x floordiv 4 * 128 + %ax2.0 * 32 + %threadIdx_x * 8 + lane] : vector<8xf16>
            %9 = tirx.call intrinsic "ptx_async_copy"(%8) : vector<8xf16>
            tirx.store %9, %shared[%ax2.0 * 1024 + %threadIdx_y * 256 + %threadIdx_x floordiv 4 * 32 + (%threadIdx_x + %threadIdx_x floordiv 8) mod 4 * 8 + lane + 4096]
            %10 = tirx.load %B[%ax2.0 * 1024 + %threadIdx_y * 256 + %threadIdx_x * 8 + lane] : vector<8xf16>
            %11 = tirx.call intrinsic "ptx_async_copy"(%10) : vector<8xf16>
            tirx.store %11, %shared[%ax2.0 * 1024 + %threadIdx_y * 256 + %threadIdx_x floordiv 4 * 32 + (%threadIdx_x + %threadIdx_x floordiv 8) mod 4 * 8 + lane]
            tirx.call intrinsic "ptx_commit_group"()
          }
          tirx.for %ax2.0_1 < 2 {
            %12 = arith.constant 2 : i32
            tirx.call intrinsic "ptx_wait_group"(%12)
            tirx.call intrinsic "tvm_storage_sync"("shared.dyn")
            %13 = tirx.load %A[%threadIdx_y * 1280 + %threadIdx_x floordiv 4 * 128 + %ax2.0_1 * 32 + %threadIdx_x * 8 + lane + 96] : vector<8xf16>
            %14 = tirx.call intrinsic "ptx_async_copy"(%13) : vector<8xf16>
            tirx.store %14, %shared[(%ax2.0_1 + 3) mod 4 * 1024 + %threadIdx_y * 256 + %threadIdx_x floordiv 4 * 32 + (%threadIdx_x + %threadIdx_x floordiv 8) mod 4 * 8 + lane + 4096]
            %15 = tirx.load %B[%ax2.0_1 * 1024 + %threadIdx_y * 256 + %threadIdx_x * 8 + lane + 3072] : vector<8xf16>
            %16 = tirx.call intrinsic "ptx_async_copy"(%15) : vector<8xf16>
            tirx.store %16, %shared[(%ax2.0_1 + 3) mod 4 * 1024 + %threadIdx_y * 256 + %threadIdx_x floordiv 4 * 32 + (%threadIdx_x + %threadIdx_x floordiv 8) mod 4 * 8 + lane]
            %17 = tirx.load %shared[%ax2.0_1 * 1024 + %threadIdx_y floordiv 2 * 512 + %threadIdx_x floordiv 8 mod 2 * 256 + %threadIdx_x mod 8 * 32 + (%threadIdx_x floordiv 16 + %threadIdx_x floordiv 2) mod 4 * 8 + lane + 4096] : vector<8xf16>
            %18 = tirx.call intrinsic "warp_ldmatrix"(%17, "plain") : vector<8xf16>
            tirx.store %18, %A_shared_dyn_wmma_matrix_a[lane]
            %19 = tirx.load %shared[%ax2.0_1 * 1024 + %threadIdx_x floordiv 8 mod 2 * 256 + %threadIdx_x mod 8 * 32 + (%threadIdx_y * 2 + %threadIdx_x floordiv 16 + %threadIdx_x floordiv 2) mod 4 * 8 + lane] : vector<8xf16>
            %20 = tirx.call intrinsic "warp_ldmatrix"(%19, "trans") : vector<8xf16>
            tirx.store %20, %B_shared_dyn_wmma_matrix_b[lane]
            %21 = tirx.load %A_shared_dyn_wmma_matrix_a[lane] : vector<8xf16>
            %22 = tirx.load %B_shared_dyn_wmma_matrix_b[lane] : vector<4xf16>
            %23 = tirx.load %C_wmma_accumulator[lane] : vector<4xf32>
            %24 = tirx.call intrinsic "warp_mma"(%21, %22, %23) : vector<4xf32>
            tirx.store %24, %C_wmma_accumulator[lane]
            %25 = tirx.load %B_shared_dyn_wmma_matrix_b[lane + 4] : vector<4xf16>
            %26 = tirx.load %C_wmma_accumulator[lane + 4] : vector<4xf32>
            %27 = tirx.call intrinsic "warp_mma"(%21, %25, %26) : vector<4xf32>
            tirx.store %27, %C_wmma_accumulator[lane + 4]
            %28 = tirx.load %shared[%ax2.0_1 * 1024 + %threadIdx_y floordiv 2 * 512 + %threadIdx_x floordiv 8 mod 2 * 256 + %threadIdx_x mod 8 * 32 + (%threadIdx_x floordiv 16 + %threadIdx_x floordiv 2 + 2) mod 4 * 8 + lane + 4096] : vector<8xf16>
            %29 = tirx.call intrinsic "warp_ldmatrix"(%28, "plain") : vector<8xf16>
            tirx.store %29, %A_shared_dyn_wmma_matrix_a[lane]
            %30 = tirx.load %shared[%ax2.0_1 * 1024 + %threadIdx_x floordiv 8 mod 2 * 256 + %threadIdx_x mod 8 * 32 + (%threadIdx_y * 2 + %threadIdx_x floordiv 16 + %threadIdx_x floordiv 2) mod 4 * 8 + lane + 512] : vector<8xf16>
            %31 = tirx.call intrinsic "warp_ldmatrix"(%30, "trans") : vector<8xf16>
            tirx.store %31, %B_shared_dyn_wmma_matrix_b[lane]
            %32 = tirx.load %A_shared_dyn_wmma_matrix_a[lane] : vector<8xf16>
            %33 = tirx.load %B_shared_dyn_wmma_matrix_b[lane] : vector<4xf16>
            %34 = tirx.load %C_wmma_accumulator[lane] : vector<4xf32>
            %35 = tirx.call intrinsic "warp_mma"(%32, %33, %34) : vector<4xf32>
            tirx.store %35, %C_wmma_accumulator[lane]
            %36 = tirx.load %B_shared_dyn_wmma_matrix_b[lane + 4] : vector<4xf16>
            %37 = tirx.load %C_wmma_accumulator[lane + 4] : vector<4xf32>
            %38 = tirx.call intrinsic "warp_mma"(%32, %36, %37) : vector<4xf32>
            tirx.store %38, %C_wmma_accumulator[lane + 4]
            tirx.call intrinsic "ptx_commit_group"()
          }
          tirx.for %ax2.0_2 < 3 {
            %39 = arith.constant 2 : i32
            tirx.call intrinsic "ptx_wait_group"(%39)
            tirx.call intrinsic "tvm_storage_sync"("shared.dyn")
            %40 = tirx.load %shared[(%ax2.0_2 + 2) mod 4 * 1024 + %threadIdx_y floordiv 2 * 512 + %threadIdx_x floordiv 8 mod 2 * 256 + %threadIdx_x mod 8 * 32 + (%threadIdx_x floordiv 16 + %threadIdx_x floordiv 2) mod 4 * 8 + lane + 4096] : vector<8xf16>
            %41 = tirx.call intrinsic "warp_ldmatrix"(%40, "plain") : vector<8xf16>
            tirx.store %41, %A_shared_dyn_wmma_matrix_a_1[lane]
            %42 = tirx.load %shared[(%ax2.0_2 + 2) mod 4 * 1024 + %threadIdx_x floordiv 8 mod 2 * 256 + %threadIdx_x mod 8 * 32 + (%threadIdx_y * 2 + %threadIdx_x floordiv 16 + %threadIdx_x floordiv 2) mod 4 * 8 + lane] : vector<8xf16>
            %43 = tirx.call intrinsic "warp_ldmatrix"(%42, "trans") : vector<8xf16>
            tirx.store %43, %B_shared_dyn_wmma_matrix_b_1[lane]
            %44 = tirx.load %A_shared_dyn_wmma_matrix_a_1[lane] : vector<8xf16>
            %45 = tirx.load %B_shared_dyn_wmma_matrix_b_1[lane] : vector<4xf16>
            %46 = tirx.load %C_wmma_accumulator[lane] : vector<4xf32>
            %47 = tirx.call intrinsic "warp_mma"(%44, %45, %46) : vector<4xf32>
            tirx.store %47, %C_wmma_accumulator[lane]
            %48 = tirx.load %B_shared_dyn_wmma_matrix_b_1[lane + 4] : vector<4xf16>
            %49 = tirx.load %C_wmma_accumulator[lane + 4] : vector<4xf32>
            %50 = tirx.call intrinsic "warp_mma"(%44, %48, %49) : vector<4xf32>
            tirx.store %50, %C_wmma_accumulator[lane + 4]
            %51 = tirx.load %shared[(%ax2.0_2 + 2) mod 4 * 1024 + %threadIdx_y floordiv 2 * 512 + %threadIdx_x floordiv 8 mod 2 * 256 + %threadIdx_x mod 8 * 32 + (%threadIdx_x floordiv 16 + %threadIdx_x floordiv 2 + 2) mod 4 * 8 + lane + 4096] : vector<8xf16>
            %52 = tirx.call intrinsic "warp_ldmatrix"(%51, "plain") : vector<8xf16>
            tirx.store %52, %A_shared_dyn_wmma_matrix_a_1[lane]
            %53 = tirx.load %shared[(%ax2.0_2 + 2) mod 4 * 1024 + %threadIdx_x floordiv 8 mod 2 * 256 + %threadIdx_x mod 8 * 32 + (%threadIdx_y * 2 + %threadIdx_x floordiv 16 + %threadIdx_x floordiv 2) mod 4 * 8 + lane + 512] : vector<8xf16>
            %54 = tirx.call intrinsic "warp_ldmatrix"(%53, "trans") : vector<8xf16>
            tirx.store %54, %B_shared_dyn_wmma_matrix_b_1[lane]
            %55 = tirx.load %A_shared_dyn_wmma_matrix_a_1[lane] : vector<8xf16>
            %56 = tirx.load %B_shared_dyn_wmma_matrix_b_1[lane] : vector<4xf16>
            %57 = tirx.load %C_wmma_accumulator[lane] : vector<4xf32>
            %58 = tirx.call intrinsic "warp_mma"(%55, %56, %57) : vector<4xf32>
            tirx.store %58, %C_wmma_accumulator[lane]
            %59 = tirx.load %B_shared_dyn_wmma_matrix_b_1[lane + 4] : vector<4xf16>
            %60 = tirx.load %C_wmma_accumulator[lane + 4] : vector<4xf32>
            %61 = tirx.call intrinsic "warp_mma"(%55, %59, %60) : vector<4xf32>
            tirx.store %61, %C_wmma_accumulator[lane + 4]
            tirx.call intrinsic "ptx_commit_group"()
          }
          %62 = tirx.load %C_wmma_accumulator[lane] : vector<2xf32>
          tirx.store %62, %C[%threadIdx_y floordiv 2 * 480 + %threadIdx_x floordiv 4 * 24 + %threadIdx_y * 16 + %threadIdx_x * 2 + lane]
          %63 = tirx.load %C_wmma_accumulator[lane + 2] : vector<2xf32>
          tirx.store %63, %C[%threadIdx_y floordiv 2 * 480 + %threadIdx_x floordiv 4 * 24 + %threadIdx_y * 16 + %threadIdx_x * 2 + lane + 256]
          %64 = tirx.load %C_wmma_accumulator[lane + 4] : vector<2xf32>
          tirx.store %64, %C[%threadIdx_y floordiv 2 * 480 + %threadIdx_x floordiv 4 * 24 + %threadIdx_y * 16 + %threadIdx_x * 2 + lane + 8]
          %65 = tirx.load %C_wmma_accumulator[lane + 6] : vector<2xf32>
          tirx.store %65, %C[%threadIdx_y floordiv 2 * 480 + %threadIdx_x floordiv 4 * 24 + %threadIdx_y * 16 + %threadIdx_x * 2 + lane + 264]
        }
      }
    }
    func.return
  }
}

