# RUN: %opt -p 'decompose-ops-for-inference{keep-training=true},fold-constant,canonicalize-bindings,dead-code-elimination' | filecheck %s

from xtir.script import relax as R


# CHECK: [[SCALE:%.*]] = relax.constant <[2, 1], f32, [1.0, 2.0]>
# CHECK-NEXT: relax.multiply(%x, [[SCALE]])
# CHECK-NEXT: relax.constant <[2, 1], f32, [-2.0, -4.0]>
# CHECK-NEXT: relax.add
# CHECK-NEXT: relax.nn.batch_norm
@R.function
def main(x: R.Tensor(("n", 2, 3), "float32")):
    gamma, one = R.const([2.0, 4.0]), R.const([4.0, 4.0])
    y = R.nn.batch_norm(x, gamma, gamma, one, one, 1, 0.0, training=False)[0]
    return R.nn.batch_norm(y, gamma, gamma, one, one, 1)


# -----


# The second mean dwarfs its spread, so a shift would cancel the digits that matter.
# CHECK: [[MEAN:%.*]] = relax.constant <[2], f32, [1.0, 100000.0]>
# CHECK-NEXT: relax.subtract(%x, [[MEAN]])
# CHECK: relax.multiply
@R.function
def main(x: R.Tensor(("n", 2), "float32")):
    one = R.const([1.0, 1.0])
    return R.nn.batch_norm(x, one, one, R.const([1.0, 1e5]), one, 1, training=False)[0]
