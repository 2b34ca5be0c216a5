# RUN: %opt -p 'legalize-ops,lower-to-plan,specialize-single-rows{target="llvm"}' | filecheck %s
# RUN: %opt -p 'legalize-ops,lower-to-plan,specialize-single-rows{target="cuda"}' | filecheck %s --check-prefix GPU

from xtir.script import relax as R


# GPU-NOT: one_row
# CHECK: func.func private @matmul_one_row(%keys: index, %x1
# CHECK: tirx.if
# CHECK-NEXT: plan.launch @matmul_one_row(%keys, %q,
# CHECK-NEXT: } else {
# CHECK-NEXT: plan.launch @matmul(%rows, %keys, %q,
@R.function
def main(q: R.Tensor(("rows", 8), "float32"), k: R.Tensor((8, "keys"), "float32")):
    return R.matmul(q, k)


# -----


# CHECK-NOT: one_row
# CHECK: plan.launch @matmul(
@R.function
def main(q: R.Tensor(("n", 8), "float32"), k: R.Tensor((8, "n"), "float32")):
    return R.matmul(q, k)
