// RUN: %opt -p apply-schedule | filecheck %s

// The mask hides the later tiles of keys.
// CHECK: func.func @main
// CHECK: tirx.for %step < {{.*}}%tile
// CHECK: stir.block "O_peak"
// CHECK: stir.block "O" (S
func.func @main(%Q: memref<5x3xf32>, %K: memref<9x3xf32>, %V: memref<9x2xf32>, %O: memref<5x2xf32>) {
  %S = tirx.alloc : memref<5x9xf32>
  %X = tirx.alloc : memref<5x9xf32>
  %M = tirx.alloc : memref<5xf32>
  %L = tirx.alloc : memref<5xf32>
  tirx.for %i_ < 5 {
    tirx.for %j_ < 9 {
      tirx.for %d_ < 3 {
        stir.block "S" (S %i < 5 = %i_, S %j < 9 = %j_, R %d < 3 = %d_) {
          stir.init {
            %0 = arith.constant 0.000000e+00 : f32
            tirx.store %0, %S[%i, %j]
          }
          %1 = tirx.load %S[%i, %j]
          %2 = tirx.load %Q[%i, %d]
          %3 = tirx.load %K[%j, %d]
          %4 = arith.mulf %2, %3 : f32
          %5 = arith.addf %1, %4 : f32
          tirx.store %5, %S[%i, %j]
        }
      }
    }
  }
  tirx.for %i__1 < 5 {
    tirx.for %j__1 < 9 {
      stir.block "X" (S %i_1 < 5 = %i__1, S %j_1 < 9 = %j__1) {
        %6 = tirx.test %j_1 < %i_1 + 1
        %7 = tirx.load %S[%i_1, %j_1]
        %8 = arith.constant 2.500000e-01 : f32
        %9 = arith.mulf %7, %8 : f32
        %10 = arith.constant 0xff800000 : f32
        %11 = arith.select %6, %9, %10 : f32
        tirx.store %11, %X[%i_1, %j_1]
      }
    }
  }
  tirx.for %i__2 < 5 {
    tirx.for %j__2 < 9 {
      stir.block "M" (S %i_2 < 5 = %i__2, R %j_2 < 9 = %j__2) {
        stir.init {
          %12 = arith.constant -3.40282347e+38 : f32
          tirx.store %12, %M[%i_2]
        }
        %13 = tirx.load %M[%i_2]
        %14 = tirx.load %X[%i_2, %j_2]
        %15 = arith.maximumf %13, %14 : f32
        tirx.store %15, %M[%i_2]
      }
    }
  }
  tirx.for %i__3 < 5 {
    tirx.for %j__3 < 9 {
      stir.block "L" (S %i_3 < 5 = %i__3, R %j_3 < 9 = %j__3) {
        stir.init {
          %16 = arith.constant 0.000000e+00 : f32
          tirx.store %16, %L[%i_3]
        }
        %17 = tirx.load %L[%i_3]
        %18 = tirx.load %X[%i_3, %j_3]
        %19 = tirx.load %M[%i_3]
        %20 = arith.subf %18, %19 : f32
        %21 = math.exp %20 : f32
        %22 = arith.addf %17, %21 : f32
        tirx.store %22, %L[%i_3]
      }
    }
  }
  tirx.for %i__4 < 5 {
    tirx.for %f_ < 2 {
      tirx.for %j__4 < 9 {
        stir.block "O" (S %i_4 < 5 = %i__4, S %f < 2 = %f_, R %j_4 < 9 = %j__4) {
          stir.init {
            %23 = arith.constant 0.000000e+00 : f32
            tirx.store %23, %O[%i_4, %f]
          }
          %24 = tirx.load %O[%i_4, %f]
          %25 = tirx.load %X[%i_4, %j_4]
          %26 = tirx.load %M[%i_4]
          %27 = arith.subf %25, %26 : f32
          %28 = math.exp %27 : f32
          %29 = tirx.load %L[%i_4]
          %30 = arith.divf %28, %29 : f32
          %31 = tirx.load %V[%j_4, %f]
          %32 = arith.mulf %30, %31 : f32
          %33 = arith.addf %24, %32 : f32
          tirx.store %33, %O[%i_4, %f]
        }
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %o = sched.get_block "O" in %f
  sched.online_softmax %o 2 4
  transform.yield
}

// -----

// CHECK: func.func @main
// CHECK: tirx.for %split < 2
// CHECK: stir.block "O_mixed"
func.func @main(%Q: memref<5x3xf32>, %K: memref<9x3xf32>, %V: memref<9x2xf32>, %O: memref<5x2xf32>) {
  %S = tirx.alloc : memref<5x9xf32>
  %X = tirx.alloc : memref<5x9xf32>
  %M = tirx.alloc : memref<5xf32>
  %L = tirx.alloc : memref<5xf32>
  tirx.for %i_ < 5 {
    tirx.for %j_ < 9 {
      tirx.for %d_ < 3 {
        stir.block "S" (S %i < 5 = %i_, S %j < 9 = %j_, R %d < 3 = %d_) {
          stir.init {
            %0 = arith.constant 0.000000e+00 : f32
            tirx.store %0, %S[%i, %j]
          }
          %1 = tirx.load %S[%i, %j]
          %2 = tirx.load %Q[%i, %d]
          %3 = tirx.load %K[%j, %d]
          %4 = arith.mulf %2, %3 : f32
          %5 = arith.addf %1, %4 : f32
          tirx.store %5, %S[%i, %j]
        }
      }
    }
  }
  tirx.for %i__1 < 5 {
    tirx.for %j__1 < 9 {
      stir.block "X" (S %i_1 < 5 = %i__1, S %j_1 < 9 = %j__1) {
        %6 = tirx.load %S[%i_1, %j_1]
        %7 = arith.constant 2.500000e-01 : f32
        %8 = arith.mulf %6, %7 : f32
        tirx.store %8, %X[%i_1, %j_1]
      }
    }
  }
  tirx.for %i__2 < 5 {
    tirx.for %j__2 < 9 {
      stir.block "M" (S %i_2 < 5 = %i__2, R %j_2 < 9 = %j__2) {
        stir.init {
          %9 = arith.constant -3.40282347e+38 : f32
          tirx.store %9, %M[%i_2]
        }
        %10 = tirx.load %M[%i_2]
        %11 = tirx.load %X[%i_2, %j_2]
        %12 = arith.maximumf %10, %11 : f32
        tirx.store %12, %M[%i_2]
      }
    }
  }
  tirx.for %i__3 < 5 {
    tirx.for %j__3 < 9 {
      stir.block "L" (S %i_3 < 5 = %i__3, R %j_3 < 9 = %j__3) {
        stir.init {
          %13 = arith.constant 0.000000e+00 : f32
          tirx.store %13, %L[%i_3]
        }
        %14 = tirx.load %L[%i_3]
        %15 = tirx.load %X[%i_3, %j_3]
        %16 = tirx.load %M[%i_3]
        %17 = arith.subf %15, %16 : f32
        %18 = math.exp %17 : f32
        %19 = arith.addf %14, %18 : f32
        tirx.store %19, %L[%i_3]
      }
    }
  }
  tirx.for %i__4 < 5 {
    tirx.for %f_ < 2 {
      tirx.for %j__4 < 9 {
        stir.block "O" (S %i_4 < 5 = %i__4, S %f < 2 = %f_, R %j_4 < 9 = %j__4) {
          stir.init {
            %20 = arith.constant 0.000000e+00 : f32
            tirx.store %20, %O[%i_4, %f]
          }
          %21 = tirx.load %O[%i_4, %f]
          %22 = tirx.load %X[%i_4, %j_4]
          %23 = tirx.load %M[%i_4]
          %24 = arith.subf %22, %23 : f32
          %25 = math.exp %24 : f32
          %26 = tirx.load %L[%i_4]
          %27 = arith.divf %25, %26 : f32
          %28 = tirx.load %V[%j_4, %f]
          %29 = arith.mulf %27, %28 : f32
          %30 = arith.addf %21, %29 : f32
          tirx.store %30, %O[%i_4, %f]
        }
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %o = sched.get_block "O" in %f
  sched.online_softmax %o 4 2 {splits = 2}
  transform.yield
}

// -----

// CHECK: needs block "L" to sum the same exponentials
func.func @main(%Q: memref<5x3xf32>, %K: memref<9x3xf32>, %V: memref<9x2xf32>, %O: memref<5x2xf32>) {
  %S = tirx.alloc : memref<5x9xf32>
  %X = tirx.alloc : memref<5x9xf32>
  %M = tirx.alloc : memref<5xf32>
  %L = tirx.alloc : memref<5xf32>
  tirx.for %i_ < 5 {
    tirx.for %j_ < 9 {
      tirx.for %d_ < 3 {
        stir.block "S" (S %i < 5 = %i_, S %j < 9 = %j_, R %d < 3 = %d_) {
          stir.init {
            %0 = arith.constant 0.000000e+00 : f32
            tirx.store %0, %S[%i, %j]
          }
          %1 = tirx.load %S[%i, %j]
          %2 = tirx.load %Q[%i, %d]
          %3 = tirx.load %K[%j, %d]
          %4 = arith.mulf %2, %3 : f32
          %5 = arith.addf %1, %4 : f32
          tirx.store %5, %S[%i, %j]
        }
      }
    }
  }
  tirx.for %i__1 < 5 {
    tirx.for %j__1 < 9 {
      stir.block "X" (S %i_1 < 5 = %i__1, S %j_1 < 9 = %j__1) {
        %6 = tirx.load %S[%i_1, %j_1]
        %7 = arith.constant 2.500000e-01 : f32
        %8 = arith.mulf %6, %7 : f32
        tirx.store %8, %X[%i_1, %j_1]
      }
    }
  }
  tirx.for %i__2 < 5 {
    tirx.for %j__2 < 9 {
      stir.block "M" (S %i_2 < 5 = %i__2, R %j_2 < 9 = %j__2) {
        stir.init {
          %9 = arith.constant -3.40282347e+38 : f32
          tirx.store %9, %M[%i_2]
        }
        %10 = tirx.load %M[%i_2]
        %11 = tirx.load %X[%i_2, %j_2]
        %12 = arith.maximumf %10, %11 : f32
        tirx.store %12, %M[%i_2]
      }
    }
  }
  tirx.for %i__3 < 5 {
    tirx.for %j__3 < 9 {
      stir.block "L" (S %i_3 < 5 = %i__3, R %j_3 < 9 = %j__3) {
        stir.init {
          %13 = arith.constant 0.000000e+00 : f32
          tirx.store %13, %L[%i_3]
        }
        %14 = tirx.load %L[%i_3]
        %15 = tirx.load %X[%i_3, %j_3]
        %16 = math.exp %15 : f32
        %17 = arith.addf %14, %16 : f32
        tirx.store %17, %L[%i_3]
      }
    }
  }
  tirx.for %i__4 < 5 {
    tirx.for %f_ < 2 {
      tirx.for %j__4 < 9 {
        stir.block "O" (S %i_4 < 5 = %i__4, S %f < 2 = %f_, R %j_4 < 9 = %j__4) {
          stir.init {
            %18 = arith.constant 0.000000e+00 : f32
            tirx.store %18, %O[%i_4, %f]
          }
          %19 = tirx.load %O[%i_4, %f]
          %20 = tirx.load %X[%i_4, %j_4]
          %21 = tirx.load %M[%i_4]
          %22 = arith.subf %20, %21 : f32
          %23 = math.exp %22 : f32
          %24 = tirx.load %L[%i_4]
          %25 = arith.divf %23, %24 : f32
          %26 = tirx.load %V[%j_4, %f]
          %27 = arith.mulf %25, %26 : f32
          %28 = arith.addf %19, %27 : f32
          tirx.store %28, %O[%i_4, %f]
        }
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %o = sched.get_block "O" in %f
  sched.online_softmax %o 2 4
  transform.yield
}

// -----

// CHECK: needs nothing else to use L
func.func @main(%Q: memref<5x3xf32>, %K: memref<9x3xf32>, %V: memref<9x2xf32>, %O: memref<5x2xf32>, %Y: memref<5xf32>) {
  %S = tirx.alloc : memref<5x9xf32>
  %X = tirx.alloc : memref<5x9xf32>
  %M = tirx.alloc : memref<5xf32>
  %L = tirx.alloc : memref<5xf32>
  tirx.for %i_ < 5 {
    tirx.for %j_ < 9 {
      tirx.for %d_ < 3 {
        stir.block "S" (S %i < 5 = %i_, S %j < 9 = %j_, R %d < 3 = %d_) {
          stir.init {
            %0 = arith.constant 0.000000e+00 : f32
            tirx.store %0, %S[%i, %j]
          }
          %1 = tirx.load %S[%i, %j]
          %2 = tirx.load %Q[%i, %d]
          %3 = tirx.load %K[%j, %d]
          %4 = arith.mulf %2, %3 : f32
          %5 = arith.addf %1, %4 : f32
          tirx.store %5, %S[%i, %j]
        }
      }
    }
  }
  tirx.for %i__1 < 5 {
    tirx.for %j__1 < 9 {
      stir.block "X" (S %i_1 < 5 = %i__1, S %j_1 < 9 = %j__1) {
        %6 = tirx.load %S[%i_1, %j_1]
        %7 = arith.constant 2.500000e-01 : f32
        %8 = arith.mulf %6, %7 : f32
        tirx.store %8, %X[%i_1, %j_1]
      }
    }
  }
  tirx.for %i__2 < 5 {
    tirx.for %j__2 < 9 {
      stir.block "M" (S %i_2 < 5 = %i__2, R %j_2 < 9 = %j__2) {
        stir.init {
          %9 = arith.constant -3.40282347e+38 : f32
          tirx.store %9, %M[%i_2]
        }
        %10 = tirx.load %M[%i_2]
        %11 = tirx.load %X[%i_2, %j_2]
        %12 = arith.maximumf %10, %11 : f32
        tirx.store %12, %M[%i_2]
      }
    }
  }
  tirx.for %i__3 < 5 {
    tirx.for %j__3 < 9 {
      stir.block "L" (S %i_3 < 5 = %i__3, R %j_3 < 9 = %j__3) {
        stir.init {
          %13 = arith.constant 0.000000e+00 : f32
          tirx.store %13, %L[%i_3]
        }
        %14 = tirx.load %L[%i_3]
        %15 = tirx.load %X[%i_3, %j_3]
        %16 = tirx.load %M[%i_3]
        %17 = arith.subf %15, %16 : f32
        %18 = math.exp %17 : f32
        %19 = arith.addf %14, %18 : f32
        tirx.store %19, %L[%i_3]
      }
    }
  }
  tirx.for %i__4 < 5 {
    tirx.for %f_ < 2 {
      tirx.for %j__4 < 9 {
        stir.block "O" (S %i_4 < 5 = %i__4, S %f < 2 = %f_, R %j_4 < 9 = %j__4) {
          stir.init {
            %20 = arith.constant 0.000000e+00 : f32
            tirx.store %20, %O[%i_4, %f]
          }
          %21 = tirx.load %O[%i_4, %f]
          %22 = tirx.load %X[%i_4, %j_4]
          %23 = tirx.load %M[%i_4]
          %24 = arith.subf %22, %23 : f32
          %25 = math.exp %24 : f32
          %26 = tirx.load %L[%i_4]
          %27 = arith.divf %25, %26 : f32
          %28 = tirx.load %V[%j_4, %f]
          %29 = arith.mulf %27, %28 : f32
          %30 = arith.addf %21, %29 : f32
          tirx.store %30, %O[%i_4, %f]
        }
      }
    }
  }
  tirx.for %i__5 < 5 {
    stir.block "Y" (S %i_5 < 5 = %i__5) {
      %31 = tirx.load %L[%i_5]
      tirx.store %31, %Y[%i_5]
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %o = sched.get_block "O" in %f
  sched.online_softmax %o 2 4
  transform.yield
}

// -----

// CHECK: needs rows, keys and splits of at least 1
func.func @main(%Q: memref<5x3xf32>, %K: memref<9x3xf32>, %V: memref<9x2xf32>, %O: memref<5x2xf32>) {
  %S = tirx.alloc : memref<5x9xf32>
  %X = tirx.alloc : memref<5x9xf32>
  %M = tirx.alloc : memref<5xf32>
  %L = tirx.alloc : memref<5xf32>
  tirx.for %i_ < 5 {
    tirx.for %j_ < 9 {
      tirx.for %d_ < 3 {
        stir.block "S" (S %i < 5 = %i_, S %j < 9 = %j_, R %d < 3 = %d_) {
          stir.init {
            %0 = arith.constant 0.000000e+00 : f32
            tirx.store %0, %S[%i, %j]
          }
          %1 = tirx.load %S[%i, %j]
          %2 = tirx.load %Q[%i, %d]
          %3 = tirx.load %K[%j, %d]
          %4 = arith.mulf %2, %3 : f32
          %5 = arith.addf %1, %4 : f32
          tirx.store %5, %S[%i, %j]
        }
      }
    }
  }
  tirx.for %i__1 < 5 {
    tirx.for %j__1 < 9 {
      stir.block "X" (S %i_1 < 5 = %i__1, S %j_1 < 9 = %j__1) {
        %6 = tirx.load %S[%i_1, %j_1]
        %7 = arith.constant 2.500000e-01 : f32
        %8 = arith.mulf %6, %7 : f32
        tirx.store %8, %X[%i_1, %j_1]
      }
    }
  }
  tirx.for %i__2 < 5 {
    tirx.for %j__2 < 9 {
      stir.block "M" (S %i_2 < 5 = %i__2, R %j_2 < 9 = %j__2) {
        stir.init {
          %9 = arith.constant -3.40282347e+38 : f32
          tirx.store %9, %M[%i_2]
        }
        %10 = tirx.load %M[%i_2]
        %11 = tirx.load %X[%i_2, %j_2]
        %12 = arith.maximumf %10, %11 : f32
        tirx.store %12, %M[%i_2]
      }
    }
  }
  tirx.for %i__3 < 5 {
    tirx.for %j__3 < 9 {
      stir.block "L" (S %i_3 < 5 = %i__3, R %j_3 < 9 = %j__3) {
        stir.init {
          %13 = arith.constant 0.000000e+00 : f32
          tirx.store %13, %L[%i_3]
        }
        %14 = tirx.load %L[%i_3]
        %15 = tirx.load %X[%i_3, %j_3]
        %16 = tirx.load %M[%i_3]
        %17 = arith.subf %15, %16 : f32
        %18 = math.exp %17 : f32
        %19 = arith.addf %14, %18 : f32
        tirx.store %19, %L[%i_3]
      }
    }
  }
  tirx.for %i__4 < 5 {
    tirx.for %f_ < 2 {
      tirx.for %j__4 < 9 {
        stir.block "O" (S %i_4 < 5 = %i__4, S %f < 2 = %f_, R %j_4 < 9 = %j__4) {
          stir.init {
            %20 = arith.constant 0.000000e+00 : f32
            tirx.store %20, %O[%i_4, %f]
          }
          %21 = tirx.load %O[%i_4, %f]
          %22 = tirx.load %X[%i_4, %j_4]
          %23 = tirx.load %M[%i_4]
          %24 = arith.subf %22, %23 : f32
          %25 = math.exp %24 : f32
          %26 = tirx.load %L[%i_4]
          %27 = arith.divf %25, %26 : f32
          %28 = tirx.load %V[%j_4, %f]
          %29 = arith.mulf %27, %28 : f32
          %30 = arith.addf %21, %29 : f32
          tirx.store %30, %O[%i_4, %f]
        }
      }
    }
  }
  func.return
}
transform.named_sequence @__transform_main(%f: !transform.any_op) {
  %o = sched.get_block "O" in %f
  sched.online_softmax %o 0 4
  transform.yield
}
