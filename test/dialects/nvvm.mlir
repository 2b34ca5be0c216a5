// The custom syntax parses, passes through the generic form, and prints as it was written.
// RUN: xtir-opt %s --print-op-generic | xtir-opt | filecheck %s

func.func @main(%i: i32, %x: f32, %h: vector<2xf16>, %s: !llvm.ptr<3>, %g: !llvm.ptr<1>) {
  // CHECK: %tid_x = nvvm.read.ptx.sreg.tid.x() : () -> i32
  %tid_x = nvvm.read.ptx.sreg.tid.x() : () -> i32
  // CHECK: %tid_y = nvvm.read.ptx.sreg.tid.y() : () -> i32
  %tid_y = nvvm.read.ptx.sreg.tid.y() : () -> i32
  // CHECK: %tid_z = nvvm.read.ptx.sreg.tid.z() : () -> i32
  %tid_z = nvvm.read.ptx.sreg.tid.z() : () -> i32
  // CHECK: %ctaid_x = nvvm.read.ptx.sreg.ctaid.x() : () -> i32
  %ctaid_x = nvvm.read.ptx.sreg.ctaid.x() : () -> i32
  // CHECK: %ctaid_y = nvvm.read.ptx.sreg.ctaid.y() : () -> i32
  %ctaid_y = nvvm.read.ptx.sreg.ctaid.y() : () -> i32
  // CHECK: %ctaid_z = nvvm.read.ptx.sreg.ctaid.z() : () -> i32
  %ctaid_z = nvvm.read.ptx.sreg.ctaid.z() : () -> i32
  // CHECK: nvvm.barrier0() : () -> ()
  nvvm.barrier0() : () -> ()
  // CHECK: nvvm.bar.warp.sync(%i) : (i32) -> ()
  nvvm.bar.warp.sync(%i) : (i32) -> ()
  // CHECK: %y = nvvm.shfl.sync(%i, %x, %i, %i) <{kind = #nvvm<shfl_kind bfly>}> : (i32, f32, i32, i32) -> f32
  %y = nvvm.shfl.sync(%i, %x, %i, %i) <{kind = #nvvm<shfl_kind bfly>}> : (i32, f32, i32, i32) -> f32
  // CHECK: nvvm.cp.async.shared.global(%s, %g) <{size = 16 : i32, modifier = #nvvm<load_cache_modifier cg>}> : (!llvm.ptr<3>, !llvm.ptr<1>) -> ()
  nvvm.cp.async.shared.global(%s, %g) <{size = 16 : i32, modifier = #nvvm<load_cache_modifier cg>}> : (!llvm.ptr<3>, !llvm.ptr<1>) -> ()
  // CHECK: nvvm.cp.async.commit.group() : () -> ()
  nvvm.cp.async.commit.group() : () -> ()
  // CHECK: nvvm.cp.async.wait.group() <{n = 1 : i32}> : () -> ()
  nvvm.cp.async.wait.group() <{n = 1 : i32}> : () -> ()
  // CHECK: %m = nvvm.ldmatrix(%s) <{num = 4 : i32, layout = #nvvm.mma_layout<col>}> : (!llvm.ptr<3>) -> !llvm.struct<(i32, i32, i32, i32)>
  %m = nvvm.ldmatrix(%s) <{num = 4 : i32, layout = #nvvm.mma_layout<col>}> : (!llvm.ptr<3>) -> !llvm.struct<(i32, i32, i32, i32)>
  // CHECK: %d = nvvm.mma.sync(%h, %h, %h, %h, %h, %h, %x, %x, %x, %x) <{shape = #nvvm.shape<m = 16, n = 8, k = 16>, layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>, multiplicandAPtxType = #nvvm.mma_type<f16>, multiplicandBPtxType = #nvvm.mma_type<f16>, operandSegmentSizes = array<i32: 4, 2, 4>}> : (vector<2xf16>, vector<2xf16>, vector<2xf16>, vector<2xf16>, vector<2xf16>, vector<2xf16>, f32, f32, f32, f32) -> !llvm.struct<(f32, f32, f32, f32)>
  %d = nvvm.mma.sync(%h, %h, %h, %h, %h, %h, %x, %x, %x, %x) <{shape = #nvvm.shape<m = 16, n = 8, k = 16>, layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>, multiplicandAPtxType = #nvvm.mma_type<f16>, multiplicandBPtxType = #nvvm.mma_type<f16>, operandSegmentSizes = array<i32: 4, 2, 4>}> : (vector<2xf16>, vector<2xf16>, vector<2xf16>, vector<2xf16>, vector<2xf16>, vector<2xf16>, f32, f32, f32, f32) -> !llvm.struct<(f32, f32, f32, f32)>
  return
}

func.func @hopper(%i: i32, %l: i64, %x: f32, %s: !llvm.ptr<3>, %map: !llvm.ptr) {
  // CHECK: %w = nvvm.wgmma.mma_async(%l, %l, %x, %x, %x, %x) <{shape = #nvvm.shape<m = 64, n = 8, k = 16>, layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<row>, typeA = #nvvm.wgmma_type<bf16>, typeB = #nvvm.wgmma_type<bf16>}> : (i64, i64, f32, f32, f32, f32) -> !llvm.struct<(f32, f32, f32, f32)>
  %w = nvvm.wgmma.mma_async(%l, %l, %x, %x, %x, %x) <{shape = #nvvm.shape<m = 64, n = 8, k = 16>, layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<row>, typeA = #nvvm.wgmma_type<bf16>, typeB = #nvvm.wgmma_type<bf16>}> : (i64, i64, f32, f32, f32, f32) -> !llvm.struct<(f32, f32, f32, f32)>
  // CHECK: nvvm.wgmma.fence.aligned() : () -> ()
  nvvm.wgmma.fence.aligned() : () -> ()
  // CHECK: nvvm.wgmma.commit.group.sync.aligned() : () -> ()
  nvvm.wgmma.commit.group.sync.aligned() : () -> ()
  // CHECK: nvvm.wgmma.wait.group.sync.aligned() <{group = 1 : i64}> : () -> ()
  nvvm.wgmma.wait.group.sync.aligned() <{group = 1 : i64}> : () -> ()
  // CHECK: nvvm.fence.proxy() <{kind = #nvvm.proxy_kind<async>}> : () -> ()
  nvvm.fence.proxy() <{kind = #nvvm.proxy_kind<async>}> : () -> ()
  // CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global(%s, %map, %i, %i, %s) : (!llvm.ptr<3>, !llvm.ptr, i32, i32, !llvm.ptr<3>) -> ()
  nvvm.cp.async.bulk.tensor.shared.cluster.global(%s, %map, %i, %i, %s) : (!llvm.ptr<3>, !llvm.ptr, i32, i32, !llvm.ptr<3>) -> ()
  // CHECK: nvvm.mbarrier.init.shared(%s, %i) : (!llvm.ptr<3>, i32) -> ()
  nvvm.mbarrier.init.shared(%s, %i) : (!llvm.ptr<3>, i32) -> ()
  // CHECK: nvvm.mbarrier.arrive.expect_tx.shared(%s, %i) : (!llvm.ptr<3>, i32) -> ()
  nvvm.mbarrier.arrive.expect_tx.shared(%s, %i) : (!llvm.ptr<3>, i32) -> ()
  // CHECK: nvvm.mbarrier.try_wait.parity.shared(%s, %i) : (!llvm.ptr<3>, i32) -> ()
  nvvm.mbarrier.try_wait.parity.shared(%s, %i) : (!llvm.ptr<3>, i32) -> ()
  return
}
