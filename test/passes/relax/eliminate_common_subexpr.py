# RUN: %opt -p 'eliminate-common-subexpr' | filecheck %s

from xtir.script import relax as R


# CHECK: %a = relax.sum(%x) {axis = [0 : i64]}
# CHECK-NEXT: %c = relax.sum(%x) {axis = [1 : i64]}
# CHECK-NEXT: relax.if
# CHECK-NEXT: relax.add(%a, %a)
# CHECK: } else {
# CHECK-NEXT: relax.add(%a, %a)
@R.function
def main(x: R.Tensor((3, 3), "float32"), flag: R.Tensor((), "bool")):
    a = R.sum(x, 0)
    b = R.sum(x, 0)
    c = R.sum(x, 1)
    if flag:
        y = a + b
    else:
        y = (a + R.sum(x, 0)) * c
    return y
