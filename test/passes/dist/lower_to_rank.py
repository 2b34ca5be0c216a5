# RUN: %opt -p 'propagate-sharding,legalize-redistribute,lower-global-view-to-local-view,lower-dist-ir,lower-to-rank{rank=1}' | filecheck %s
# RUN: %opt -p 'propagate-sharding,legalize-redistribute,lower-global-view-to-local-view,lower-dist-ir,lower-to-rank{rank=2}' | filecheck %s --check-prefix NONE
# RUN: %opt -p lower-to-rank | filecheck %s --check-prefix EARLY
# RUN: %opt -p lower-relax | xtir-opt | filecheck %s --check-prefix PLAN

from xtir.script import relax as R

ROW = R.device_mesh((2,))


# NONE: error: {{.*}}the mesh [2] has no rank 2
# EARLY: error: {{.*}}run lower-dist-ir first
# PLAN: plan.collective "allgather" over 0
# CHECK: rank = 1
# CHECK-NEXT: relax.constant <[2], f32, [3.0, 4.0]>
# CHECK: relax.ccl.allgather {{.*}} axis 0
# CHECK: relax.permute_dims
# CHECK: relax.ccl.allgather
# CHECK-NEXT: relax.max
@R.function
def main(x: R.DTensor((3, 4), "float32", ROW, "S[1]")):
    y = x * R.const([1.0, 2.0, 3.0, 4.0])
    return R.dist.redistribute(y, ROW, "R"), R.max(y)
