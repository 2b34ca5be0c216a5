"""The names that the public guides to TVM's schedules, DLight, passes and IR builder use, and their recipes."""

import pkgutil

import numpy as np
import pytest

import xtir
from xtir import s_tir, te, tirx
from xtir.s_tir import dlight as dl
from xtir.s_tir.schedule import testing
from xtir.script import ir as I
from xtir.script import relax as R
from xtir.transform import PassContext

NAMES = {
    "": "IRModule target.Target transform.Pass transform.PassContext ir.transform.Sequential ir.GlobalVar "
    "ir.transform.module_pass ir.Span relax.Function relax.Var relax.VarBinding relax.Call relax.MatchCast "
    "relax.op.add relax.op.matmul relax.op.nn.conv2d relax.op.nn.batch_norm relax.op.nn.relu relax.op.to_vdevice",
    "relax.dpl:": "PatternMatchingRewriter",
    "relax.transform:": "LegalizeOps AnnotateTIROpPattern FoldConstant FuseOps FuseTIR",
    "relax.backend.cuda.pipeline:": "legalize_passes dataflow_lower_passes finalize_passes",
    "tirx:": "PrimFunc IndexMap For ForKind IntImm Expr Buffer BufferStore IfThenElse create_schedule",
    "tirx.transform:": "StmtSimplify FlattenBuffer NarrowDataType StorageRewrite SplitHostDevice "
    "HoistedConditionals HoistedLetBindings",
    "s_tir:": "Schedule TensorIntrin.register renew_defs SBlock SBlockRealize MatchBufferRegion",
    "s_tir.stmt:": "SBlock SBlockRealize",
    "s_tir.sblock_scope:": "SBlockScope Dependency DepKind StmtSRef",
    "s_tir.pipeline:": "default_s_tir_pipeline PIPELINE_MAP",
    "s_tir.meta_schedule:": "tune_tir",
    "s_tir.schedule:": "SBlockScope Dependency DepKind StmtSRef Instruction InstructionKind SBlockRV ExprRV LoopRV "
    "Schedule ScheduleError ScheduleDebugMask ScheduleState Trace analysis transform",
    "s_tir.schedule.schedule:": "Schedule LoopRV SBlockRV ExprRV",
    "s_tir.schedule.state:": "ScheduleState.replace CachedFlags.affine_binding CachedFlags.region_cover "
    "CachedFlags.stage_pipeline ScheduleDebugMask.VERIFY_SREF_TREE ScheduleDebugMask.VERIFY_CACHED_FLAGS",
    "s_tir.schedule.trace:": "Trace.show",
    "s_tir.schedule.instruction:": "Instruction InstructionKind",
    "s_tir.schedule.transform:": "tile_with_tensor_intrin",
    "s_tir.schedule.testing:": "verify_trace_roundtrip assert_structural_equal_ignore_global_symbol",
    "s_tir:Schedule.": "_create_non_traced mod state trace func_working_on work_on copy seed fork_seed show get "
    "get_sref remove_rv sample_categorical sample_perfect_tile sample_partitioned_tile sample_compute_location "
    "get_sblock get_loops get_child_blocks get_producers get_consumers get_output_blocks fuse split merge reorder "
    "reorder_block_iter_var loop_partition add_unit_loop parallel vectorize bind unroll cache_read cache_write "
    "reindex_cache_read reindex_cache_write cache_inplace cache_index reindex compute_at reverse_compute_at "
    "compute_inline reverse_compute_inline fuse_reduction_epilogue decompose_reduction rfactor storage_align "
    "set_scope unsafe_set_dtype blockize tensorize annotate unannotate transform_layout transform_block_layout "
    "decompose_padding can_decompose_padding pad_einsum rolling_buffer enter_postproc unsafe_hide_buffer_access "
    "annotate_buffer_access",
    "s_tir.transform:": "CanonicalizeLoop StmtSimplify ConvertSSA RenormalizeSplitPattern "
    "PlanAndUpdateBufferAllocationLocation ConvertBlocksToOpaque CompactBufferAllocation LowerMatchBuffer "
    "LowerOpaqueBlock LiftThreadBinding UnifyThreadBinding LowerCrossThreadReduction LowerThreadAllreduce "
    "ThreadSync InjectVirtualThread InjectDoubleBuffer InjectDoubleBufferConfig InjectSoftwarePipeline "
    "ManifestSharedMemoryLocalStage LowerInitBlock DefaultGPUSchedule AnnotateIrregularLoop InferFragment "
    "TransformMmaBufferLayout InjectPermutedLayout LowerAsyncDMA InjectPTXAsyncCopy InjectPTXLDG32 "
    "MergeSharedMemoryAllocations HoistIfThenElse HoistExpression LoopPartition LoopPartitionConfig "
    "RewriteUnsafeSelect RemoveStoreUndef UseAssumeToReduceBranches DecorateDeviceScope VerifyVTCMLimit "
    "LowerVtcmAlloc InstrumentBoundCheckers InstrumentProfileIntrinsics RemoveWeightLayoutRewriteBlock "
    "LowerAutoCopy HoistedConditionals.IfElseStmt HoistedConditionals.IfElseExpr "
    "HoistedConditionals.BooleanExpression HoistedLetBindings.RequiredByConditional HoistedLetBindings.Bind "
    "HoistedLetBindings.LetExpr",
    "s_tir.dlight:": "SBlockInfo IterInfo normalize_prim_func ApplyDefaultSchedule ScheduleRule.apply "
    "ScheduleRule.from_callable ScheduleRule.is_target_available try_inline try_inline_contiguous_spatial "
    "max_threads_per_block suggest_threads_per_block auto_vectorize gpu.matmul.Matmul gpu.gemv.GEMV "
    "gpu.low_batch_gemv.LowBatchGEMV gpu.reduction.Reduction gpu.general_reduction.GeneralReduction "
    "gpu.transpose.Transpose gpu.rmsnorm.RMSNorm gpu.fallback.Fallback cpu.gemv.GEMV cpu.reduction.Reduction "
    "adreno.convolution.Conv2d adreno.pool.Pool2D adreno.layout_transform.LayoutTransform "
    "adreno.fallback.Fallback gpu.Matmul cpu.Reduction adreno.Conv2d",
    "s_tir.dlight.gpu.matmul:": "auto_inline_producers auto_inline_consumers",
    "s_tir.dlight.base.schedule_rule:": "ScheduleRule",
    "s_tir.dlight.base.transform:": "ApplyDefaultSchedule",
    "s_tir.dlight.base.common_schedules:": "try_inline try_inline_contiguous_spatial",
    "s_tir.dlight.base.utils:": "max_threads_per_block suggest_threads_per_block auto_vectorize get_extent get_bytes",
    "s_tir.dlight.analysis.common_analysis:": "SBlockInfo IterInfo get_root_block normalize_prim_func",
    "s_tir.dlight.analysis.gemv:": "is_gemv normalize",
    "s_tir.dlight.benchmark.bench:": "benchmark benchmark_prim_func benchmark_relax_func",
    "s_tir.dlight.benchmark.extract:": "extract_prim_func extract_from_relax",
    "s_tir.dlight.benchmark.utils:": "default_dym_var_sample_func print_results",
    "script.tirx:": "prim_func handle match_buffer Buffer grid serial parallel vectorized unroll thread_binding "
    "sblock block axis.remap axis.S init floordiv floormod cast if_then_else evaluate call_extern tvm_mma_sync "
    "sblock_alloc_buffer sblock_attr alloc_buffer",
    "script.ir_builder:": "IRBuilder.current IRBuilder.is_in_scope IRBuilder.get IRBuilder.with_source_span "
    "IRBuilder.name IRBuilder.name_many",
    "script.ir_builder.base:": "IRBuilder IRBuilderFrame.add_callback",
    "script.ir_builder.ir:": "IRModuleFrame ir_module module_attrs module_get_attr module_set_attr "
    "module_global_infos decl_function def_function dummy_global_info vdevice lookup_vdevice lookup_name meta_var",
    "script.ir_builder.relax:": "function arg func_name func_attr func_ret_type func_ret_ty func_ret_value dataflow "
    "output emit emit_te emit_match_cast emit_var_binding emit_with_type emit_with_ty tuple shape to_vdevice "
    "rewriter Tensor add matmul nn.conv2d nn.batch_norm nn.relu",
    "script.ir_builder.relax.frame:": "FunctionFrame BindingBlockFrame",
    "script.ir_builder.relax.distributed:": "DTensor device_mesh",
    "relax.distributed:": "DeviceMesh transform",
    "script.ir_builder.tirx:": "prim_func sblock func_name func_attr func_ret sblock_attr sblock_alloc_buffer "
    "block_name_suffix_context func_gen frame_scope",
    "script.ir_builder.tirx.frame:": "PrimFuncFrame SBlockFrame",
}
KEYS = (
    "tirx.disable_storage_rewrite tirx.use_async_copy tirx.instrument_bound_checkers tirx.s_tir.ldg32 "
    "tirx.instrument_lwp tirx.disable_vectorize"
).split()


