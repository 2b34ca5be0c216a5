builtin.module {
  ir.info version 1
  func.func @main(%n: index, %A: memref<?x6xf32>, %W: memref<6x10xf32>, %C: memref<?x10xf32>) attributes {tirx.index_type = i64} {
    tirx.assume_shape %A[%n, 6]
    tirx.assume_shape %C[%n, 10]
    %S = tirx.alloc [%n, 10] : memref<?x10xf32>
    %W_local = tirx.alloc : memref<3x6x4xf32, "local">
    tirx.for %axis0 < 3 {
      tirx.for %axis1 < 6 {
        tirx.for %axis2 < 4 {
          stir.block "W_local" (S %v_axis0 < 3 = %axis0, S %v_axis1 < 6 = %axis1, S %v_axis2 < 4 = %axis2) {
            %0 = tirx.test %v_axis0 * 4 + %v_axis2 < 10
            %1 = tirx.if %0 -> f32 {
              %2 = tirx.load %W[%v_axis1, %v_axis0 * 4 + %v_axis2]
              tirx.yield %2
            } else {
              %3 = arith.constant 0.000000e+00 : f32
              tirx.yield %3
            }
            tirx.store %1, %W_local[%v_axis0, %v_axis1, %v_axis2]
          }
        }
      }
    }
    tirx.for parallel %i.0_j.0_fused < (%n + 3) floordiv 4 * 2 {
      tirx.for %i.1_init < 4 {
        tirx.for %j.1_init < 5 {
          stir.block "sum_init" (S %vi < %n = %i.0_j.0_fused floordiv 2 * 4 + %i.1_init, S %vj < 10 = %i.0_j.0_fused mod 2 * 5 + %j.1_init) where %i.0_j.0_fused floordiv 2 * 4 + %i.1_init < %n {
            %4 = arith.constant 0.000000e+00 : f32
            tirx.store %4, %S[%vi, %vj]
          }
        }
      }
      tirx.for %k < 6 attributes {notes = {limit = 0x7ff0000000000000 : f64, names = ["a", 1 : i64]}} {
        tirx.for unrolled %i.1 < 4 {
          tirx.for vectorized %j.1 < 5 {
            stir.block "sum_update" (S %vi_1 < %n = %i.0_j.0_fused floordiv 2 * 4 + %i.1, S %vj_1 < 10 = %i.0_j.0_fused mod 2 * 5 + %j.1, R %vk < 6 = %k) where %i.0_j.0_fused floordiv 2 * 4 + %i.1 < %n {
              %5 = tirx.load %S[%vi_1, %vj_1]
              %6 = tirx.load %A[%vi_1, %vk]
              %7 = arith.constant 2.000000e+00 : f32
              %8 = arith.mulf %6, %7 : f32
              %9 = tirx.load %W_local[%vj_1 floordiv 4, %vk, %vj_1 mod 4]
              %10 = arith.mulf %8, %9 : f32
              %11 = arith.addf %5, %10 : f32
              tirx.store %11, %S[%vi_1, %vj_1]
            }
          }
        }
      }
      tirx.for %ax0 < 4 {
        tirx.for %ax1 < 5 {
          stir.block "relu" (S %vi_2 < %n = %i.0_j.0_fused floordiv 2 * 4 + %ax0, S %vj_2 < 10 = %i.0_j.0_fused mod 2 * 5 + %ax1) where %i.0_j.0_fused floordiv 2 * 4 + %ax0 < %n {
            %12 = tirx.load %S[%vi_2, %vj_2]
            %13 = arith.constant 0.000000e+00 : f32
            %14 = arith.maximumf %12, %13 : f32
            tirx.store %14, %C[%vi_2, %vj_2]
          }
        }
      }
    }
    func.return
  }
}
