# RUN: %opt -p lower-init-block -t tvmscript | filecheck %s
# RUN: xtir-opt -f py -o %t.mlir < %S/Inputs/row_sums.py
# RUN: filecheck %s --check-prefix STDIN < %t.mlir
# STDIN: func.func @main(%n: index, %A: memref<?x8xf32>, %B: memref<?xf32>)

from tvm.script import tirx as T

raise SystemExit("a script is never executed")


# CHECK-LABEL: def main(
# CHECK:       if vk == 0:
@T.prim_func
def total(A: T.Buffer((8,), "int32"), B: T.Buffer((1,), "int32")):
    for k in range(8):
        with T.sblock("B"):
            vk = T.axis.reduce(8, k)
            with T.init():
                B[0] = 0
            B[0] = B[0] + A[vk]


# -----


# CHECK: error: {{.*}}opt.py:[[# @LINE + 3]]:12: {{.*}}eval
@T.prim_func
def calls_python(A: T.Buffer((8,), "int32")):
    A[0] = eval("1")