def resolves(name):
    try:
        return pkgutil.resolve_name(name) is not None
    except (ImportError, AttributeError):
        return False


@pytest.mark.parametrize("home", NAMES)
def test_every_name_resolves(home):
    prefix = f"xtir.{home}" if home else "xtir:"
    assert [name for name in NAMES[home].split() if not resolves(prefix + name)] == []


def tvms_order(config):
    """The passes of TVM's default pipeline that its guide lists, with those that the config switches."""
    passes, low = s_tir.transform, tirx.transform

    def given(key, *steps):
        return steps if config.get(key) else ()

    return xtir.transform.Sequential(
        [
            passes.CanonicalizeLoop(),
            passes.LowerCrossThreadReduction(),
            passes.LowerInitBlock(),
            passes.PlanAndUpdateBufferAllocationLocation(),
            passes.ConvertBlocksToOpaque(),
            passes.LiftThreadBinding(),
            passes.ManifestSharedMemoryLocalStage(),
            passes.CompactBufferAllocation(),
            passes.LowerAutoCopy(),
            passes.UnifyThreadBinding(),
            passes.LowerMatchBuffer(),
            passes.StmtSimplify(),
            passes.InjectPermutedLayout(),
            passes.AnnotateIrregularLoop(),
            passes.InjectSoftwarePipeline(),
            passes.TransformMmaBufferLayout(),
            passes.LowerOpaqueBlock(),
            low.FlattenBuffer(),
            low.NarrowDataType(32),
            passes.LoopPartition(),
            passes.InjectVirtualThread(),
            passes.InjectDoubleBuffer(),
            *(() if config.get("tirx.disable_storage_rewrite") else [low.StorageRewrite()]),
            *given("tirx.use_async_copy", passes.LowerAsyncDMA()),
            passes.HoistIfThenElse(),
            passes.RenormalizeSplitPattern(),
            passes.RewriteUnsafeSelect(),
            *given("tirx.instrument_bound_checkers", passes.InstrumentBoundCheckers()),
            *given("tirx.s_tir.ldg32", passes.InjectPTXLDG32(True)),
            *given("tirx.instrument_lwp", passes.InstrumentProfileIntrinsics()),
            passes.VerifyVTCMLimit(),
            passes.LowerVtcmAlloc(),
            passes.ThreadSync("shared"),
            passes.ThreadSync("shared.dyn"),
            passes.ThreadSync("warp"),
            passes.InferFragment(),
            passes.LowerThreadAllreduce(),
            *given("tirx.use_async_copy", passes.InjectPTXAsyncCopy()),
            *given("tirx.s_tir.ldg32", passes.InjectPTXLDG32()),
            passes.MergeSharedMemoryAllocations(),
            low.SplitHostDevice(),
        ]
    )


