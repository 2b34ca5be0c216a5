"""What a package needs to add passes, primitives and rules of its own."""

from xtir.dialects.core.traits import HasExpansion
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
from xtir.dialects.support import dtypes
from xtir.passes.analysis.accesses import Analysis
from xtir.passes.analysis.loops import obstacle
from xtir.passes.manager.base import FunctionPass
from xtir.passes.manager.patterns import OpPattern, apply_patterns
from xtir.schedule.core.step import Step, primitive
from xtir.schedule.dlight.rule import register_rule

__all__ = [
    "BLOCK", "FLAG", "INTEGER", "LOOP", "LOOPS", "NUMBER", "STRING", "Analysis", "BlockType", "Emitter",
    "FunctionPass", "HasExpansion", "LoopType", "OpPattern", "SchedOp", "Step", "apply_patterns", "dtypes",
    "list_of", "obstacle", "primitive", "register_rule", "substitute",
]  # fmt: skip
