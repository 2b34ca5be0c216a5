# RUN: %opt -p 'to-non-dataflow' | filecheck %s

from xtir.script import relax as R


# CHECK: relax.func @main
# CHECK-NEXT: %y = relax.exp(%x)
# CHECK-NEXT: %z = relax.add(%y, %x)
# CHECK-NEXT: relax.return %z
@R.function
def main(x: R.Tensor(("n",), "float32")):
    with R.dataflow():
        y = R.exp(x)
        R.output(y)
    z = y + x
    return z