def draw(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


def product(m, n, k, dtype="float32"):
    a, b = te.placeholder((m, k), dtype, "a"), te.placeholder((n, k), dtype, "b")
    step = te.reduce_axis((0, k), "k")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, step].astype("float32") * b[j, step].astype("float32"), axis=step), name="c")  # fmt: skip
    x, y = draw(m, k, dtype=dtype), draw(n, k, dtype=dtype)
    return te.create_prim_func([a, b, c]), [x, y], x.astype("float32") @ y.T


def centered(rows, columns):
    a = te.placeholder((rows, columns), name="a")
    step = te.reduce_axis((0, columns), "k")
    top = te.compute((rows,), lambda i: te.max(a[i, step], axis=step), name="top")
    x = draw(rows, columns)
    func = te.create_prim_func([a, te.compute(a.shape, lambda i, j: a[i, j] - top[i], name="b")])
    return func, [x], x - x.max(1, keepdims=True)


PROGRAMS = {
    "ragged product": lambda: product(13, 20, 7),
    "pipelined product": lambda: product(64, 64, 256),
    "tensor cores": lambda: product(64, 64, 128, "float16"),
    "rows": lambda: centered(5, 300),
}


@pytest.mark.parametrize(
    ("program", "target", "switched"),
    [
        ("ragged product", "llvm", False),
        ("rows", "llvm", True),
        ("ragged product", "cuda -arch=sm_75", True),
        ("pipelined product", "cuda -arch=sm_80", False),
        ("rows", "cuda -arch=sm_80", False),
        ("tensor cores", "cuda -arch=sm_80", True),
        ("tensor cores", "cuda -arch=sm_90a", False),
    ],
)
def test_tvms_order_of_passes(program, target, switched):
    func, inputs, expected = PROGRAMS[program]()
    config = dict.fromkeys(KEYS, switched)
    with xtir.target.Target(target) as machine, PassContext(config=config):
        rules = [dl.gpu.Matmul(), dl.gpu.GEMV(), dl.gpu.Reduction(), dl.gpu.Fallback(), dl.cpu.Fallback()]
        lowered = tvms_order(config)(dl.ApplyDefaultSchedule(*rules)(func))
    assert "T.sblock" not in lowered.script()
    found = np.zeros_like(expected)
    xtir.compile(lowered, target, emulate=machine.is_gpu)["main"](*inputs, found)
    np.testing.assert_array_equal(found, expected)


