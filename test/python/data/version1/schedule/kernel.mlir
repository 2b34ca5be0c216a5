builtin.module {
  ir.info version 1
  func.func @main(%n: index, %A: memref<?x6xf32>, %W: memref<6x10xf32>, %C: memref<?x10xf32>) attributes {tirx.index_type = i64} {
    tirx.assume_shape %A[%n, 6]
    tirx.assume_shape %C[%n, 10]
    %P = tirx.alloc [%n, 6] : memref<?x6xf32>
    %S = tirx.alloc [%n, 10] : memref<?x10xf32>
    tirx.for %i < %n {
      tirx.for %k < 6 {
        stir.block "scale" (S %vi < %n = %i, S %vk < 6 = %k) {
          %0 = tirx.load %A[%vi, %vk]
          %1 = arith.constant 2.000000e+00 : f32
          %2 = arith.mulf %0, %1 : f32
          tirx.store %2, %P[%vi, %vk]
        }
      }
    }
    tirx.for %i_1 < %n {
      tirx.for %j < 10 {
        tirx.for %k_1 < 6 {
          stir.block "sum" (S %vi_1 < %n = %i_1, S %vj < 10 = %j, R %vk_1 < 6 = %k_1) {
            stir.init {
              %3 = arith.constant 0.000000e+00 : f32
              tirx.store %3, %S[%vi_1, %vj]
            }
            %4 = tirx.load %S[%vi_1, %vj]
            %5 = tirx.load %P[%vi_1, %vk_1]
            %6 = tirx.load %W[%vk_1, %vj]
            %7 = arith.mulf %5, %6 : f32
            %8 = arith.addf %4, %7 : f32
            tirx.store %8, %S[%vi_1, %vj]
          }
        }
      }
    }
    tirx.for %i_2 < %n {
      tirx.for %j_1 < 10 {
        stir.block "relu" (S %vi_2 < %n = %i_2, S %vj_1 < 10 = %j_1) {
          %9 = tirx.load %S[%vi_2, %vj_1]
          %10 = arith.constant 0.000000e+00 : f32
          %11 = arith.maximumf %9, %10 : f32
          tirx.store %11, %C[%vi_2, %vj_1]
        }
      }
    }
    func.return
  }
}
