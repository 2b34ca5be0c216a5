"""Primitive functions, their statements and expressions, and the passes on their loops and buffers."""

from typing import Any

from xtir.dialects.sched.index_map import IndexMap
from xtir.passes.manager.module import PrimFunc
from xtir.passes.pipeline import get_tir_pipeline, register_tir_pipeline
from xtir.script.ir_builder.tirx.expr import PrimExpr, Var, convert
from xtir.script.ir_builder.tirx.operators import NAMES
from xtir.script.nodes.expressions import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    Add,
    And,
    BitwiseAnd,
    BitwiseOr,
    BitwiseXor,
    Broadcast,
    Buffer,
    Call,
    Cast,
    Div,
    Expr,
    FloatImm,
    FloorDiv,
    FloorMod,
    IntImm,
    LShift,
    Max,
    Min,
    Mod,
    Mul,
    Not,
    Or,
    Ramp,
    RShift,
    Select,
    Sub,
    TensorLoad,
)
from xtir.script.nodes.statements import (
    AllocBuffer,
    AssertStmt,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    IfThenElse,
    IterVar,
    SeqStmt,
    Stmt,
    TensorRegion,
    While,
)
from xtir.tirx import transform
from xtir.tirx.functions import all, any, build, const, create_schedule

BufferLoad = TensorLoad
BufferRegion = TensorRegion

__all__ = [
    "Add", "AllocBuffer", "And", "AssertStmt", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Broadcast", "Buffer",
    "BufferLoad", "BufferRegion", "BufferStore", "Call", "Cast", "Div", "EQ", "Evaluate", "Expr", "FloatImm",
    "FloorDiv", "FloorMod", "For", "ForKind", "GE", "GT", "IfThenElse", "IndexMap", "IntImm", "IterVar", "LE",
    "LShift", "LT", "Max", "Min", "Mod", "Mul", "NE", "Not", "Or", "PrimExpr", "PrimFunc", "RShift", "Ramp",
    "Select", "SeqStmt", "Stmt", "Sub", "TensorLoad", "TensorRegion", "Var", "While", "all", "any", "build",
    "const", "convert", "create_schedule", "get_tir_pipeline", "register_tir_pipeline", "transform",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """The functions of TVMScript's expressions, such as `tirx.exp` and `tirx.if_then_else`."""
    found = NAMES.get("pow" if name == "power" else name)
    if found is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return found