@I.ir_module
class Layer:
    @R.function
    def main(x: R.Tensor((4, 16), "float32"), w: R.Tensor((16, 8), "float32")):
        with R.dataflow():
            y = R.reshape(R.nn.relu(R.matmul(x, w)), (32,))
            R.output(y)
        return y


def test_the_parts_of_cudas_pipeline():
    from xtir.relax.backend.cuda import pipeline

    x, w = draw(4, 16), draw(16, 8)
    with xtir.target.Target("cuda") as target:
        legal = xtir.transform.Sequential(pipeline.legalize_passes(target))(Layer)
        rest = xtir.transform.Sequential(
            pipeline.dataflow_lower_passes(target) + pipeline.finalize_passes(target)
        )
        planned = rest(legal)
    assert "threadIdx.x" in legal.script() and "plan." in str(planned)
    whole = pipeline.get_default_pipeline(target)
    for run in (
        xtir.compile(planned, target, emulate=True),
        xtir.compile(Layer, target, relax_pipeline=whole, emulate=True),
    ):
        np.testing.assert_array_equal(run["main"](x, w), np.maximum(x @ w, 0).ravel())


def test_a_rule_that_inlines_and_normalizes_as_tvms_do():
    x, w = te.placeholder((64,), name="x"), te.placeholder((12, 8), name="w")
    k = te.reduce_axis((0, 64), "k")
    doubled = te.compute((64,), lambda i: x[i] * 2, name="doubled")
    y = te.compute((12,), lambda i: te.sum(doubled[k] * w[i, k // 8], axis=k), name="y")
    shifted = te.compute((12,), lambda i: y[i] + 1, name="shifted")
    func = te.create_prim_func([x, w, te.compute((12,), lambda i: shifted[i] * 3, name="z")])

    class Rows(dl.cpu.base.CPUScheduleRule):
        def apply(self, func, target, tunable):
            sch = tirx.create_schedule(func)
            dl.gpu.matmul.auto_inline_producers(sch, sch.get_sblock("y"))
            dl.gpu.matmul.auto_inline_consumers(sch, sch.get_sblock("y"))
            info, last = dl.normalize_prim_func(sch)
            assert [vector.name for vector in dl.analysis.is_gemv(sch, info)] == ["x"]
            assert dl.analysis.is_gemv(sch, last) is None and dl.analysis.normalize(sch, last) is None
            assert not dl.analysis.is_broadcast_epilogue(sch, info.block_rv, last.block_rv)
            assert str(dl.analysis.detect_dominant_read(sch.get(info.block_rv))) == "v0 * 8 + v1 // 8"
            assert dl.analysis.normalize(sch, info) is True
            loops = sch.get_loops(info.block_rv)
            assert [dl.base.get_extent(sch, loop) for loop in loops] == [1, 12, 8, 8]
            sch.parallel(loops[1])
            testing.verify_trace_roundtrip(sch, func, text_format=["python", "json", "mlir"])
            return sch

    with xtir.target.Target("llvm"):
        mod = dl.ApplyDefaultSchedule(Rows())(func)
    a, b, found = draw(64), draw(12, 8), np.zeros(12, "float32")
    xtir.compile(mod)(a, b, found)
    np.testing.assert_array_equal(found, (b.repeat(8, 1) @ (2 * a) + 1) * 3)
    assert "T.parallel" in mod.script()


def test_the_assertions_for_schedules_can_fail():
    func, other = product(4, 4, 4)[0], product(4, 4, 8)[0]
    testing.assert_structural_equal_ignore_global_symbol(func, func.with_attr("global_symbol", "other"))
    with pytest.raises((ValueError, AssertionError, xtir.XtirError)):
        testing.verify_trace_roundtrip(s_tir.Schedule(func), other)


def test_config_classes_and_keys():
    options = s_tir.transform.LoopPartitionConfig(partition_const_loop=False)
    config = {"s_tir.LoopPartition": options, "s_tir.InjectDoubleBuffer": {"split_loop": 2}}
    with PassContext(config=config | {"tirx.merge_static_smem": True}) as context:
        assert s_tir.transform.LoopPartition().option("partition_const_loop") is False
        assert context.config["s_tir.InjectDoubleBuffer"] == s_tir.transform.InjectDoubleBufferConfig(2)
        assert context.config["s_tir.InjectDoubleBuffer"].split_loop == 2
    with pytest.raises(xtir.XtirError, match="split_loop takes a whole number"):
        s_tir.transform.InjectDoubleBufferConfig("2")


@pytest.mark.parametrize(
    ("config", "labels"),
    [
        ({}, ["total", "1"]),
        ({"lwp_max_depth": 2, "lwp_disable_func_prof": True}, ["1", "1.1", "1.1.1", "1.2"]),
        ({"lwp_max_depth": 2, "lwp_min_height": 1}, ["total", "1", "1.1"]),
        ({"instr_siblings": True}, ["total", "1", "1.1", "1.2"]),
    ],
)
def test_which_loops_are_profiled(config, labels):
    sch = s_tir.Schedule(centered(4, 4096)[0])
    sch.compute_at("top", sch.get_loops("b")[0])
    sch.split(sch.get_loops("top")[1], [2, None])
    with PassContext(
        config={"tirx.instrument_lwp": True} | {f"s_tir.{key}": value for key, value in config.items()}
    ):
        kernel = xtir.compile(sch.mod)
    kernel(draw(4, 4096), draw(4, 4096))
    assert sorted(timer.label.split()[0] for timer in kernel.profile()) == sorted(labels)
