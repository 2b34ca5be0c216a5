// RUN: xtir-opt %s --split-input-file --print-diagnostics --print-op-generic | filecheck %s --check-prefix GENERIC
// RUN: %opt -p propagate-sharding,legalize-redistribute,lower-global-view-to-local-view,lower-dist-ir | filecheck %s --check-prefix LOWERED
// RUN: %opt | filecheck %s

// GENERIC: "relax.ccl.allreduce"(%own) <{mesh = #relax.mesh<[2, 2] ranks [0, 2, 1, 3]>
// LOWERED: relax.func @main(%x: !relax.tensor<[n_over_2, 4], f32>)
// CHECK: relax.func @main(%x: !relax.tensor<[n, 4], f32>)
relax.func @main(%x: !relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 2], f32, mesh [2, 2] ranks [0, 2, 1, 3] "S[0], R"> {
  // CHECK-NEXT: %rows = relax.dist.annotate_sharding %x, mesh [2, 2] ranks [0, 2, 1, 3] "S[0], R"
  %rows = relax.dist.annotate_sharding %x, mesh [2, 2] ranks [0, 2, 1, 3] "S[0], R"
  // CHECK-NEXT: %both = relax.dist.redistribute %rows, mesh [2, 2] ranks [0, 2, 1, 3] "S[0], S[1]"
  %both = relax.dist.redistribute %rows, mesh [2, 2] ranks [0, 2, 1, 3] "S[0], S[1]"
  // CHECK-NEXT: %own = relax.dist.to_local %both : !relax.tensor<[n floordiv 2, 2], f32>
  %own = relax.dist.to_local %both : !relax.tensor<[n floordiv 2, 2], f32>
  // CHECK-NEXT: %a = relax.ccl.allreduce %own max over 1 of mesh [2, 2] ranks [0, 2, 1, 3] : !relax.tensor<[n floordiv 2, 2], f32>
  %a = relax.ccl.allreduce %own max over 1 of mesh [2, 2] ranks [0, 2, 1, 3]
  // CHECK-NEXT: %b = relax.ccl.allgather %a axis 1 over 0 of {{.*}} : !relax.tensor<[n floordiv 2, 4], f32>
  %b = relax.ccl.allgather %a axis 1 over 0 of mesh [2, 2] ranks [0, 2, 1, 3]
  // CHECK-NEXT: %c = relax.ccl.reduce_scatter %b avg axis 1 over 1 of {{.*}} : !relax.tensor<[n floordiv 2, 2], f32>
  %c = relax.ccl.reduce_scatter %b avg axis 1 over 1 of mesh [2, 2] ranks [0, 2, 1, 3]
  // CHECK-NEXT: %d = relax.ccl.scatter %b axis 1 over 0 of
  %d = relax.ccl.scatter %b axis 1 over 0 of mesh [2, 2] ranks [0, 2, 1, 3]
  // CHECK-NEXT: %e = relax.dist.replica_to_shard %b axis 1 over 0 of
  %e = relax.dist.replica_to_shard %b axis 1 over 0 of mesh [2, 2] ranks [0, 2, 1, 3]
  %f = relax.add(%c, %d)
  %g = relax.multiply(%f, %e)
  // CHECK: %h = relax.ccl.broadcast %g over 1 of
  %h = relax.ccl.broadcast %g over 1 of mesh [2, 2] ranks [0, 2, 1, 3]
  // CHECK-NEXT: %y = relax.dist.to_global %h : !relax.tensor<[n, 2], f32, mesh [2, 2] ranks [0, 2, 1, 3] "S[0], R">
  %y = relax.dist.to_global %h : !relax.tensor<[n, 2], f32, mesh [2, 2] ranks [0, 2, 1, 3] "S[0], R">
  relax.return %y
}
