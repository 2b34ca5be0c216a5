"""What a package needs to add passes, primitives and rules of its own, and to build kernels."""

from xtir.dialects.core.buffers import buffer_type, dtype_of, shape_of
from xtir.dialects.core.indexed import var
from xtir.dialects.core.traits import HasExpansion
from xtir.dialects.index import Expr, const, maximum, minimum
from xtir.dialects.kernels.emitter import Emitter
from xtir.dialects.kernels.rewriting import substitute
from xtir.dialects.sched.arguments import (
    BLOCK,
    FLAG,
    INTEGER,
    LOOP,
    LOOPS,
    NUMBER,
    STRING,
    BlockType,
    LoopType,
    list_of,
)
from xtir.dialects.sched.base import SchedOp
from xtir.dialects.stir import BlockOp, InitOp
from xtir.dialects.support import dtypes
from xtir.dialects.tirx import (
    AllocOp,
    AssertOp,
    AssumeShapeOp,
    CallOp,
    ForOp,
    IfOp,
    LoadOp,
    OpaqueAccessOp,
    ReshapeOp,
    StoreOp,
    ViewOp,
    WhileOp,
    YieldOp,
)
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.loops import obstacle
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.dlight.rule import register_rule

__all__ = [
    "BLOCK", "FLAG", "INTEGER", "LOOP", "LOOPS", "NUMBER", "STRING", "AllocOp", "Analysis", "AssertOp",
    "AssumeShapeOp", "BlockOp", "BlockType", "CallOp", "Emitter", "Expr", "ForOp", "FunctionPass",
    "HasExpansion", "IfOp", "InitOp", "LoadOp", "LoopType", "OpPattern", "OpaqueAccessOp", "ReshapeOp",
    "SchedOp", "Step", "StoreOp", "ViewOp", "WhileOp", "YieldOp", "apply_patterns", "buffer_type", "const",
    "dtype_of", "dtypes", "list_of", "maximum", "minimum", "obstacle", "primitive", "register_rule",
    "shape_of", "substitute", "var",
]  # fmt: skip
