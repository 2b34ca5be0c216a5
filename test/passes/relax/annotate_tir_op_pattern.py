# RUN: %opt -p 'legalize-ops,annotate-tir-op-pattern' | filecheck %s

from xtir.script import relax as R


# CHECK: @exp({{.*}}op_pattern = 0
# CHECK: @add({{.*}}op_pattern = 1
# CHECK: @permute_dims({{.*}}op_pattern = 2
# CHECK: @softmax({{.*}}op_pattern = 3
# CHECK: @matmul({{.*}}op_pattern = 4
# CHECK: @cumsum({{.*}}op_pattern = 8
@R.function
def main(x: R.Tensor((3, 4), "float32"), bias: R.Tensor((4,), "float32")):
    return R.cumsum(R.nn.softmax(R.permute_dims(R.exp(x) + bias)) @ x)
