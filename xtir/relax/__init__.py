"""Relax under TVM's names: its values and types, its passes, and running a compiled module."""

from xtir.passes.manager.module import GlobalVar
from xtir.relax import analysis, distributed, dpl, expr_functor, frontend, op, pipeline, transform
from xtir.relax.block_builder import BlockBuilder
from xtir.relax.constructors import Function, TensorType
from xtir.relax.expr_functor import ExprFunctor, PyExprMutator, PyExprVisitor
from xtir.relax.pipeline import get_default_pipeline, get_pipeline, register_pipeline
from xtir.relax.vm import VirtualMachine, build
from xtir.script.ir_builder.relax.annotations import Annotation as Type
from xtir.script.ir_builder.relax.annotations import Shape as ShapeType
from xtir.script.ir_builder.relax.annotations import ShapeExpr
from xtir.script.ir_builder.relax.annotations import Tuple as TupleType
from xtir.script.ir_builder.relax.calls import call_dps_packed, call_pure_packed, call_tir, call_tir_inplace
from xtir.script.ir_builder.relax.expr import Constant, DataflowVar, Expr, Var, VarBinding, const
from xtir.script.ir_builder.relax.nodes import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    ExternFunc,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
)
from xtir.script.ir_builder.relax.nodes import ExternFunc as extern
from xtir.script.ir_builder.relax.operators import prim_value

__all__ = [
    "Binding", "BindingBlock", "BlockBuilder", "Call", "Constant", "DataflowBlock", "DataflowVar", "Expr",
    "ExprFunctor", "ExternFunc", "Function", "GlobalVar", "If", "MatchCast", "PyExprMutator", "PyExprVisitor",
    "SeqExpr", "ShapeExpr", "ShapeType", "TensorType", "Tuple", "TupleGetItem", "TupleType", "Type", "Var",
    "VarBinding", "VirtualMachine", "analysis", "build", "call_dps_packed", "call_pure_packed", "call_tir",
    "call_tir_inplace", "const", "distributed", "dpl", "expr_functor", "extern", "frontend",
    "get_default_pipeline", "get_pipeline", "op", "pipeline", "prim_value", "register_pipeline", "transform",
]  # fmt: skip
