# RUN: %opt -p legalize-redistribute | filecheck %s

from xtir.script import relax as R

GRID = R.device_mesh((2, 2))


# The cut along mesh axis 0 stays.
# CHECK: relax.dist.to_local %x : !relax.tensor<[2, 2], f32>
# CHECK-NEXT: relax.ccl.allgather {{.*}} axis 0 over 1 of mesh [2, 2] : !relax.tensor<[4, 2], f32>
# CHECK-NEXT: relax.dist.replica_to_shard {{.*}} axis 1 over 1 of mesh [2, 2] : !relax.tensor<[4, 1], f32>
# CHECK-NEXT: relax.dist.to_global
@R.function
def main(x: R.DTensor((8, 2), "float32", GRID, "S[0], S[0]")):
    return R.dist.redistribute(x, GRID, "S[0], S[1]")
