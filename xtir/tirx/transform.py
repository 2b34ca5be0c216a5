"""The passes that work on loops and buffers."""

from xtir.passes.cpu.collapse_parallel_loops import CollapseParallelLoops
from xtir.passes.cpu.distribute_guarded_rows import DistributeGuardedRows
from xtir.passes.cpu.inject_prefetch import InjectPrefetch
from xtir.passes.cpu.stage_transposed_loads import StageTransposedLoads
from xtir.passes.cpu.unmask_temporaries import UnmaskTemporaries
from xtir.passes.gpu.align_vector_guards import AlignVectorGuards
from xtir.passes.gpu.split_host_device import SplitHostDevice
from xtir.passes.manager.config import HoistExpressionConfig, HoistIfThenElseConfig
from xtir.passes.manager.python_passes import prim_func_pass
from xtir.passes.optional.convert_ssa import ConvertSSA
from xtir.passes.optional.narrow_data_type import NarrowDataType
from xtir.passes.support.hoisting import HoistedConditionals, HoistedLetBindings
from xtir.passes.tirx.block_long_sums import BlockLongSums
from xtir.passes.tirx.expand_math import ExpandMath
from xtir.passes.tirx.expand_ops import ExpandOps
from xtir.passes.tirx.flatten_buffer import FlattenBuffer
from xtir.passes.tirx.insert_bounds_checks import InsertBoundsChecks
from xtir.passes.tirx.remove_assume import RemoveAssume
from xtir.passes.tirx.serialize_dependent_loops import SerializeDependentLoops
from xtir.passes.tirx.stmt_simplify import StmtSimplify
from xtir.passes.tirx.storage_rewrite import StorageRewrite
from xtir.passes.tirx.unroll_loop import UnrollLoop
from xtir.passes.tirx.vectorize_loop import VectorizeLoop

__all__ = [
    "AlignVectorGuards",
    "BlockLongSums",
    "DistributeGuardedRows",
    "SplitHostDevice",
    "CollapseParallelLoops",
    "ConvertSSA",
    "ExpandMath",
    "ExpandOps",
    "FlattenBuffer",
    "HoistExpressionConfig",
    "HoistIfThenElseConfig",
    "HoistedConditionals",
    "HoistedLetBindings",
    "InjectPrefetch",
    "InsertBoundsChecks",
    "NarrowDataType",
    "RemoveAssume",
    "SerializeDependentLoops",
    "StageTransposedLoads",
    "StmtSimplify",
    "StorageRewrite",
    "UnmaskTemporaries",
    "UnrollLoop",
    "VectorizeLoop",
    "prim_func_pass",
]
