// RUN: %opt -p apply-schedule | filecheck %s

// CHECK: func.func @main
// CHECK: stir.block "C_o" (S %vi_o < 1 = 0, R %vk_o < 2 = %k.0)
// CHECK: %A_1 = tirx.view %A[%vk_o * 4] sizes [4] : memref<4xui8>
// CHECK: %B_1 = tirx.view %B[0, %vk_o * 4] sizes [16, 4] : memref<16x4xi8>
// CHECK: %C_1 = tirx.view %C[0] sizes [16] : memref<16xi32>
// CHECK: tirx.dot unsigned %{{.*}}, %{{.*}}, %{{.*}} : vector<16xi32>, vector<4xi8>, vector<64xi8>
func.func @main(%A: memref<8xui8>, %B: memref<16x8xi8>, %C: memref<16xi32>) {
  tirx.for %i < 16 {
    tirx.for %k < 8 {
      stir.block "C" (S %vi < 16 = %i, R %vk < 8 = %k) {
        stir.init {
          %0 = arith.constant 0 : i32
          tirx.store %0, %C[%vi]
        }
        %1 = tirx.load %C[%vi]
        %2 = tirx.load %A[%vk]
        %3 = arith.extui %2 : i8 to i32
        %4 = tirx.load %B[%vi, %vk]
        %5 = arith.extsi %4 : i8 to i32
        %6 = arith.muli %3, %5 : i32
        %7 = arith.addi %1, %6 : i32
        tirx.store %7, %C[%vi]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1, %l2 = sched.get_loops %b0
  %l3, %l4 = sched.split %l2 [2, 4]
  sched.reorder %l3, %l1
  sched.tensorize %l1 "dot_16x4_u8i8"
  transform.yield
}

// -----

// CHECK: tensorize(i, "dot_16x4_u8i8") finds that block "C_o" differs from the description: loop k has 8 iterations, not 4
// CHECK: Split and reorder the loops to match, as tile_with_tensor_intrin does, and decompose any init.
func.func @main(%A: memref<8xui8>, %B: memref<16x8xi8>, %C: memref<16xi32>) {
  tirx.for %i < 16 {
    tirx.for %k < 8 {
      stir.block "C" (S %vi < 16 = %i, R %vk < 8 = %k) {
        stir.init {
          %0 = arith.constant 0 : i32
          tirx.store %0, %C[%vi]
        }
        %1 = tirx.load %C[%vi]
        %2 = tirx.load %A[%vk]
        %3 = arith.extui %2 : i8 to i32
        %4 = tirx.load %B[%vi, %vk]
        %5 = arith.extsi %4 : i8 to i32
        %6 = arith.muli %3, %5 : i32
        %7 = arith.addi %1, %6 : i32
        tirx.store %7, %C[%vi]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1, %l2 = sched.get_loops %b0
  sched.tensorize %l1 "dot_16x4_u8i8"
  transform.yield
}

// -----

// CHECK: tensorize(i, "dot_16x4_u8u8") fails: there is no tensor intrinsic 'dot_16x4_u8u8'; did you mean dot_16x4_u8i8?
func.func @main(%A: memref<8xui8>, %B: memref<16x8xi8>, %C: memref<16xi32>) {
  tirx.for %i < 16 {
    tirx.for %k < 8 {
      stir.block "C" (S %vi < 16 = %i, R %vk < 8 = %k) {
        stir.init {
          %0 = arith.constant 0 : i32
          tirx.store %0, %C[%vi]
        }
        %1 = tirx.load %C[%vi]
        %2 = tirx.load %A[%vk]
        %3 = arith.extui %2 : i8 to i32
        %4 = tirx.load %B[%vi, %vk]
        %5 = arith.extsi %4 : i8 to i32
        %6 = arith.muli %3, %5 : i32
        %7 = arith.addi %1, %6 : i32
        tirx.store %7, %C[%vi]
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %b0 = sched.get_block "C" in %f
  %l1, %l2 = sched.get_loops %b0
  sched.tensorize %l1 "dot_16x4_u8u8"
  transform.yield
}
