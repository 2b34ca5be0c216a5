# RUN: %opt -p expand-math | filecheck %s
# The accuracy is tested in python/test_math_accuracy.py.
from xtir.script import tirx as T


# CHECK-LABEL: @main
# CHECK-NOT:   {{math.exp|math.log|math.tanh|math.erf|math.powf|math.rsqrt|tirx.sigmoid}}
# Only the largest angles go to the C library.
# CHECK:       tirx.if
# CHECK-NEXT:  math.sin {{.*}} f64
@T.prim_func
def single(A: T.Buffer((8,), "float32"), B: T.Buffer((8, 8), "float32")):
    for i in range(8):
        B[0, i] = T.exp(A[i])
        B[1, i] = T.log(A[i])
        B[2, i] = T.tanh(A[i])
        B[3, i] = T.erf(A[i])
        B[4, i] = T.pow(A[i], A[7 - i])
        B[5, i] = T.rsqrt(A[i])
        B[6, i] = T.sigmoid(A[i])
        B[7, i] = T.sin(A[i])


# -----


# CHECK-LABEL: @main
# CHECK:       arith.extf {{.*}} f16 to f32
# CHECK-NOT:   math.exp
# CHECK:       arith.truncf {{.*}} f32 to f16
@T.prim_func
def half(A: T.Buffer((1,), "float16")):
    A[0] = T.exp(A[0])


# -----


# CHECK-LABEL: @main
# CHECK:       %[[X:.*]] = math.exp
# CHECK:       arith.mulf %[[X]], %[[X]]
# CHECK-NOT:   math.powf
@T.prim_func
def double(A: T.Buffer((1,), "float64")):
    A[0] = T.pow(T.exp(A[0]), 2)
