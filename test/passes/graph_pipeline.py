# RUN: %opt -p lower-relax | filecheck %s
# RUN: xtir-opt %s -t llvm | filecheck %s --check-prefix LLVM
# RUN: xtir-opt %s -t tvmscript | xtir-opt -f py -t tvmscript | filecheck %s --check-prefix SCRIPT
# RUN: xtir run %s --size n=3 --check | filecheck %s --check-prefix RAN

from xtir.script import relax as R


# CHECK: func.func private @fused_conv2d_multiply_add_relu(
# CHECK: func.func @main
# CHECK: plan.launch @fused_conv2d_multiply_add_relu(
# CHECK-NOT: plan.launch
# CHECK-NOT: plan.copy
# LLVM: call i64 @"xtir.kernel.fused_conv2d_multiply_add_relu"(ptr
# SCRIPT: y: R.Tensor((n, 2, 4, 4), dtype="float32") = R.nn.conv2d(x, w, padding=[1])
# RAN: result output: float32 of shape (3, 32)
# RAN-NEXT: check passed
@R.function
def main(x: R.Tensor(("n", 3, 4, 4), "float32"), w: R.Tensor((2, 3, 3, 3), "float32")):
    statistic = R.const([0.5, 2.0])
    with R.dataflow():
        y = R.nn.conv2d(x, w, padding=1)
        z = R.nn.batch_norm(y, statistic, statistic, statistic, statistic, 1, training=False)[0]
        result = R.nn.batch_flatten(R.nn.relu(z))
        R.output(result)
    return result
