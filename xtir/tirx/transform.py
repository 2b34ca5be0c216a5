"""The passes that work on loops and buffers."""

from xtir.passes.tirx.expand_math import ExpandMath
from xtir.passes.tirx.flatten_buffer import FlattenBuffer
from xtir.passes.tirx.insert_bounds_checks import InsertBoundsChecks
from xtir.passes.tirx.serialize_dependent_loops import SerializeDependentLoops
from xtir.passes.tirx.stage_transposed_loads import StageTransposedLoads
from xtir.passes.tirx.stmt_simplify import StmtSimplify
from xtir.passes.tirx.unroll_loop import UnrollLoop
from xtir.passes.tirx.vectorize_loop import VectorizeLoop

__all__ = [
    "ExpandMath",
    "FlattenBuffer",
    "InsertBoundsChecks",
    "SerializeDependentLoops",
    "StageTransposedLoads",
    "StmtSimplify",
    "UnrollLoop",
    "VectorizeLoop",
]
