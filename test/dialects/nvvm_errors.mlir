// RUN: %opt | filecheck %s

func.func @main(%i: i32, %x: f32, %h: vector<2xf16>, %s: !llvm.ptr<3>, %g: !llvm.ptr<1>) {
  // CHECK: it takes nothing, and gives an i32
  %t = nvvm.read.ptx.sreg.tid.x() : () -> i64
  return
}

// -----

func.func @main(%i: i32, %x: f32, %h: vector<2xf16>, %s: !llvm.ptr<3>, %g: !llvm.ptr<1>) {
  // CHECK: nvvm.barrier0: it takes and gives nothing
  nvvm.barrier0(%i) : (i32) -> ()
  return
}

// -----

func.func @main(%i: i32, %x: f32, %h: vector<2xf16>, %s: !llvm.ptr<3>, %g: !llvm.ptr<1>) {
  // CHECK: it takes an i32 mask
  nvvm.bar.warp.sync(%x) : (f32) -> ()
  return
}

// -----

func.func @main(%i: i32, %x: f32, %h: vector<2xf16>, %s: !llvm.ptr<3>, %g: !llvm.ptr<1>) {
  // CHECK: it moves an i32 or an f32
  %y = nvvm.shfl.sync(%i, %x, %i, %i) <{kind = #nvvm<shfl_kind bfly>}> : (i32, f32, i32, i32) -> i32
  return
}

// -----

func.func @main(%i: i32, %x: f32, %h: vector<2xf16>, %s: !llvm.ptr<3>, %g: !llvm.ptr<1>) {
  // CHECK: and with cg 16
  nvvm.cp.async.shared.global(%s, %g) <{size = 8 : i32, modifier = #nvvm<load_cache_modifier cg>}> : (!llvm.ptr<3>, !llvm.ptr<1>) -> ()
  return
}

// -----

func.func @main(%i: i32, %x: f32, %h: vector<2xf16>, %s: !llvm.ptr<3>, %g: !llvm.ptr<1>) {
  // CHECK: nvvm.cp.async.commit.group: it takes and gives nothing
  nvvm.cp.async.commit.group(%i) : (i32) -> ()
  return
}

// -----

func.func @main(%i: i32, %x: f32, %h: vector<2xf16>, %s: !llvm.ptr<3>, %g: !llvm.ptr<1>) {
  // CHECK: n is not negative
  nvvm.cp.async.wait.group() <{n = -1 : i32}> : () -> ()
  return
}

// -----

func.func @main(%i: i32, %x: f32, %h: vector<2xf16>, %s: !llvm.ptr<3>, %g: !llvm.ptr<1>) {
  // CHECK: it loads four matrices
  %m = nvvm.ldmatrix(%s) <{num = 2 : i32, layout = #nvvm.mma_layout<col>}> : (!llvm.ptr<3>) -> !llvm.struct<(i32, i32, i32, i32)>
  return
}

// -----

func.func @main(%i: i32, %x: f32, %h: vector<2xf16>, %s: !llvm.ptr<3>, %g: !llvm.ptr<1>) {
  // CHECK: it is m16n8k16
  %d = nvvm.mma.sync(%h, %h, %h, %h, %h, %h, %x, %x, %x, %x) <{shape = #nvvm.shape<m = 16, n = 8, k = 8>, layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>, multiplicandAPtxType = #nvvm.mma_type<f16>, multiplicandBPtxType = #nvvm.mma_type<f16>, operandSegmentSizes = array<i32: 4, 2, 4>}> : (vector<2xf16>, vector<2xf16>, vector<2xf16>, vector<2xf16>, vector<2xf16>, vector<2xf16>, f32, f32, f32, f32) -> !llvm.struct<(f32, f32, f32, f32)>
  return
}

// -----

func.func @hopper(%i: i32, %l: i64, %x: f32, %s: !llvm.ptr<3>, %map: !llvm.ptr) {
  // CHECK: it is m64nNk16 on f16 or bf16
  %w = nvvm.wgmma.mma_async(%l, %l, %x, %x, %x, %x) <{shape = #nvvm.shape<m = 64, n = 16, k = 16>, layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<row>, typeA = #nvvm.wgmma_type<bf16>, typeB = #nvvm.wgmma_type<bf16>}> : (i64, i64, f32, f32, f32, f32) -> !llvm.struct<(f32, f32, f32, f32)>
  return
}

// -----

func.func @hopper(%i: i32, %l: i64, %x: f32, %s: !llvm.ptr<3>, %map: !llvm.ptr) {
  // CHECK: it takes and gives nothing, and group is not negative
  nvvm.wgmma.wait.group.sync.aligned() <{group = -1 : i64}> : () -> ()
  return
}

// -----

func.func @hopper(%i: i32, %l: i64, %x: f32, %s: !llvm.ptr<3>, %map: !llvm.ptr) {
  // CHECK: one to five i32
  nvvm.cp.async.bulk.tensor.shared.cluster.global(%s, %map, %s) : (!llvm.ptr<3>, !llvm.ptr, !llvm.ptr<3>) -> ()
  return
}

// -----

func.func @hopper(%i: i32, %l: i64, %x: f32, %s: !llvm.ptr<3>, %map: !llvm.ptr) {
  // CHECK: it takes a !llvm.ptr<3> and an i32
  nvvm.mbarrier.init.shared(%map, %i) : (!llvm.ptr, i32) -> ()
  return
}
