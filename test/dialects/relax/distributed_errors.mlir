// RUN: %opt | filecheck %s

// CHECK: axis 1 of x has extent 6, which does not divide into 4 equal shards; pad it to 8
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.dist.annotate_sharding %x, mesh [2, 2] "S[1], S[1]"
  relax.return %x
}

// -----

// CHECK: x has no axis 2 to shard
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.dist.redistribute %x, mesh [2] "S[2]"
  relax.return %x
}

// -----

// CHECK: the placement "R" of x needs one entry for each axis of the mesh [2, 2]
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.dist.redistribute %x, mesh [2, 2] "R"
  relax.return %x
}

// -----

// CHECK: 'P' is not a placement
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.dist.redistribute %x, mesh [2] "P"
  relax.return %x
}

// -----

// CHECK: must list each of the ranks 0 to 1 once
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.dist.redistribute %x, mesh [2] ranks [1, 1] "R"
  relax.return %x
}

// -----

// CHECK: the shape of a mesh is a list of positive integers
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.dist.redistribute %x, mesh [0] "R"
  relax.return %x
}

// -----

// CHECK: both [2] and [4]
relax.func @f(%x: !relax.tensor<[4, 6], f32, mesh [2] "R">) -> !relax.tensor<[4, 6], f32, mesh [2] "R"> {
  %y = relax.dist.redistribute %x, mesh [4] "R"
  relax.return %x
}

// -----

// CHECK: a function runs on one mesh, but this one uses both [2] and [4]
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.dist.redistribute %x, mesh [2] "R"
  %z = relax.dist.redistribute %x, mesh [4] "R"
  relax.return %x
}

// -----

// CHECK: the shard must be a float32 tensor of shape (2, 6)
relax.func @f(%x: !relax.tensor<[4, 6], f32, mesh [2] "S[0]">) -> !relax.tensor<[4, 6], f32, mesh [2] "S[0]"> {
  %y = relax.dist.to_local %x : !relax.tensor<[4, 3], f32>
  relax.return %x
}

// -----

// CHECK: the result needs a mesh and a placement
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.dist.to_global %x : !relax.tensor<[4, 6], f32>
  relax.return %x
}

// -----

// CHECK: x is sharded, but this takes a rank's own tensor
relax.func @f(%x: !relax.tensor<[4, 6], f32, mesh [2] "S[0]">) -> !relax.tensor<[4, 6], f32, mesh [2] "S[0]"> {
  %y = relax.ccl.allreduce %x sum over 0 of mesh [2]
  relax.return %x
}

// -----

// CHECK: not by 'xor'
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.ccl.allreduce %x xor over 0 of mesh [2]
  relax.return %x
}

// -----

// CHECK: the mesh [2] has no axis 1
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.ccl.broadcast %x over 1 of mesh [2]
  relax.return %x
}

// -----

// CHECK: x has no axis 2
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.ccl.allgather %x axis 2 over 0 of mesh [2]
  relax.return %x
}

// -----

// CHECK: axis 1 of x has extent 6, which does not divide into 4
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.ccl.scatter %x axis 1 over 0 of mesh [4]
  relax.return %x
}

// -----

// CHECK: axis 1 of x has extent 6, which does not divide into 4
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.ccl.reduce_scatter %x sum axis 1 over 0 of mesh [4]
  relax.return %x
}

// -----

// CHECK: axis 1 of x has extent 6, which does not divide into 4
relax.func @f(%x: !relax.tensor<[4, 6], f32>) -> !relax.tensor<[4, 6], f32> {
  %y = relax.dist.replica_to_shard %x axis 1 over 0 of mesh [4]
  relax.return %x
}
